//! Pages of links. Each search walks one index from a cursor, so a page costs the same wherever it is.

use std::ops::RangeInclusive;

use compact_str::CompactString;

use super::rows::{COLUMNS, url_hash};
use super::sql::{Sql, bound, sql};
use super::words::WordQuery;
use super::{Link, LinkState, Result, Session};

const ALL_IDS: RangeInclusive<i64> = 0..=i64::MAX;
/// Titles are tested after they are read, so they are read at least this many at a time.
const MIN_TITLES_AT_ONCE: usize = 256;

/// A link must match all that is given.
#[derive(Clone, Default)]
pub struct Search {
    pub code_prefix: Option<String>,
    /// A domain and a whole code.
    pub short_url: Option<(CompactString, String)>,
    pub url: Option<String>,
    /// In any letter case.
    pub tag: Option<String>,
    /// Each must be a whole word of the URL or the title, or part of a Chinese or Japanese title.
    pub words: Option<String>,
    /// The id of the last link of the page before.
    pub after: Option<i64>,
    pub oldest_first: bool,
    /// In the place of age. It needs a `code_prefix`.
    pub by_code: bool,
}

impl Search {
    /// Whether few links can match, whatever its tag and words are.
    fn is_narrow(&self) -> bool {
        self.url.is_some() || self.code_prefix.is_some() || self.short_url.is_some()
    }

    /// Makes one page, with each link once, of several that each start at the cursor.
    pub fn merge(&self, mut links: Vec<Link>, limit: usize) -> Vec<Link> {
        if self.by_code {
            links.sort_by(|a, b| (&a.code, &a.domain).cmp(&(&b.code, &b.domain)));
        } else if self.oldest_first {
            links.sort_by_key(|link| link.id);
        } else {
            links.sort_by_key(|link| std::cmp::Reverse(link.id));
        }
        links.dedup_by_key(|link| link.id);
        links.truncate(limit);
        links
    }
}

