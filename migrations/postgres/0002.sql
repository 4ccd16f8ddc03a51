CREATE TABLE IF NOT EXISTS login_records (
  name BYTEA NOT NULL PRIMARY KEY,
  version BIGINT NOT NULL,
  expires_at BIGINT NOT NULL,
  content BYTEA NOT NULL
);
CREATE INDEX IF NOT EXISTS login_records_by_expiry ON login_records (expires_at);
