//! Reading and writing links.

use super::rows::COLUMNS;
use super::sql::sql;
use super::{Link, Result, Session};

const ID_COUNTER: &str = "links";

impl super::Store {
    /// Calls `each` with the stored code of every link, deleted ones included.
    pub async fn for_each_code(&self, mut each: impl FnMut(&str)) -> Result<()> {
        let mut last = String::new();
        loop {
            let codes = self.report().await?.codes_after(&last).await?;
            let mut highest = "";
            for code in codes.split_terminator(',') {
                each(code);
                highest = highest.max(code);
            }
            if highest.is_empty() {
                return Ok(());
            }
            last = highest.to_owned();
        }
    }
}

impl Session {
    /// The links with these codes, on every domain, deleted ones included.
    pub async fn links_with_codes(&mut self, codes: Vec<&str>) -> Result<Vec<Link>> {
        self.all(
            sql!(format!("SELECT {COLUMNS} FROM links WHERE code IN ")).list(codes),
            Link::from_row,
        )
        .await
    }

    /// Deleted ones included.
    pub async fn links_with_ids(&mut self, ids: &[i64]) -> Result<Vec<Link>> {
        let select = sql!(format!("SELECT {COLUMNS} FROM links WHERE id IN "));
        self.all(select.list(ids.iter().copied()), Link::from_row)
            .await
    }

    pub async fn link(&mut self, domain: &str, code: &str) -> Result<Option<Link>> {
        let links = self.links_with_codes(vec![code]).await?;
        Ok(links.into_iter().find(|link| link.is_at(domain, code)))
    }

    /// No fewer than there are links.
    pub async fn link_ids_used(&mut self) -> Result<i64> {
        Ok(self.counter(ID_COUNTER).await?.unwrap_or(0))
    }

    /// Returns the first of `count` new ids, which are all above `last`.
    pub async fn take_link_ids(&mut self, count: usize, last: i64) -> Result<i64> {
        let used = self
            .advance_counter(ID_COUNTER, |used| used.max(last) + count as i64)
            .await?;
        Ok(used.max(last) + 1)
    }

    /// The next codes after `last`, in no order, joined by commas.
    async fn codes_after(&mut self, last: &str) -> Result<String> {
        let page = "SELECT code FROM links WHERE code > ? ORDER BY code LIMIT 20000";
        // SQLite's driver hands over each row from another thread.
        let select = if self.is_shared() {
            page.to_owned()
        } else {
            format!("SELECT ifnull(group_concat(code), '') FROM ({page})")
        };
        Ok(self
            .all(sql!(select, last), |row| row.get::<String>(0))
            .await?
            .join(","))
    }

    /// Returns whether all went in. They are indexed first, since an index entry with no link is never seen.
    pub async fn insert_links(&mut self, links: &[&Link]) -> Result<bool> {
        self.index(links).await?;
        let options: Vec<_> = links.iter().map(|link| link.options.to_json()).collect();
        let rows = links
            .iter()
            .zip(&options)
            .map(|(link, options)| link.to_row(options))
            .collect();
        self.try_insert(&format!("links ({})", COLUMNS.replace("links.", "")), rows)
            .await
    }

    /// Removes a link that lost a race, or frees the code of a deleted one.
    pub async fn remove_link(&mut self, link: &Link) -> Result<()> {
        let delete = sql!(
            "DELETE FROM links WHERE code = ? AND domain = ? AND id = ?",
            &link.code,
            &link.domain,
            link.id
        );
        self.execute(delete).await?;
        self.unindex(link).await
    }

    /// Uses up one of a link's visits. Returns whether there was one.
    pub async fn use_visit(&mut self, id: i64, code: &str, max_visits: u32) -> Result<bool> {
        let update = "UPDATE links SET visits_used = visits_used + 1 WHERE code = ? AND id = ? AND visits_used < ?";
        Ok(self.execute(sql!(update, code, id, max_visits)).await? == 1)
    }
}
