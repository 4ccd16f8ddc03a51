-- Which blocks of 256 link ids have a term in a Chinese or Japanese title. src/store/titles.rs explains it.
CREATE TABLE IF NOT EXISTS link_title_terms (
  term INTEGER NOT NULL,             -- a hash, or 0 for a block that must be read again
  block INTEGER NOT NULL,
  PRIMARY KEY (term, block)
) WITHOUT ROWID;

CREATE TABLE IF NOT EXISTS link_title_progress (
  id INTEGER PRIMARY KEY,            -- there is one row
  last_link INTEGER NOT NULL,
  last_change INTEGER NOT NULL
);

-- A file has no log of changes, and this also sees the edits of an older gateway during a takeover.
CREATE TRIGGER IF NOT EXISTS link_title_edited AFTER UPDATE OF options ON links
WHEN length(CAST(NEW.options AS BLOB)) > length(NEW.options)
  AND json_extract(NEW.options, '$.title') IS NOT json_extract(OLD.options, '$.title')
BEGIN
  INSERT OR IGNORE INTO link_title_terms (term, block) VALUES (0, NEW.id / 256);
END;
