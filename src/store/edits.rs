//! Storing edits and deletions, of one link or of many.

use super::rows::COLUMNS;
use super::sql::{Sql, Value, bound, sql};
use super::{Link, LinkRef, LinkState, Result, Session, Store};

const EDITABLE_COLUMNS: [&str; 7] = [
    "url",
    "url_hash",
    "state",
    "expires_at",
    "options",
    "external_id",
    "reuse_key",
];
/// Their rows are locked meanwhile, which holds up the visits of those with `maxVisits`.
const LINKS_PER_TRANSACTION: usize = 200;

/// Adds an expression that gives each link its value.
fn for_each_link<'a>(mut sql: Sql<'a>, ids: &[i64], values: Vec<Value<'a>>) -> Sql<'a> {
    if values.windows(2).all(|pair| pair[0] == pair[1]) {
        return sql.and("?", values.first().copied());
    }
    sql = sql.and("CASE id", []);
    for (id, value) in ids.iter().zip(values) {
        sql = sql.and(" WHEN ? THEN ?", bound![*id, value]);
    }
    sql.and(" END", [])
}

/// `options` has each link's options as JSON, before and after.
fn update<'a>(edits: &[(&'a Link, &'a Link)], options: &'a [(String, String)]) -> Sql<'a> {
    let ids: Vec<_> = edits.iter().map(|(old, _)| old.id).collect();
    let rows: Vec<_> = edits
        .iter()
        .zip(options)
        .map(|(&(old, new), (before, after))| (old.to_row(before), new.to_row(after)))
        .collect();
    let mut sql = sql!("UPDATE links SET version = version + 1");
    for (at, column) in COLUMNS.split(',').map(str::trim).enumerate() {
        if EDITABLE_COLUMNS.contains(&column) && rows.iter().any(|(old, new)| old[at] != new[at]) {
            let values = rows.iter().map(|(_, new)| new[at]).collect();
            sql = for_each_link(sql.and(format!(", {column} = "), []), &ids, values);
        }
    }
    let sql = sql
        .and(" WHERE code IN ", [])
        .list(edits.iter().map(|&(old, _)| &old.code))
        .and(" AND id + 0 IN ", [])
        .list(ids.iter().copied())
        .and(" AND version = ", []);
    let versions = edits.iter().map(|(old, _)| old.version.into()).collect();
    for_each_link(sql, &ids, versions)
}

impl Store {
    /// How many links [`Session::change_links`] takes. On Spider a transaction must keep to one shard.
    pub fn links_per_transaction(&self) -> usize {
        if self.is_spider {
            1
        } else {
            LINKS_PER_TRANSACTION
        }
    }
}

impl Session {
    /// Stores an edit or a deletion. Returns `false` if the link is no longer as in `old`.
    pub async fn update_link(&mut self, old: &Link, new: &Link) -> Result<bool> {
        self.begin().await?;
        let is_updated = self.update_links(&[(old, new)]).await?;
        self.commit().await?;
        Ok(is_updated)
    }

    /// Gives `change` each of the links that still exists, and stores those that it returns, all or none.
    pub async fn change_links(
        &mut self,
        links: &[LinkRef],
        change: &mut (dyn FnMut(&Link) -> Option<Link> + Send),
    ) -> Result<()> {
        let lock = if self.is_shared() { " FOR UPDATE" } else { "" };
        let select = sql!(format!("SELECT {COLUMNS} FROM links WHERE code IN "))
            .list(links.iter().map(|link| &link.code))
            .and(format!(" ORDER BY code, domain{lock}"), []);
        self.begin().await?;
        let mut changed = Vec::new();
        for old in self.all(select, Link::from_row).await? {
            if old.state != LinkState::Deleted && links.iter().any(|link| link.id == old.id) {
                changed.extend(change(&old).map(|new| (old, new)));
            }
        }
        let edits: Vec<_> = changed.iter().map(|(old, new)| (old, new)).collect();
        if !edits.is_empty() && !self.update_links(&edits).await? {
            return Err(std::io::Error::other("a link changed while it was locked").into());
        }
        self.commit().await
    }

    /// Within a transaction. Returns whether every link was still at its old version.
    async fn update_links(&mut self, edits: &[(&Link, &Link)]) -> Result<bool> {
        let mut options = Vec::new();
        let mut deleted = Vec::new();
        for (old, new) in edits {
            options.push((old.options.to_json(), new.options.to_json()));
            if new.state == LinkState::Deleted {
                deleted.push(old.reference());
            }
        }
        if self.execute(update(edits, &options)).await? != edits.len() as u64 {
            return Ok(false);
        }
        self.reindex(edits).await?;
        if !deleted.is_empty() {
            self.remove_counts(&deleted).await?;
        }
        Ok(true)
    }
}
