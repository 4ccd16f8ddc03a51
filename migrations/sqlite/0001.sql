-- Times are milliseconds since 1970. docs/fleet.md says what each table is for.

CREATE TABLE IF NOT EXISTS gateway_settings (
  name TEXT NOT NULL PRIMARY KEY,
  version INTEGER NOT NULL,
  content BLOB NOT NULL
);

CREATE TABLE IF NOT EXISTS id_counters (
  name TEXT NOT NULL PRIMARY KEY,
  next_id INTEGER NOT NULL           -- nothing from here on has been granted
);

-- A deleted link leaves its code behind, since it may be in print.
CREATE TABLE IF NOT EXISTS links (
  id INTEGER PRIMARY KEY,            -- never used twice
  code TEXT NOT NULL,
  domain TEXT NOT NULL,              -- empty for the default one
  url TEXT NOT NULL,
  url_hash INTEGER NOT NULL,
  state INTEGER NOT NULL,            -- 0 enabled, 1 disabled, 2 held for review, 3 deleted
  version INTEGER NOT NULL,          -- rises with each edit
  created_at INTEGER NOT NULL,
  expires_at INTEGER,
  visits_used INTEGER NOT NULL,      -- counted only under maxVisits
  earlier_clicks INTEGER NOT NULL,   -- brought in by an import
  external_id TEXT,
  reuse_key BLOB,                    -- set while a create of the same URL may get this link
  options TEXT NOT NULL              -- JSON: title, tags, maxVisits, redirectStatus, forwardQuery, interstitial, variants
);
CREATE UNIQUE INDEX IF NOT EXISTS links_by_code ON links (code, domain);
CREATE INDEX IF NOT EXISTS links_by_url ON links (url_hash);

CREATE TABLE IF NOT EXISTS link_claims (
  claim BLOB NOT NULL PRIMARY KEY,   -- a reuse key, or the hash of an external id
  code TEXT NOT NULL,
  link_id INTEGER NOT NULL
) WITHOUT ROWID;

CREATE TABLE IF NOT EXISTS link_tags (
  tag TEXT NOT NULL,
  link_id INTEGER NOT NULL,
  code TEXT NOT NULL,
  PRIMARY KEY (tag, link_id)
) WITHOUT ROWID;

-- The words of each link's URL and title, under the link's id.
CREATE VIRTUAL TABLE IF NOT EXISTS link_words USING fts5 (words, content = '', contentless_delete = 1, detail = none, tokenize = 'ascii');

-- A day's rows lie together, so writing them touches few pages.
CREATE TABLE IF NOT EXISTS link_days (
  day INTEGER NOT NULL,              -- 20270131 in shortlinks.timezone, or 20270100 for a whole month
  link_id INTEGER NOT NULL,
  writer INTEGER NOT NULL,           -- each process has rows of its own
  code TEXT NOT NULL,
  batch INTEGER NOT NULL,            -- the writer's last batch that is in the row
  pv INTEGER NOT NULL,
  tally BLOB NOT NULL,               -- links/tally.rs, in postcard's format
  PRIMARY KEY (day, link_id, writer)
) WITHOUT ROWID;
CREATE INDEX IF NOT EXISTS link_days_by_link ON link_days (link_id, day);

CREATE TABLE IF NOT EXISTS link_clicks (
  link_id INTEGER NOT NULL,
  number INTEGER NOT NULL,           -- rises with the time
  code TEXT NOT NULL,
  time INTEGER NOT NULL,
  address TEXT NOT NULL,
  user_agent TEXT NOT NULL,
  referrer TEXT NOT NULL,
  device TEXT NOT NULL
);
CREATE UNIQUE INDEX IF NOT EXISTS link_clicks_by_link ON link_clicks (link_id, number);
CREATE INDEX IF NOT EXISTS link_clicks_by_time ON link_clicks (time);
