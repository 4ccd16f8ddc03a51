//! Pages of links. Each search walks one index from a cursor, so a page costs the same wherever it is.

use super::index::words;
use super::rows::{COLUMNS, url_hash};
use super::sql::{Sql, bound, sql};
use super::{Link, LinkState, Result, Session};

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

/// A test of an index table, which is named `term`.
struct Term<'a> {
    table: &'static str,
    /// The column with the link's id.
    id: &'static str,
    test: &'static str,
    value: &'a str,
}

impl<'a> Term<'a> {
    fn tag(value: &'a str) -> Self {
        Self {
            table: "link_tags",
            id: "term.link_id",
            test: "term.code = links.code AND term.tag = ?",
            value,
        }
    }

    fn word(value: &'a str) -> Self {
        Self {
            table: "link_words",
            id: "term.link_id",
            test: "term.code = links.code AND term.word = ?",
            value,
        }
    }

    fn full_text(value: &'a str) -> Self {
        Self {
            table: "link_words",
            id: "term.rowid",
            test: "term.link_words MATCH ?",
            value,
        }
    }

    /// Selects `columns` of the links that have this term, walking its index.
    fn select(&self, columns: &str) -> Sql<'a> {
        let Self {
            table,
            id,
            test,
            value,
        } = self;
        sql!(
            format!(
                "SELECT {columns} FROM {table} term CROSS JOIN links WHERE links.id = {id} AND {test}"
            ),
            *value
        )
    }

    fn narrow(&self, sql: Sql<'a>) -> Sql<'a> {
        let Self {
            table,
            id,
            test,
            value,
        } = self;
        sql.and(
            format!(" AND EXISTS (SELECT 1 FROM {table} term WHERE {id} = links.id AND {test})"),
            bound![*value],
        )
    }
}

impl Session {
    /// By code for a code prefix, else by age.
    pub async fn search(&mut self, search: &Search, limit: usize) -> Result<Vec<Link>> {
        let mut words = words(search.words.as_deref().unwrap_or_default());
        if search.words.is_some() && words.is_empty() {
            return Ok(Vec::new());
        }
        // The longest is likely the rarest.
        words.sort_by_key(|word| std::cmp::Reverse(word.len()));
        let quoted = format!("\"{}\"", words.join("\" \""));
        let mut terms: Vec<_> = if self.is_shared() {
            words.iter().map(|word| Term::word(word)).collect()
        } else if search.words.is_some() {
            vec![Term::full_text(&quoted)]
        } else {
            Vec::new()
        };
        terms.extend(search.tag.as_deref().map(Term::tag));
        // The query walks the index of one term, unless a URL or a code narrows it more.
        let walked = terms
            .first()
            .filter(|_| search.url.is_none() && search.code_prefix.is_none());
        let mut sql = match walked {
            Some(term) => term.select(COLUMNS),
            None => sql!(format!("SELECT {COLUMNS} FROM links WHERE 1 = 1")),
        };
        for term in &terms[usize::from(walked.is_some())..] {
            sql = term.narrow(sql);
        }
        sql = sql.and(format!(" AND state != {}", LinkState::Deleted as i64), []);
        if let Some(url) = &search.url {
            sql = sql.and(" AND url_hash = ? AND url = ?", bound![url_hash(url), url]);
        }
        let Some(prefix) = &search.code_prefix else {
            let order = walked.map_or("id", |term| term.id);
            let (beyond, direction, start) = if search.oldest_first {
                (">", "", 0)
            } else {
                ("<", " DESC", i64::MAX)
            };
            let page = format!(" AND {order} {beyond} ? ORDER BY {order}{direction} LIMIT ?");
            return self
                .all(
                    sql.and(page, bound![search.after.unwrap_or(start), limit]),
                    Link::from_row,
                )
                .await;
        };
        let last = sql!(
            format!("SELECT {COLUMNS} FROM links WHERE id = ?"),
            search.after.unwrap_or(0)
        );
        let last = self.all(last, Link::from_row).await?.pop();
        let end = format!("{prefix}~");
        sql = match &last {
            Some(Link { code, domain, .. }) => sql.and(
                " AND code >= ? AND (code > ? OR domain > ?)",
                bound![code, code, domain],
            ),
            None => sql.and(" AND code >= ?", bound![prefix]),
        };
        self.all(
            sql.and(
                " AND code < ? ORDER BY code, domain LIMIT ?",
                bound![&end, limit],
            ),
            Link::from_row,
        )
        .await
    }

    pub async fn count_links(&mut self, tag: Option<&str>) -> Result<i64> {
        let mut deleted = 0;
        let count = match tag {
            // A create that was cut short may have left tags with no link.
            Some(tag) if self.is_shared() => Term::tag(tag).select("count(*)"),
            Some(tag) => sql!("SELECT count(*) FROM link_tags WHERE tag = ?", tag),
            None => {
                // A deleted link has no URL, and that column has an index.
                let select = sql!(
                    "SELECT count(*) FROM links WHERE url_hash = ?",
                    url_hash("")
                );
                deleted = self.number(select).await?.unwrap_or(0);
                sql!("SELECT count(*) FROM links")
            }
        };
        Ok(self.number(count).await?.unwrap_or(0) - deleted)
    }

    /// The next links after the id `after` that have any counts, and have `tag` if one is given.
    pub async fn counted_links(
        &mut self,
        tag: Option<&str>,
        after: i64,
        limit: usize,
    ) -> Result<Vec<super::LinkRef>> {
        let select = match tag {
            None => sql!(
                "SELECT DISTINCT term.link_id, links.code FROM link_days term CROSS JOIN links WHERE id = term.link_id AND state != 3"
            ),
            Some(tag) => Term::tag(tag).select("term.link_id, links.code").and(
                " AND EXISTS (SELECT 1 FROM link_days WHERE link_id = links.id)",
                [],
            ),
        };
        self.all(
            select.and(
                " AND term.link_id > ? ORDER BY term.link_id LIMIT ?",
                bound![after, limit],
            ),
            super::LinkRef::from_row,
        )
        .await
    }
}
