//! Editing and deleting links.

use std::sync::Arc;

use serde::{Deserialize, Deserializer};
use serde_json::Value;

use crate::links::long_url::UrlChecker;

use super::draft;
use super::scanner;
use crate::links::error::{LinkError, Result};
use crate::links::{Links, Policy};
use crate::store::{Link, LinkState, Phase, Variant};

#[derive(Deserialize, utoipa::ToSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[schema(as = Edit)]
pub struct LinkEdit {
    long_url: Option<String>,
    enabled: Option<bool>,
    /// `null` removes the expiry.
    #[serde(default, deserialize_with = "even_null")]
    expire_time: Option<Value>,
    title: Option<String>,
    tags: Option<Vec<String>>,
    variants: Option<Vec<Variant>>,
}

fn even_null<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Value>, D::Error> {
    Value::deserialize(deserializer).map(Some)
}

impl Links {
    pub async fn edit(
        self: &Arc<Self>,
        policy: &Policy,
        link: Link,
        edit: LinkEdit,
    ) -> Result<Link> {
        let checker = UrlChecker::new(policy);
        let url = edit.long_url.map(|url| checker.check(&url)).transpose()?;
        let variants = edit
            .variants
            .map(|variants| draft::variants(variants, &checker))
            .transpose()?;
        if url.is_some() && variants.is_none() && !link.options.variants.is_empty() {
            return Err(LinkError::invalid(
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
            if let Some(url) = &url {
                link.url.clone_from(url);
            }
            match edit.enabled {
                Some(true) => link.state = LinkState::Enabled,
                Some(false) => link.state = LinkState::Disabled,
                None => {}
            }
            if let Some(expiry) = expiry {
                link.expires_at = expiry;
            }
            if let Some(title) = &title {
                link.options.title.clone_from(title);
            }
            if let Some(tags) = &tags {
                link.options.tags.clone_from(tags);
            }
            if let Some(variants) = &variants {
                link.options.variants.clone_from(variants);
            }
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
        self.flush_counts().await;
        // The row stays, so that the code is not given to another link by accident.
        let keep_only_code = |link: &mut Link| {
            *link = Link {
                id: link.id,
                code: link.code.clone(),
                domain: link.domain.clone(),
                state: LinkState::Deleted,
                ..Link::default()
            };
        };
        self.change(link, keep_only_code).await?;
        Ok(())
    }

    /// Applies a change to the link as it is now, not as the caller read it.
    /// The two entries in the change log are how other gateways learn of it: see [`crate::links::cache`].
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
            let begun = session.log_change(&names, Phase::Begins).await?;
            let new = loop {
                let old = session
                    .link(&link.domain, &link.code)
                    .await?
                    .ok_or(LinkError::NotFound)?;
                // An edited link is no longer handed to others who shorten the same URL.
                let mut new = Link {
                    reuse_key: None,
                    ..old.clone()
                };
                apply(&mut new);
                // It fails if another edit came between, and then this one is applied on top of that.
                if session.update_link(&old, &new).await? {
                    break new;
                }
            };
            let number = session.log_change(&names, Phase::Settles(begun)).await?;
            // Only SQLite has a transaction to commit. On a server each statement above already stands, so if the last
            // one fails, the caller gets an error for an edit that is stored, and the followers evict the copies.
            session.commit().await?;
            links.invalidate(&names, number);
            Ok(new)
        };
        self.database.run_to_completion(change).await
    }
}
