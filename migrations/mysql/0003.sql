-- Consumers, their keys, and every authenticated caller's usage.

CREATE TABLE IF NOT EXISTS consumers (
  name VARBINARY(255) NOT NULL PRIMARY KEY,
  id BIGINT NOT NULL,
  plan VARBINARY(255),
  claims BLOB NOT NULL,
  enabled BIGINT NOT NULL,
  created_at BIGINT NOT NULL,
  search_text VARBINARY(1024) NOT NULL,
  KEY consumers_by_id (id)
) ENGINE=InnoDB;

CREATE TABLE IF NOT EXISTS consumer_keys (
  digest VARBINARY(32) NOT NULL PRIMARY KEY,
  consumer_id BIGINT NOT NULL,
  id VARBINARY(16) NOT NULL,
  prefix VARBINARY(16) NOT NULL,
  created_at BIGINT NOT NULL,
  expires_at BIGINT,
  last_used_at BIGINT,
  revoked_at BIGINT,
  KEY consumer_keys_by_consumer (consumer_id)
) ENGINE=InnoDB;

CREATE TABLE IF NOT EXISTS consumer_changes (
  serial_no BIGINT NOT NULL PRIMARY KEY,
  stamp BIGINT NOT NULL,
  time BIGINT NOT NULL,
  settles BIGINT,
  row_names MEDIUMBLOB NOT NULL
) ENGINE=InnoDB;

CREATE TABLE IF NOT EXISTS consumer_usage (
  consumer VARBINARY(255) NOT NULL,
  day BIGINT NOT NULL,
  route VARBINARY(255) NOT NULL,
  writer BIGINT NOT NULL,
  batch BIGINT NOT NULL,
  requests BIGINT NOT NULL,
  refused BIGINT NOT NULL,
  cost BIGINT NOT NULL,
  PRIMARY KEY (consumer, day, route, writer),
  KEY consumer_usage_by_day (day)
) ENGINE=InnoDB;
