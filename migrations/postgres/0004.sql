CREATE TABLE IF NOT EXISTS link_title_terms (
  term BIGINT NOT NULL,
  block BIGINT NOT NULL,
  PRIMARY KEY (term, block)
);

CREATE TABLE IF NOT EXISTS link_title_progress (
  id BIGINT NOT NULL PRIMARY KEY,
  last_link BIGINT NOT NULL,
  last_change BIGINT NOT NULL
);
