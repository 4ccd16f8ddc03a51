-- One row. Ids are never used twice, and a sequence code is an id put through a permutation keyed by the secret.
CREATE TABLE link_state (
  next_id INTEGER NOT NULL,
  secret BLOB NOT NULL
);

-- Times are milliseconds since 1970. A deleted link leaves its code behind, since it may be in print.
CREATE TABLE links (
  id INTEGER PRIMARY KEY,
  code TEXT NOT NULL,
  domain TEXT NOT NULL,              -- empty for the default one
  url TEXT NOT NULL,
  url_hash INTEGER NOT NULL,
  state INTEGER NOT NULL,            -- 0 enabled, 1 disabled, 2 held for review, 3 deleted
  created_at INTEGER NOT NULL,
  expires_at INTEGER,
  visits_used INTEGER NOT NULL,      -- counted only under maxVisits
  earlier_clicks INTEGER NOT NULL,   -- brought in by an import
  external_id TEXT,
  reuse_key BLOB,                    -- set while a create of the same URL may get this link
  options TEXT NOT NULL              -- JSON: title, tags, maxVisits, redirectStatus, forwardQuery, interstitial, variants
);
CREATE UNIQUE INDEX links_by_code ON links (code, domain);
CREATE INDEX links_by_url ON links (url_hash);
CREATE UNIQUE INDEX links_by_external_id ON links (external_id) WHERE external_id IS NOT NULL;
CREATE UNIQUE INDEX links_by_reuse_key ON links (reuse_key) WHERE reuse_key IS NOT NULL;

CREATE TABLE link_tags (
  tag TEXT NOT NULL,
  link_id INTEGER NOT NULL,
  PRIMARY KEY (tag, link_id)
) WITHOUT ROWID;

-- The words of each link's URL and title, under the link's id.
CREATE VIRTUAL TABLE link_words USING fts5 (words, content = '', contentless_delete = 1, detail = none);

-- A day's rows lie together, so writing them touches few pages.
CREATE TABLE link_days (
  day INTEGER NOT NULL,              -- 20270131, in shortlinks.timezone
  link_id INTEGER NOT NULL,
  pv INTEGER NOT NULL,
  tally BLOB NOT NULL,               -- links/tally.rs, in postcard's format
  PRIMARY KEY (day, link_id)
) WITHOUT ROWID;
CREATE INDEX link_days_by_link ON link_days (link_id, day);

CREATE TABLE link_clicks (
  link_id INTEGER NOT NULL,
  time INTEGER NOT NULL,
  address TEXT NOT NULL,
  user_agent TEXT NOT NULL,
  referrer TEXT NOT NULL,
  device TEXT NOT NULL
);
CREATE INDEX link_clicks_by_link ON link_clicks (link_id);
CREATE INDEX link_clicks_by_time ON link_clicks (time);
