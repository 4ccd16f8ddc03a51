-- Times are milliseconds since 1970. Text is UTF-8 in binary columns, which compare bytes and pad nothing.

CREATE TABLE IF NOT EXISTS gateway_settings (
  name VARBINARY(64) NOT NULL PRIMARY KEY,
  version BIGINT NOT NULL,
  content MEDIUMBLOB NOT NULL
) ENGINE=InnoDB;

CREATE TABLE IF NOT EXISTS gateway_nodes (
  node BIGINT NOT NULL PRIMARY KEY,
  seen_at BIGINT NOT NULL,
  description MEDIUMBLOB NOT NULL
) ENGINE=InnoDB;

CREATE TABLE IF NOT EXISTS id_counters (
  name VARBINARY(200) NOT NULL PRIMARY KEY,
  next_id BIGINT NOT NULL
) ENGINE=InnoDB;

CREATE TABLE IF NOT EXISTS link_changes (
  serial_no BIGINT NOT NULL PRIMARY KEY,
  stamp BIGINT NOT NULL,
  time BIGINT NOT NULL,
  settles BIGINT,
  link_names MEDIUMBLOB NOT NULL
) ENGINE=InnoDB;

CREATE TABLE IF NOT EXISTS links (
  id BIGINT NOT NULL,
  code VARBINARY(100) NOT NULL,
  domain VARBINARY(255) NOT NULL,
  url VARBINARY(2048) NOT NULL,
  url_hash BIGINT NOT NULL,
  state BIGINT NOT NULL,
  version BIGINT NOT NULL,
  created_at BIGINT NOT NULL,
  expires_at BIGINT,
  visits_used BIGINT NOT NULL,
  earlier_clicks BIGINT NOT NULL,
  external_id VARBINARY(800),
  reuse_key VARBINARY(16),
  options MEDIUMBLOB NOT NULL,
  PRIMARY KEY (code, domain),
  KEY links_by_id (id),
  KEY links_by_url (url_hash)
) ENGINE=InnoDB;

CREATE TABLE IF NOT EXISTS link_claims (
  claim VARBINARY(16) NOT NULL PRIMARY KEY,
  code VARBINARY(100) NOT NULL,
  link_id BIGINT NOT NULL
) ENGINE=InnoDB;

CREATE TABLE IF NOT EXISTS link_tags (
  tag VARBINARY(400) NOT NULL,
  link_id BIGINT NOT NULL,
  code VARBINARY(100) NOT NULL,
  PRIMARY KEY (tag, link_id, code)
) ENGINE=InnoDB;

CREATE TABLE IF NOT EXISTS link_words (
  word VARBINARY(100) NOT NULL,
  link_id BIGINT NOT NULL,
  code VARBINARY(100) NOT NULL,
  PRIMARY KEY (word, link_id, code)
) ENGINE=InnoDB;

CREATE TABLE IF NOT EXISTS link_days (
  day BIGINT NOT NULL,
  link_id BIGINT NOT NULL,
  writer BIGINT NOT NULL,
  code VARBINARY(100) NOT NULL,
  batch BIGINT NOT NULL,
  pv BIGINT NOT NULL,
  tally MEDIUMBLOB NOT NULL,
  PRIMARY KEY (code, day, writer, link_id),
  KEY link_days_by_link (link_id),
  KEY link_days_by_day (day)
) ENGINE=InnoDB;

CREATE TABLE IF NOT EXISTS link_clicks (
  link_id BIGINT NOT NULL,
  number BIGINT NOT NULL,
  code VARBINARY(100) NOT NULL,
  time BIGINT NOT NULL,
  address VARBINARY(64) NOT NULL,
  user_agent BLOB NOT NULL,
  referrer BLOB NOT NULL,
  device VARBINARY(16) NOT NULL,
  PRIMARY KEY (code, link_id, number),
  KEY link_clicks_by_time (time)
) ENGINE=InnoDB;
