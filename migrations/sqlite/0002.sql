-- The sessions of Login, and the lists by which a logout finds them. With Redis it stays empty.

CREATE TABLE IF NOT EXISTS login_records (
  name BLOB NOT NULL PRIMARY KEY,    -- a hash, of a session's cookie or of a claim
  version INTEGER NOT NULL,          -- drawn anew for each write
  expires_at INTEGER NOT NULL,
  content BLOB NOT NULL              -- a session's is encrypted, with another hash of its cookie
);
CREATE INDEX IF NOT EXISTS login_records_by_expiry ON login_records (expires_at);
