//! Reading and writing links.

use sqlx::{Encode, Executor, QueryBuilder, Sqlite, Type};

use super::rows::{COLUMNS, url_hash};
use super::{Change, Link, ROWS_AT_ONCE, Result, State, Store};

/// The links whose `column` is one of `values`, of which there are at most [`ROWS_AT_ONCE`].
async fn select_in<'v, V: Encode<'v, Sqlite> + Type<Sqlite>>(
    executor: impl Executor<'_, Database = Sqlite>,
    column: &'static str,
    values: impl IntoIterator<Item = V>,
) -> Result<Vec<Link>> {
    let mut query = QueryBuilder::new(format!("SELECT {COLUMNS} FROM links WHERE {column} IN ("));
    let mut list = query.separated(",");
    if values.into_iter().map(|value| _ = list.push_bind(value)).count() == 0 {
        return Ok(Vec::new());
    }
    query.push(")").build_query_as().fetch_all(executor).await
}

fn live_in(domain: &str, links: Vec<Link>) -> Option<Link> {
    links.into_iter().find(|link| link.domain == domain && link.state != State::Deleted)
}

fn options_json(link: &Link) -> String {
    serde_json::to_string(&link.options).unwrap_or_default()
}

impl Store {
    pub async fn link(&self, domain: &str, code: &str) -> Result<Option<Link>> {
        Ok(live_in(domain, select_in(&self.readers, "code", [code]).await?))
    }

    pub async fn links_by_id(&self, ids: &[i64]) -> Result<Vec<Link>> {
        select_in(&self.readers, "id", ids).await
    }

    /// No fewer than there are links.
    pub async fn ids_used(&self) -> Result<i64> {
        sqlx::query_scalar("SELECT next_id FROM link_state").fetch_one(&self.readers).await
    }

    /// The next codes after `last`, in order, joined by commas, and the highest of them.
    pub async fn codes_after(&self, last: &str) -> Result<Option<(String, String)>> {
        let page = "SELECT group_concat(code), max(code) FROM (SELECT code FROM links WHERE code > ? ORDER BY code LIMIT 20000)";
        let (codes, highest): (Option<String>, Option<String>) =
            sqlx::query_as(page).bind(last).fetch_one(&self.readers).await?;
        Ok(codes.zip(highest))
    }
}

impl Change<'_> {
    pub async fn link(&mut self, domain: &str, code: &str) -> Result<Option<Link>> {
        Ok(live_in(domain, select_in(&mut *self.0, "code", [code]).await?))
    }

    /// Returns the first of `count` new ids.
    pub async fn take_ids(&mut self, count: usize) -> Result<i64> {
        let update = sqlx::query_scalar("UPDATE link_state SET next_id = next_id + ?1 RETURNING next_id - ?1");
        update.bind(count as i64).fetch_one(&mut *self.0).await
    }

    /// Inserts up to [`ROWS_AT_ONCE`] links. Returns the links that hold the code, the external id or the reuse key
    /// of those that did not go in. If that is empty, all did.
    pub async fn insert(&mut self, links: &[&Link]) -> Result<Vec<Link>> {
        debug_assert!(links.len() <= ROWS_AT_ONCE);
        let mut query = QueryBuilder::new(format!("INSERT INTO links ({COLUMNS}, url_hash) "));
        query.push_values(links, |mut row, link| {
            row.push_bind(link.id)
                .push_bind(&*link.code)
                .push_bind(&*link.domain)
                .push_bind(&link.url)
                .push_bind(link.state);
            row.push_bind(link.created_at.as_millisecond())
                .push_bind(link.expires_at.map(|time| time.as_millisecond()));
            row.push_bind(link.visits_used)
                .push_bind(link.earlier_clicks)
                .push_bind(&link.external_id)
                .push_bind(&link.reuse_key);
            row.push_bind(options_json(link)).push_bind(url_hash(&link.url));
        });
        if query.push(" ON CONFLICT DO NOTHING").build().execute(&mut *self.0).await?.rows_affected()
            == links.len() as u64
        {
            return Ok(Vec::new());
        }
        let mut holders =
            select_in(&mut *self.0, "code", links.iter().map(|link| link.code.as_str()).collect::<Vec<_>>()).await?;
        holders.extend(
            select_in(
                &mut *self.0,
                "external_id",
                links.iter().filter_map(|link| link.external_id.as_deref()).collect::<Vec<_>>(),
            )
            .await?,
        );
        holders.extend(
            select_in(
                &mut *self.0,
                "reuse_key",
                links.iter().filter_map(|link| link.reuse_key.as_deref()).collect::<Vec<_>>(),
            )
            .await?,
        );
        Ok(holders)
    }

    /// Makes the links with ids in this range findable by tag and word.
    pub async fn index(&mut self, ids: std::ops::RangeInclusive<i64>) -> Result<()> {
        for statement in [
            "INSERT INTO link_tags SELECT value, links.id FROM links, json_each(options, '$.tags') WHERE links.id BETWEEN ? AND ?",
            "INSERT INTO link_words (rowid, words) SELECT id, substr(url, instr(url, ':')) || ' ' || ifnull(options ->> '$.title', '') \
             FROM links WHERE id BETWEEN ? AND ?",
        ] {
            sqlx::query(statement).bind(ids.start()).bind(ids.end()).execute(&mut *self.0).await?;
        }
        Ok(())
    }

    /// Stores an edit or a deletion.
    pub async fn update(&mut self, link: &Link) -> Result<()> {
        let unindex = [
            "DELETE FROM link_tags WHERE link_id = ?1 AND tag IN (SELECT value FROM links, json_each(options, '$.tags') WHERE links.id = ?1)",
            "DELETE FROM link_words WHERE rowid = ?",
        ];
        let forget = ["DELETE FROM link_days WHERE link_id = ?", "DELETE FROM link_clicks WHERE link_id = ?"];
        for statement in unindex.into_iter().chain(forget.into_iter().filter(|_| link.state == State::Deleted)) {
            sqlx::query(statement).bind(link.id).execute(&mut *self.0).await?;
        }
        let update = "UPDATE links SET url = ?, url_hash = ?, state = ?, expires_at = ?, external_id = ?, reuse_key = ?, options = ? WHERE id = ?";
        let update = sqlx::query(update)
            .bind(&link.url)
            .bind(url_hash(&link.url))
            .bind(link.state)
            .bind(link.expires_at.map(|time| time.as_millisecond()));
        update
            .bind(&link.external_id)
            .bind(&link.reuse_key)
            .bind(options_json(link))
            .bind(link.id)
            .execute(&mut *self.0)
            .await?;
        if link.state == State::Deleted { Ok(()) } else { self.index(link.id..=link.id).await }
    }

    /// Frees the code of a deleted link.
    pub async fn remove_remains(&mut self, id: i64) -> Result<()> {
        sqlx::query("DELETE FROM links WHERE id = ?").bind(id).execute(&mut *self.0).await.map(drop)
    }

    /// Uses up one of a link's visits. Returns how many are now used, or `None` if there was none left.
    pub async fn use_visit(&mut self, id: i64, most: u32) -> Result<Option<u32>> {
        let update =
            "UPDATE links SET visits_used = visits_used + 1 WHERE id = ? AND visits_used < ? RETURNING visits_used";
        sqlx::query_scalar(update).bind(id).bind(most).fetch_optional(&mut *self.0).await
    }
}
