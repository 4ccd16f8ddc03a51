//! Editing and deleting links.

use std::sync::Arc;

use serde::{Deserialize, Deserializer};
use serde_json::Value;

use crate::links::target::Targets;

use super::draft;
use super::scanner;
use crate::api_error::{ApiError, Result};
use crate::links::{Links, Policy};
use crate::store::{Link, State, Variant};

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

impl Links {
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
                    .ok_or_else(crate::links::no_link)?;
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
