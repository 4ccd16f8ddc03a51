//! The record of each import. Its links are those with its mark, among the ids that were given out while it ran.

use super::rows::COLUMNS;
use super::sql::{Row, bound, sql};
use super::{Link, Result, Session};

const SELECT: &str =
    "SELECT id, links_after, links_until, is_undone, links_kept, report FROM link_imports";

pub struct ImportRecord {
    pub id: i64,
    pub links_after: i64,
    /// `None` until it has ended.
    pub links_until: Option<i64>,
    pub is_undone: bool,
    /// `None` until an undo has ended.
    pub links_kept: Option<i64>,
    /// JSON.
    pub report: String,
}

impl ImportRecord {
    fn from_row(row: &Row) -> Result<Self> {
        Ok(Self {
            id: row.get(0)?,
            links_after: row.get(1)?,
            links_until: row.get(2)?,
            is_undone: row.get::<i64>(3)? != 0,
            links_kept: row.get(4)?,
            report: row.get(5)?,
        })
    }
}

impl Session {
    /// Returns its id.
    pub async fn insert_import(&mut self, report: &str) -> Result<i64> {
        let links_after = self.link_ids_used().await?;
        loop {
            let last = self
                .number(sql!("SELECT max(id) FROM link_imports"))
                .await?;
            let id = last.unwrap_or(0) + 1;
            let into = "link_imports (id, links_after, is_undone, report)";
            if self
                .try_insert(into, vec![bound![id, links_after, 0, report]])
                .await?
            {
                return Ok(id);
            }
        }
    }

    pub async fn update_import(&mut self, id: i64, report: &str, has_ended: bool) -> Result<()> {
        let links_until = if has_ended {
            Some(self.link_ids_used().await?)
        } else {
            None
        };
        let update = "UPDATE link_imports SET report = ?, links_until = ? WHERE id = ?";
        self.execute(sql!(update, report, links_until, id)).await?;
        Ok(())
    }

    pub async fn mark_import_undone(&mut self, id: i64, links_kept: Option<usize>) -> Result<()> {
        let update = "UPDATE link_imports SET is_undone = 1, links_kept = ? WHERE id = ?";
        let links_kept = links_kept.map(|count| count as i64);
        self.execute(sql!(update, links_kept, id)).await?;
        Ok(())
    }

    pub async fn import(&mut self, id: i64) -> Result<Option<ImportRecord>> {
        let select = sql!(format!("{SELECT} WHERE id = ?"), id);
        Ok(self.all(select, ImportRecord::from_row).await?.pop())
    }

    /// The latest first.
    pub async fn imports(&mut self, before: i64, limit: usize) -> Result<Vec<ImportRecord>> {
        let select = format!("{SELECT} WHERE id < ? ORDER BY id DESC LIMIT ?");
        self.all(sql!(select, before, limit), ImportRecord::from_row)
            .await
    }

    /// The first links with an id above `after` and up to `until`, deleted ones included.
    pub async fn links_between(
        &mut self,
        after: i64,
        until: i64,
        limit: usize,
    ) -> Result<Vec<Link>> {
        let select =
            format!("SELECT {COLUMNS} FROM links WHERE id > ? AND id <= ? ORDER BY id LIMIT ?");
        self.all(sql!(select, after, until, limit), Link::from_row)
            .await
    }
}
