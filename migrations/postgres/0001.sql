-- Times are milliseconds since 1970. The collation "C" compares bytes.

CREATE TABLE IF NOT EXISTS gateway_settings (
  name TEXT COLLATE "C" NOT NULL PRIMARY KEY,
  version BIGINT NOT NULL,
  content BYTEA NOT NULL
);

CREATE TABLE IF NOT EXISTS gateway_nodes (
  node BIGINT NOT NULL PRIMARY KEY,
  seen_at BIGINT NOT NULL,
  description TEXT NOT NULL
);

CREATE TABLE IF NOT EXISTS id_counters (
  name TEXT COLLATE "C" NOT NULL PRIMARY KEY,
  next_id BIGINT NOT NULL
);

CREATE TABLE IF NOT EXISTS link_changes (
  serial_no BIGINT NOT NULL PRIMARY KEY,
  stamp BIGINT NOT NULL,
  time BIGINT NOT NULL,
  settles BIGINT,
  link_names TEXT NOT NULL
);

CREATE TABLE IF NOT EXISTS links (
  id BIGINT NOT NULL,
  code TEXT COLLATE "C" NOT NULL,
  domain TEXT COLLATE "C" NOT NULL,
  url TEXT COLLATE "C" NOT NULL,
  url_hash BIGINT NOT NULL,
  state BIGINT NOT NULL,
  version BIGINT NOT NULL,
  created_at BIGINT NOT NULL,
  expires_at BIGINT,
  visits_used BIGINT NOT NULL,
  earlier_clicks BIGINT NOT NULL,
  external_id TEXT,
  reuse_key BYTEA,
  options TEXT NOT NULL,
  PRIMARY KEY (code, domain)
);
CREATE INDEX IF NOT EXISTS links_by_id ON links (id);
CREATE INDEX IF NOT EXISTS links_by_url ON links (url_hash);

CREATE TABLE IF NOT EXISTS link_claims (
  claim BYTEA NOT NULL PRIMARY KEY,
  code TEXT COLLATE "C" NOT NULL,
  link_id BIGINT NOT NULL
);

CREATE TABLE IF NOT EXISTS link_tags (
  tag TEXT COLLATE "C" NOT NULL,
  link_id BIGINT NOT NULL,
  code TEXT COLLATE "C" NOT NULL,
  PRIMARY KEY (tag, link_id, code)
);

CREATE TABLE IF NOT EXISTS link_words (
  word TEXT COLLATE "C" NOT NULL,
  link_id BIGINT NOT NULL,
  code TEXT COLLATE "C" NOT NULL,
  PRIMARY KEY (word, link_id, code)
);

CREATE TABLE IF NOT EXISTS link_days (
  day BIGINT NOT NULL,
  link_id BIGINT NOT NULL,
  writer BIGINT NOT NULL,
  code TEXT COLLATE "C" NOT NULL,
  batch BIGINT NOT NULL,
  pv BIGINT NOT NULL,
  tally BYTEA NOT NULL,
  PRIMARY KEY (code, day, writer, link_id)
);
CREATE INDEX IF NOT EXISTS link_days_by_link ON link_days (link_id);
CREATE INDEX IF NOT EXISTS link_days_by_day ON link_days (day);

CREATE TABLE IF NOT EXISTS link_clicks (
  link_id BIGINT NOT NULL,
  number BIGINT NOT NULL,
  code TEXT COLLATE "C" NOT NULL,
  time BIGINT NOT NULL,
  address TEXT NOT NULL,
  user_agent TEXT NOT NULL,
  referrer TEXT NOT NULL,
  device TEXT NOT NULL,
  PRIMARY KEY (code, link_id, number)
);
CREATE INDEX IF NOT EXISTS link_clicks_by_time ON link_clicks (time);
