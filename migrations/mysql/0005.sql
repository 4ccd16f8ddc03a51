CREATE TABLE IF NOT EXISTS link_imports (
  id BIGINT NOT NULL PRIMARY KEY,
  links_after BIGINT NOT NULL,
  links_until BIGINT,
  is_undone BIGINT NOT NULL,
  links_kept BIGINT,
  report MEDIUMBLOB NOT NULL
) ENGINE=InnoDB;
