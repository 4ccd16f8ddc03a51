//! Pages of links. Each search walks one index from a cursor, so a page costs the same wherever it is.

use sqlx::{FromRow, QueryBuilder, Row, Sqlite};

use super::rows::{COLUMNS, url_hash};
use super::{Link, Result, Store};

#[derive(Clone, Default)]
pub struct Search {
    pub code_prefix: Option<String>,
    pub url: Option<String>,
    pub tag: Option<String>,
    /// Each must be a whole word of the URL or the title.
    pub words: Option<String>,
    /// The id of the last link of the page before.
    pub after: Option<i64>,
    pub oldest_first: bool,
}

/// FTS5's own syntax is quoted away, and words are cut as its tokenizer cuts them.
fn match_expression(words: &str) -> String {
    let quoted: Vec<_> = words
        .split(|c: char| !c.is_alphanumeric())
        .filter(|word| !word.is_empty())
        .map(|word| format!("\"{word}\""))
        .collect();
    if quoted.is_empty() { "\"\"".to_owned() } else { quoted.join(" ") }
}

impl Search {
    fn query(&self, limit: usize) -> QueryBuilder<Sqlite> {
        let (tables, order) = match self {
            Self { url: Some(_), .. } | Self { code_prefix: Some(_), .. } | Self { words: None, tag: None, .. } => {
                ("links", "id")
            }
            Self { words: Some(_), .. } => ("link_words CROSS JOIN links ON id = link_words.rowid", "link_words.rowid"),
            Self { tag: Some(_), .. } => {
                ("link_tags AS tagged CROSS JOIN links ON id = tagged.link_id", "tagged.link_id")
            }
        };
        let clicks = "earlier_clicks + (SELECT ifnull(sum(pv), 0) FROM link_days WHERE link_id = id) AS clicks";
        let mut query = QueryBuilder::new(format!("SELECT {COLUMNS}, {clicks} FROM {tables} WHERE state != 3"));
        if let Some(url) = &self.url {
            query.push(" AND url_hash = ").push_bind(url_hash(url)).push(" AND url = ").push_bind(url);
        }
        if let Some(words) = &self.words {
            let test = if order == "id" {
                " AND EXISTS (SELECT 1 FROM link_words WHERE rowid = id AND link_words MATCH "
            } else {
                " AND (link_words MATCH "
            };
            query.push(test).push_bind(match_expression(words)).push(")");
        }
        if let Some(tag) = &self.tag {
            let test = if order == "tagged.link_id" {
                " AND (tag = "
            } else {
                " AND EXISTS (SELECT 1 FROM link_tags WHERE link_id = id AND tag = "
            };
            query.push(test).push_bind(tag).push(")");
        }
        if let Some(prefix) = &self.code_prefix {
            query.push(" AND code < ").push_bind(format!("{prefix}~"));
            match self.after {
                Some(id) => query
                    .push(" AND (code, domain) > (SELECT code, domain FROM links WHERE id = ")
                    .push_bind(id)
                    .push(")"),
                None => query.push(" AND code >= ").push_bind(prefix),
            };
            query.push(" ORDER BY code, domain");
        } else {
            let (beyond, direction, start) = if self.oldest_first { (">", "", 0) } else { ("<", " DESC", i64::MAX) };
            query
                .push(format!(" AND {order} {beyond} "))
                .push_bind(self.after.unwrap_or(start))
                .push(format!(" ORDER BY {order}{direction}"));
        }
        query.push(" LIMIT ").push_bind(limit as i64);
        query
    }
}

impl Store {
    /// Links with their clicks: by code for a code prefix, else by age.
    pub async fn search(&self, search: &Search, limit: usize) -> Result<Vec<(Link, i64)>> {
        let rows = search.query(limit).build().fetch_all(&self.readers).await?;
        rows.iter().map(|row| Ok((Link::from_row(row)?, row.try_get("clicks")?))).collect()
    }

    pub async fn count_links(&self, tag: Option<&str>) -> Result<i64> {
        let count = match tag {
            Some(tag) => sqlx::query_scalar("SELECT count(*) FROM link_tags WHERE tag = ?").bind(tag),
            None => sqlx::query_scalar(
                "SELECT (SELECT count(*) FROM links) - (SELECT count(*) FROM links WHERE url_hash = ?)",
            )
            .bind(url_hash("")),
        };
        count.fetch_one(&self.readers).await
    }
}
