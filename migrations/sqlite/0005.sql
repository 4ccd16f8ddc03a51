-- Each link that an import makes has the import's id in its options.
CREATE TABLE IF NOT EXISTS link_imports (
  id INTEGER PRIMARY KEY,
  links_after INTEGER NOT NULL,      -- its links have higher ids
  links_until INTEGER,               -- and none above this, once it has ended
  is_undone INTEGER NOT NULL,
  links_kept INTEGER,                -- set when an undo has ended
  report TEXT NOT NULL               -- JSON, as the API gives it
);
