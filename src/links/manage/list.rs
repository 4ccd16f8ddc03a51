//! Reading one link, and searching them all.

use std::sync::Arc;

use compact_str::CompactString;
use serde::Deserialize;
use unicode_normalization::UnicodeNormalization;
use url::Url;

use super::draft;
use crate::links::cache::cached_link::CachedLink;
use crate::links::error::{LinkError, Result};
use crate::links::views::{LinkPage, LinkView, page_size};
use crate::links::{Links, Policy, long_url};
use crate::message::path;
use crate::store::{Link, Search, stored_code};

/// On a server each word is a join, and MySQL takes 61.
const MAX_QUERY_LENGTH: usize = 100;

#[derive(Deserialize, utoipa::IntoParams, utoipa::ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Listing {
    /// Whatever `code`, `url`, `tag` or `q` would find by this text. It goes with none of them.
    search: Option<String>,
    /// The start of the code.
    code: Option<String>,
    /// The exact long URL, or the short one.
    url: Option<String>,
    /// In any letter case.
    tag: Option<String>,
    /// Whole words of the URL or the title, part of a Chinese or Japanese title, or the short URL.
    q: Option<String>,
    cursor: Option<i64>,
    #[param(minimum = 1, maximum = 1000)]
    limit: Option<usize>,
}

fn given(text: Option<&str>) -> Option<String> {
    text.filter(|text| !text.is_empty()).map(str::to_owned)
}

fn check_length(field: &'static str, words: &str) -> Result<()> {
    if words.chars().count() <= MAX_QUERY_LENGTH {
        return Ok(());
    }
    let message = format!("`{field}` must be at most {MAX_QUERY_LENGTH} characters");
    Err(LinkError::invalid(message)
        .breaking(field, "one_short_line")
        .with("max", MAX_QUERY_LENGTH))
}

/// The domain and the code of one of our short URLs, written with or without its scheme.
fn short_url_in(text: &str, policy: &Policy) -> Option<(CompactString, String)> {
    let address = text.split_once("://").map_or(text, |(_, rest)| rest);
    let url = Url::parse(&format!("https://{}", address.trim())).ok()?;
    let bases = policy.own_bases();
    let code = bases
        .iter()
        .filter(|base| base.host() == url.host())
        .filter_map(|base| url.path().strip_prefix(base.path()))
        .min_by_key(|code| code.len())?;
    let code = stored_code(&path::decode(code.trim_end_matches('/'))).into_owned();
    let domain = policy.domain(url.host_str()?).unwrap_or_default();
    (!code.is_empty()).then_some((domain, code))
}

impl Listing {
    pub(super) fn is_paged(&self) -> bool {
        self.cursor.is_some() || self.limit.is_some()
    }

    /// A link is listed if any of them finds it. There is at least one, and all have the same order.
    pub(super) fn searches(&self, policy: &Policy) -> Result<Vec<Search>> {
        let [code, url, tag, words] =
            [&self.code, &self.url, &self.tag, &self.q].map(|text| given(text.as_deref()));
        let text = given(self.search.as_deref().map(str::trim));
        if let Some(text) = text {
            if code.or(url).or(tag).or(words).is_some() {
                let message = "`search` goes with none of `code`, `url`, `tag` and `q`";
                return Err(LinkError::invalid(message));
            }
            return self.every_way(&text, policy);
        }
        check_length("q", words.as_deref().unwrap_or_default())?;
        let address = url.as_ref().or(words.as_ref()).filter(|_| code.is_none());
        let by_short_url = address.and_then(|address| short_url_in(address, policy));
        let legal_url = url.as_deref().map(long_url::legal).transpose()?;
        let mut searches = vec![Search {
            by_code: code.is_some(),
            code_prefix: code.map(|code| stored_code(&code).into_owned()),
            url: legal_url.map(|(legal, _)| legal),
            tag: tag.clone(),
            words: words.clone(),
            ..self.any_link()
        }];
        if by_short_url.is_some() {
            searches.push(Search {
                short_url: by_short_url,
                tag,
                words: words.filter(|_| url.is_some()),
                ..self.any_link()
            });
        }
        Ok(searches)
    }

    fn any_link(&self) -> Search {
        Search {
            after: self.cursor,
            ..Search::default()
        }
    }

