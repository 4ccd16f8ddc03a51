-- Consumers, their keys, and every authenticated caller's usage.

CREATE TABLE IF NOT EXISTS consumers (
  name TEXT COLLATE "C" NOT NULL PRIMARY KEY,
  id BIGINT NOT NULL,
  plan TEXT COLLATE "C",
  claims TEXT NOT NULL,
  enabled BIGINT NOT NULL,
  created_at BIGINT NOT NULL,
  search_text TEXT COLLATE "C" NOT NULL
);
CREATE INDEX IF NOT EXISTS consumers_by_id ON consumers (id);

CREATE TABLE IF NOT EXISTS consumer_keys (
  digest BYTEA NOT NULL PRIMARY KEY,
  consumer_id BIGINT NOT NULL,
  id TEXT COLLATE "C" NOT NULL,
  prefix TEXT NOT NULL,
  created_at BIGINT NOT NULL,
  expires_at BIGINT,
  last_used_at BIGINT,
  revoked_at BIGINT
);
CREATE INDEX IF NOT EXISTS consumer_keys_by_consumer ON consumer_keys (consumer_id);

CREATE TABLE IF NOT EXISTS consumer_changes (
  serial_no BIGINT NOT NULL PRIMARY KEY,
  stamp BIGINT NOT NULL,
  time BIGINT NOT NULL,
  settles BIGINT,
  row_names TEXT NOT NULL
);

CREATE TABLE IF NOT EXISTS consumer_usage (
  consumer TEXT COLLATE "C" NOT NULL,
  day BIGINT NOT NULL,
  route TEXT COLLATE "C" NOT NULL,
  writer BIGINT NOT NULL,
  batch BIGINT NOT NULL,
  requests BIGINT NOT NULL,
  refused BIGINT NOT NULL,
  cost BIGINT NOT NULL,
  PRIMARY KEY (consumer, day, route, writer)
);
CREATE INDEX IF NOT EXISTS consumer_usage_by_day ON consumer_usage (day);
