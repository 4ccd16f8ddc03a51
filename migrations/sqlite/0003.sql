-- Consumers, their keys, and every authenticated caller's usage.

CREATE TABLE IF NOT EXISTS consumers (
  name TEXT NOT NULL PRIMARY KEY,
  id INTEGER NOT NULL,               -- random, so that a new consumer of an old name has none of its keys
  plan TEXT,
  claims TEXT NOT NULL,              -- a JSON object
  enabled INTEGER NOT NULL,
  created_at INTEGER NOT NULL,
  search_text TEXT NOT NULL          -- the name and the plan, in lower case
);
CREATE INDEX IF NOT EXISTS consumers_by_id ON consumers (id);

-- A revoked key leaves its row behind, so that no import brings it back.
CREATE TABLE IF NOT EXISTS consumer_keys (
  digest BLOB NOT NULL PRIMARY KEY,  -- SHA-256
  consumer_id INTEGER NOT NULL,
  id TEXT NOT NULL,
  prefix TEXT NOT NULL,              -- the key's first few characters
  created_at INTEGER NOT NULL,
  expires_at INTEGER,
  last_used_at INTEGER,
  revoked_at INTEGER
) WITHOUT ROWID;
CREATE INDEX IF NOT EXISTS consumer_keys_by_consumer ON consumer_keys (consumer_id);

-- The two processes of a takeover learn each other's changes here.
CREATE TABLE IF NOT EXISTS consumer_changes (
  serial_no INTEGER NOT NULL PRIMARY KEY,
  stamp INTEGER NOT NULL,
  time INTEGER NOT NULL,
  settles INTEGER,
  row_names TEXT NOT NULL
);

CREATE TABLE IF NOT EXISTS consumer_usage (
  consumer TEXT NOT NULL,            -- the name of any principal
  day INTEGER NOT NULL,              -- 20270131
  route TEXT NOT NULL,
  writer INTEGER NOT NULL,           -- the process that counted
  batch INTEGER NOT NULL,            -- its last batch that is in the row
  requests INTEGER NOT NULL,
  refused INTEGER NOT NULL,
  cost INTEGER NOT NULL,
  PRIMARY KEY (consumer, day, route, writer)
) WITHOUT ROWID;
CREATE INDEX IF NOT EXISTS consumer_usage_by_day ON consumer_usage (day);