/// One walk through an index, for a part of a search.
struct Walk<'a> {
    search: &'a Search,
    terms: &'a [Term<'a>],
    /// Leaves out links whose title cannot match this.
    title: Option<&'a WordQuery>,
    ids: RangeInclusive<i64>,
    after: Option<i64>,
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
    pub async fn search(&mut self, search: &Search, limit: usize) -> Result<Vec<Link>> {
        let query = search.words.as_deref().map(WordQuery::new);
        if query.as_ref().is_some_and(|query| query.words.is_empty()) {
            return Ok(Vec::new());
        }
        let mut found = Vec::new();
        let Some(tag) = &search.tag else {
            found = self.with_tag(search, None, query.as_ref(), limit).await?;
            return Ok(search.merge(found, limit));
        };
        for spelling in self.spellings(tag).await? {
            let more = self.with_tag(search, Some(&spelling), query.as_ref(), limit);
            found.extend(more.await?);
            found = search.merge(found, limit);
        }
        Ok(found)
    }

    /// A page by whole words, and one by title. `tag` is one spelling.
    async fn with_tag(
        &mut self,
        search: &Search,
        tag: Option<&str>,
        query: Option<&WordQuery>,
        limit: usize,
    ) -> Result<Vec<Link>> {
        let mut found = Vec::new();
        if let Some(query) = query {
            found = self.by_title(search, tag, query, limit).await?;
            if !query.parts.is_empty() {
                return Ok(found);
            }
        }
        let words = query.map_or(&[][..], |query| &query.words[..]);
        let quoted = format!("\"{}\"", words.join("\" \""));
        let mut terms: Vec<_> = if self.is_shared() || words.is_empty() {
            words.iter().map(|word| Term::word(word)).collect()
        } else {
            vec![Term::full_text(&quoted)]
        };
        terms.extend(tag.map(Term::tag));
        let walk = Walk {
            search,
            terms: &terms,
            title: None,
            ids: ALL_IDS,
            after: search.after,
        };
        found.extend(self.page(&walk, limit).await?);
        Ok(found)
    }

    async fn by_title(
        &mut self,
        search: &Search,
        tag: Option<&str>,
        query: &WordQuery,
        limit: usize,
    ) -> Result<Vec<Link>> {
        let mut ranges = if search.is_narrow() {
            vec![ALL_IDS]
        } else {
            self.title_candidates(query).await?
        };
        if !search.oldest_first {
            ranges.reverse();
        }
        let terms = Vec::from_iter(tag.map(Term::tag));
        let size = limit.max(MIN_TITLES_AT_ONCE);
        let mut found = Vec::new();
        for ids in ranges {
            let mut walk = Walk {
                search,
                terms: &terms,
                title: Some(query),
                ids,
                after: search.after,
            };
            while found.len() < limit {
                let page = self.page(&walk, size).await?;
                walk.after = page.get(size - 1).map(|last| last.id);
                found.extend(page.into_iter().filter(|link| query.matches_title(link)));
                if walk.after.is_none() {
                    break;
                }
            }
        }
        Ok(found)
    }

    async fn page(&mut self, walk: &Walk<'_>, limit: usize) -> Result<Vec<Link>> {
        let search = walk.search;
        // The query walks the index of one term, unless a URL or a code narrows it more.
        let walked = walk.terms.first().filter(|_| !search.is_narrow());
        let parts = walk.title.map_or(&[][..], |query| &query.parts[..]);
        let patterns: Vec<_> = parts.iter().map(|part| format!("%{part}%")).collect();
        let last_code = format!(
            "{}{}",
            search.code_prefix.as_deref().unwrap_or(""),
            char::MAX
        );
        let last_link = match walk.after.filter(|_| search.by_code) {
            Some(id) => self.links_with_ids(&[id]).await?.pop(),
            None => None,
        };

        let mut sql = match walked {
            Some(term) => term.select(COLUMNS),
            None => sql!(format!("SELECT {COLUMNS} FROM links WHERE 1 = 1")),
        };
        for term in &walk.terms[usize::from(walked.is_some())..] {
            sql = term.narrow(sql);
        }
        sql = sql.and(format!(" AND state != {}", LinkState::Deleted as i64), []);
        for pattern in &patterns {
            sql = sql.and(" AND options LIKE ?", bound![pattern]);
        }
        if walk.title.is_some() && patterns.is_empty() {
            sql = sql.and(format!(" AND {}", self.has_wide_text()), []);
        }
        if let Some(url) = &search.url {
            sql = sql.and(" AND url_hash = ? AND url = ?", bound![url_hash(url), url]);
        }
        if let Some((domain, code)) = &search.short_url {
            sql = sql.and(" AND code = ? AND domain = ?", bound![code, domain]);
        }
        if let Some(prefix) = &search.code_prefix {
            sql = match &last_link {
                Some(Link { code, domain, .. }) => sql.and(
                    " AND code >= ? AND (code > ? OR domain > ?)",
                    bound![code, code, domain],
                ),
                None => sql.and(" AND code >= ?", bound![prefix]),
            };
            sql = sql.and(" AND code < ?", bound![&last_code]);
        }
        if search.by_code {
            let page = sql.and(" ORDER BY code, domain LIMIT ?", bound![limit]);
            return self.all(page, Link::from_row).await;
        }

        let (mut first, mut last) = walk.ids.clone().into_inner();
        match walk.after {
            Some(id) if search.oldest_first => first = first.max(id.saturating_add(1)),
            Some(id) => last = last.min(id.saturating_sub(1)),
            None => {}
        }
        if first > last {
            return Ok(Vec::new());
        }
        let order = match walked {
            Some(term) => term.id,
            // The sum has no index, so the planner sorts the few that match, and does not walk through all ids.
            None if search.url.is_none() && search.is_narrow() => "id + 0",
            None => "id",
        };
        let direction = if search.oldest_first { "" } else { " DESC" };
        let page = format!(" AND {order} BETWEEN ? AND ? ORDER BY {order}{direction} LIMIT ?");
        self.all(sql.and(page, bound![first, last, limit]), Link::from_row)
            .await
    }
}
