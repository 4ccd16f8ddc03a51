//! Reading one link, and searching them all.

use std::sync::Arc;

use serde::Deserialize;

use super::draft;
use crate::links::error::{LinkError, Result};
use crate::links::views::{LinkPage, LinkView, page_size};
use crate::links::{Links, Policy, long_url};
use crate::store::{Link, Search};

/// On a server each word is a join, and MySQL takes 61.
const MAX_QUERY_LENGTH: usize = 100;

#[derive(Deserialize, utoipa::IntoParams)]
#[serde(deny_unknown_fields)]
pub struct Listing {
    /// The start of the code.
    code: Option<String>,
    url: Option<String>,
    tag: Option<String>,
    /// Whole words of the URL or the title.
    q: Option<String>,
    cursor: Option<i64>,
    #[param(minimum = 1, maximum = 1000)]
    limit: Option<usize>,
}

impl Links {
    pub async fn link(&self, policy: &Policy, domain: Option<&str>, code: &str) -> Result<Link> {
        let domain = draft::domain(domain, policy)
            .map_err(|error| LinkError::UnknownDomain(error.to_string()))?;
        // The cache keeps a scan of unknown codes off the database.
        self.find(&domain, code).await?.ok_or(LinkError::NotFound)?;
        self.store
            .read()
            .await?
            .link(&domain, code)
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

    /// Links, each with its clicks.
    pub async fn search(&self, search: &Search, limit: usize) -> Result<Vec<(Link, i64)>> {
        let mut session = self.store.report().await?;
        let links = session.search(search, limit).await?;
        let visits = session
            .visits(&links.iter().map(Link::reference).collect::<Vec<_>>())
            .await?;
        let with_clicks = |link: Link| {
            let clicks = link.earlier_clicks + visits.get(&link.id).unwrap_or(&0);
            (link, clicks)
        };
        Ok(links.into_iter().map(with_clicks).collect())
    }

    pub async fn list(self: &Arc<Self>, policy: &Policy, listing: Listing) -> Result<LinkPage> {
        let given = |text: Option<String>| text.filter(|text| !text.is_empty());
        let url = given(listing.url)
            .map(|url| long_url::legal(&url))
            .transpose()?
            .map(|(legal, _)| legal);
        let search = Search {
            code_prefix: given(listing.code),
            url,
            tag: given(listing.tag),
            words: given(listing.q),
            after: listing.cursor,
            oldest_first: false,
        };
        if search
            .words
            .as_ref()
            .is_some_and(|words| words.len() > MAX_QUERY_LENGTH)
        {
            return Err(LinkError::invalid("`q` must be at most 100 bytes"));
        }
        let size = page_size(listing.limit)?;
        self.flush_counts().await;
        let mut found = self.search(&search, size + 1).await?;
        let has_more = found.len() > size;
        found.truncate(size);
        let next_cursor = found
            .last()
            .filter(|_| has_more)
            .map(|(link, _)| link.id.to_string());
        Ok(LinkPage {
            links: found
                .into_iter()
                .map(|(link, clicks)| LinkView::new(link, clicks, policy))
                .collect(),
            next_cursor,
        })
    }
}