    fn every_way(&self, text: &str, policy: &Policy) -> Result<Vec<Search>> {
        let mut searches = Vec::new();
        let mut add = |narrow: &dyn Fn(&mut Search)| {
            let mut search = self.any_link();
            narrow(&mut search);
            searches.push(search);
        };
        let short_url = short_url_in(text, policy);
        if short_url.is_some() {
            add(&|search| search.short_url.clone_from(&short_url));
        }
        if let Ok((url, _)) = long_url::legal(text) {
            add(&|search| search.url = Some(url.clone()));
            // A page's address also finds the links that add parameters to it. The scheme is no word of theirs.
            let (_scheme, address) = url.split_once(':').unwrap_or_default();
            if short_url.is_none() && address.len() <= MAX_QUERY_LENGTH {
                add(&|search| search.words = Some(address.to_owned()));
            }
            return Ok(searches);
        }
        check_length("search", text)?;
        // Chinese and Japanese keyboards also type `ｓａｌｅ` and `ｾｰﾙ`.
        let usual_forms: String = text.nfkc().take(MAX_QUERY_LENGTH).collect();
        let mut spellings = vec![text, &usual_forms];
        spellings.dedup();
        for text in spellings {
            add(&|search| search.code_prefix = Some(stored_code(text).into_owned()));
            add(&|search| search.tag = Some(text.to_owned()));
            add(&|search| search.words = Some(text.to_owned()));
        }
        Ok(searches)
    }
}

fn known_domain(domain: Option<&str>, policy: &Policy) -> Result<CompactString> {
    draft::domain(domain, policy).map_err(|error| LinkError::UnknownDomain(error.to_string()))
}

impl Links {
    pub(in crate::links) async fn cached(
        &self,
        policy: &Policy,
        domain: Option<&str>,
        code: &str,
    ) -> Result<Arc<CachedLink>> {
        let domain = known_domain(domain, policy)?;
        let cached = match self.find(&domain, &stored_code(code)).await? {
            None => self.find_ignoring_case(&domain, code).await?,
            found => found,
        };
        cached.ok_or(LinkError::NotFound)
    }

    pub async fn link(&self, policy: &Policy, domain: Option<&str>, code: &str) -> Result<Link> {
        // The cache keeps a scan of unknown codes off the database.
        let cached = self.cached(policy, domain, code).await?;
        let domain = known_domain(domain, policy)?;
        self.store
            .read()
            .await?
            .link(&domain, &cached.link.code)
            .await?
            .ok_or(LinkError::NotFound)
    }

    pub async fn show(self: &Arc<Self>, policy: &Policy, link: Link) -> Result<LinkView> {
        self.flush_counts().await;
        let visits = self
            .store
            .report()
            .await?
            .visits(&[link.reference()])
            .await?;
        let clicks = link.earlier_clicks + visits.get(&link.id).unwrap_or(&0);
        Ok(LinkView::new(link, clicks, policy))
    }

    /// One page of what any of the searches finds, with each link once.
    pub(super) async fn search_any(&self, searches: &[Search], limit: usize) -> Result<Vec<Link>> {
        let mut session = self.store.report().await?;
        let mut found = Vec::new();
        for search in searches {
            found.extend(session.search(search, limit).await?);
            found = search.merge(found, limit);
        }
        Ok(found)
    }

    async fn with_clicks(&self, links: Vec<Link>) -> Result<Vec<(Link, i64)>> {
        let references: Vec<_> = links.iter().map(Link::reference).collect();
        let visits = self.store.report().await?.visits(&references).await?;
        let with_clicks = |link: Link| {
            let clicks = link.earlier_clicks + visits.get(&link.id).unwrap_or(&0);
            (link, clicks)
        };
        Ok(links.into_iter().map(with_clicks).collect())
    }

    /// Links, each with its clicks.
    pub async fn search(&self, search: &Search, limit: usize) -> Result<Vec<(Link, i64)>> {
        let links = self.search_any(std::slice::from_ref(search), limit).await?;
        self.with_clicks(links).await
    }

    pub async fn list(self: &Arc<Self>, policy: &Policy, listing: Listing) -> Result<LinkPage> {
        let searches = listing.searches(policy)?;
        let size = page_size(listing.limit)?;
        self.flush_counts().await;
        let mut found = self.search_any(&searches, size + 1).await?;
        let has_more = found.len() > size;
        found.truncate(size);
        let last = found.last().filter(|_| has_more);
        let next_cursor = last.map(|link| link.id.to_string());
        let links = self.with_clicks(found).await?;
        Ok(LinkPage {
            links: links
                .into_iter()
                .map(|(link, clicks)| LinkView::new(link, clicks, policy))
                .collect(),
            next_cursor,
        })
    }
}
