CREATE TABLE IF NOT EXISTS login_records (
  name VARBINARY(16) NOT NULL PRIMARY KEY,
  version BIGINT NOT NULL,
  expires_at BIGINT NOT NULL,
  content MEDIUMBLOB NOT NULL,
  KEY login_records_by_expiry (expires_at)
) ENGINE=InnoDB;
