//! Reading, searching, editing and deleting links.

use std::sync::Arc;

use serde::{Deserialize, Deserializer};
use serde_json::Value;

use super::target::{self, Targets};
use super::views::{LinkPage, LinkView};
use super::{Links, Policy, draft, scanner};
use crate::api_error::{ApiError, Result};
use crate::store::{Link, Search, State, Variant};

const MAX_PAGE_SIZE: usize = 1000;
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

#[derive(Deserialize, utoipa::ToSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Edit {
    long_url: Option<String>,
    enabled: Option<bool>,
    /// `null` removes the expiry.
    #[serde(default, deserialize_with = "even_null")]
    expire_time: Option<Value>,
    title: Option<String>,
    tags: Option<Vec<String>>,
    variants: Option<Vec<Variant>>,
}

fn even_null<'de, D: Deserializer<'de>>(
    deserializer: D,
) -> std::result::Result<Option<Value>, D::Error> {
    Value::deserialize(deserializer).map(Some)
}

pub fn page_size(asked: Option<usize>) -> Result<usize> {
    Some(asked.unwrap_or(50))
        .filter(|size| (1..=MAX_PAGE_SIZE).contains(size))
        .ok_or_else(|| ApiError::bad_request("`limit` must be from 1 to 1000"))
}

impl Links {
    pub async fn link(&self, policy: &Policy, domain: Option<&str>, code: &str) -> Result<Link> {
        let domain =
            draft::domain(domain, policy).map_err(|error| ApiError::not_found(error.message))?;
        // The cache keeps a scan of unknown codes off the database.
        self.find(&domain, code).await?.ok_or_else(super::no_link)?;
        self.store
            .read()
            .await?
            .link(&domain, code)
            .await?
            .ok_or_else(super::no_link)
    }

    pub async fn show(self: &Arc<Self>, policy: &Policy, link: Link) -> Result<LinkView> {
        self.catch_up().await;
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
    pub(super) async fn search(&self, search: &Search, limit: usize) -> Result<Vec<(Link, i64)>> {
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
            .map(|url| target::legal(&url))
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
            return Err(ApiError::bad_request("`q` must be at most 100 bytes"));
        }
        let size = page_size(listing.limit)?;
        self.catch_up().await;
        let mut found = self.search(&search, size + 1).await?;
        let has_more = found.drain(size.min(found.len())..).count() > 0;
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

    pub async fn edit(self: &Arc<Self>, policy: &Policy, link: Link, edit: Edit) -> Result<Link> {
        let targets = Targets::new(policy);
        let url = edit.long_url.map(|url| targets.check(&url)).transpose()?;
        let variants = edit
            .variants
            .map(|variants| draft::variants(variants, &targets))
            .transpose()?;
        if url.is_some() && variants.is_none() && !link.options.variants.is_empty() {
            return Err(ApiError::bad_request(
                "this link leads to its variants; send `variants` too, or `[]` to end the test",
            ));
        }
        let expiry = edit
            .expire_time
            .map(|time| draft::expiry(&time, policy))
            .transpose()?;
        let title = edit.title.as_deref().map(draft::title).transpose()?;
        let tags = edit.tags.map(draft::tags).transpose()?;
        let changes_target = url.is_some() || variants.is_some();
        let apply = move |link: &mut Link| {
            link.url = url.clone().unwrap_or(std::mem::take(&mut link.url));
            link.state = edit.enabled.map_or(link.state, |enabled| {
                if enabled {
                    State::Enabled
                } else {
                    State::Disabled
                }
            });
            link.expires_at = expiry.unwrap_or(link.expires_at);
            title
                .iter()
                .for_each(|title| link.options.title.clone_from(title));
            tags.iter()
                .for_each(|tags| link.options.tags.clone_from(tags));
            variants
                .iter()
                .for_each(|variants| link.options.variants.clone_from(variants));
        };
        if changes_target {
            let mut edited = link.clone();
            apply(&mut edited);
            scanner::scan(policy, std::iter::once(&edited))
                .await
                .of(&edited)?;
        }
        self.change(link, apply).await
    }

    pub async fn delete(self: &Arc<Self>, link: Link) -> Result<()> {
        self.catch_up().await;
        let leave_code = |link: &mut Link| {
            *link = Link {
                id: link.id,
                code: link.code.clone(),
                domain: link.domain.clone(),
                state: State::Deleted,
                ..Link::default()
            };
        };
        self.change(link, leave_code).await.map(drop)
    }

    /// Applies a change to the link as it is now, not as the caller read it.
    async fn change(
        self: &Arc<Self>,
        link: Link,
        apply: impl Fn(&mut Link) + Send + 'static,
    ) -> Result<Link> {
        self.database.check_writable().await?;
        let links = self.clone();
        let names = [link.name()];
        let change = async move {
            let mut session = links.store.write().await?;
            let begun = session.log_change(&names, None).await?;
            let new = loop {
                let old = session
                    .link(&link.domain, &link.code)
                    .await?
                    .ok_or_else(super::no_link)?;
                // Whoever edits a link has made it their own.
                let mut new = Link {
                    reuse_key: None,
                    ..old.clone()
                };
                apply(&mut new);
                if session.update_link(&old, &new).await? {
                    break new;
                }
            };
            let number = session.log_change(&names, Some(begun)).await?;
            session.commit().await?;
            links.changed(&names, number);
            Ok(new)
        };
        self.database.to_the_end(change).await
    }
}
