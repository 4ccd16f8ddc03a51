//! Editing and deleting one link.

use std::sync::Arc;

use jiff::Timestamp;
use serde::{Deserialize, Deserializer};
use serde_json::Value;

use super::{body, draft, scanner};
use crate::links::error::{LinkError, Result};
use crate::links::long_url::UrlChecker;
use crate::links::{Links, Policy};
use crate::store::{Holders, Link, LinkState, Phase, Session, Variant};

/// What is left out stays as it is.
#[derive(Deserialize, utoipa::ToSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[schema(as = Edit)]
pub struct LinkEdit {
    /// The link's `version` as you read it. If it has changed since, the answer is 409 and nothing is stored.
    version: Option<String>,
    long_url: Option<String>,
    enabled: Option<bool>,
    /// `null` removes the expiry.
    #[serde(default, deserialize_with = "even_null")]
    expire_time: Option<Value>,
    title: Option<String>,
    tags: Option<Vec<String>>,
    variants: Option<Vec<Variant>>,
    /// `null` removes the limit.
    #[serde(default, deserialize_with = "even_null")]
    #[schema(value_type = Option<i64>, minimum = 1, maximum = 4294967295_u32)]
    max_visits: Option<Option<u32>>,
    redirect_status: Option<u16>,
    forward_query: Option<bool>,
    interstitial: Option<bool>,
    /// Empty text removes it.
    external_id: Option<String>,
}

/// Tells a field that is `null` from one that is left out.
pub(super) fn even_null<'de, D: Deserializer<'de>, T: Deserialize<'de>>(
    deserializer: D,
) -> Result<Option<T>, D::Error> {
    T::deserialize(deserializer).map(Some)
}

/// An edit whose values have passed their checks.
struct CheckedEdit {
    version: Option<String>,
    url: Option<String>,
    state: Option<LinkState>,
    expires_at: Option<Option<Timestamp>>,
    title: Option<String>,
    tags: Option<Vec<String>>,
    variants: Option<Vec<Variant>>,
    max_visits: Option<Option<u32>>,
    redirect_status: Option<Option<u16>>,
    forward_query: Option<bool>,
    interstitial: Option<bool>,
    external_id: Option<Option<String>>,
}

impl LinkEdit {
    fn check(self, checker: &UrlChecker) -> Result<CheckedEdit> {
        let state = |is_enabled| {
            if is_enabled {
                LinkState::Enabled
            } else {
                LinkState::Disabled
            }
        };
        let expiry = |time: Value| draft::expiry(&time, checker.policy);
        let variants = |variants| draft::variants(variants, checker);
        let external_id = self.external_id.as_deref();
        Ok(CheckedEdit {
            version: self.version,
            url: self.long_url.map(|url| checker.check(&url)).transpose()?,
            state: self.enabled.map(state),
            expires_at: self.expire_time.map(expiry).transpose()?,
            title: self.title.as_deref().map(draft::title).transpose()?,
            tags: self.tags.map(draft::tags).transpose()?,
            variants: self.variants.map(variants).transpose()?,
            max_visits: self.max_visits.map(draft::max_visits).transpose()?,
            redirect_status: self.redirect_status.map(draft::status).transpose()?,
            forward_query: self.forward_query,
            interstitial: self.interstitial,
            external_id: external_id.map(draft::external_id).transpose()?,
        })
    }
}

fn set<T: Clone>(field: &mut T, given: Option<&T>) {
    if let Some(value) = given {
        field.clone_from(value);
    }
}

impl CheckedEdit {
    fn apply(&self, link: &mut Link) -> Result<()> {
        if self
            .version
            .as_ref()
            .is_some_and(|read| *read != link.revision())
        {
            return Err(LinkError::EditedMeanwhile);
        }
        let is_retargeted = self.url.as_ref().is_some_and(|url| *url != link.url);
        if is_retargeted && self.variants.is_none() && !link.options.variants.is_empty() {
            let message =
                "this link leads to its variants; send `variants` too, or `[]` to end the test";
            return Err(LinkError::invalid(message).breaking("longUrl", "has_variants"));
        }
        if let Some(variants) = &self.variants {
            replace_variants(link, variants);
        }
        set(&mut link.url, self.url.as_ref());
        set(&mut link.state, self.state.as_ref());
        set(&mut link.expires_at, self.expires_at.as_ref());
        set(&mut link.external_id, self.external_id.as_ref());
        let options = &mut link.options;
        set(&mut options.title, self.title.as_ref());
        set(&mut options.tags, self.tags.as_ref());
        set(&mut options.max_visits, self.max_visits.as_ref());
        set(&mut options.redirect_status, self.redirect_status.as_ref());
        set(&mut options.forward_query, self.forward_query.as_ref());
        set(&mut options.interstitial, self.interstitial.as_ref());
        Ok(())
    }
}

/// A variant keeps its counts only if it keeps its name and its URL.
fn replace_variants(link: &mut Link, variants: &[Variant]) {
    let options = &mut link.options;
    let earlier = std::mem::take(&mut options.restarted_variants);
    for variant in variants {
        let is_same = |old: &Variant| old.name == variant.name && old.url == variant.url;
        let restart = if options.variants.iter().any(is_same) {
            earlier.get(variant.name.as_str()).copied()
        } else {
            Some(link.version + 1)
        };
        if let Some(edit) = restart {
            let name = variant.name.to_string();
            options.restarted_variants.insert(name, edit);
        }
    }
    options.variants = variants.to_vec();
}

/// The start of every edit. An edited link is no longer handed to others who shorten the same URL.
pub(super) fn editable(stored: &Link) -> Link {
    let mut link = stored.clone();
    link.options.shared |= link.reuse_key.take().is_some();
    link
}

/// Applies a change to the link as it is now, not as the caller read it.
async fn apply_to_stored(
    session: &mut Session,
    link: &Link,
    apply: impl Fn(&mut Link) -> Result<()>,
) -> Result<Link> {
    loop {
        let stored = session.link(&link.domain, &link.code).await?;
        let old = stored.ok_or(LinkError::NotFound)?;
        let mut new = editable(&old);
        apply(&mut new)?;
        new.version = old.version + 1;
        let needs_claim = new.external_id.is_some() && new.external_id != old.external_id;
        if needs_claim {
            let holders = Holders::read(session, &[&new], &[]).await?;
            if !holders.by_claim.is_empty() {
                return Err(LinkError::ExternalIdTaken);
            }
            for claim in &holders.stale {
                session.remove_claim(claim).await?;
            }
        }
        // It fails if another edit came between, and then this one is applied on top of that.
        if !session.update_link(&old, &new).await? {
            continue;
        }
        // As in a create, the claim follows its link, and another link may get there first.
        if needs_claim && !session.insert_claims(&[&new]).await? {
            session.update_link(&new, &old).await?;
            return Err(LinkError::ExternalIdTaken);
        }
        return Ok(new);
    }
}

impl Links {
    pub async fn edit(self: &Arc<Self>, policy: &Policy, link: Link, json: &[u8]) -> Result<Link> {
        // A target that the link has already is not judged again, or a blocked link could not even be disabled.
        let known: Vec<_> = draft::urls_of(&link).cloned().collect();
        let checker = UrlChecker::new(policy).accepting(known.clone());
        let edit = body::parse::<LinkEdit>(json)?.check(&checker)?;
        let mut edited = link.clone();
        edit.apply(&mut edited)?;
        let new_urls = draft::urls_of(&edited).filter(|url| !known.contains(url));
        let new_urls = new_urls.cloned().collect();
        scanner::scan_urls(policy, new_urls).await.of(&edited)?;
        self.change(link, move |link| edit.apply(link)).await
    }

    pub async fn delete(self: &Arc<Self>, link: Link) -> Result<()> {
        self.flush_counts().await;
        let delete = |link: &mut Link| {
            *link = link.deleted();
            Ok(())
        };
        self.change(link, delete).await?;
        Ok(())
    }

    /// The two entries in the change log are how other gateways learn of it: see [`crate::links::cache`].
    async fn change(
        self: &Arc<Self>,
        link: Link,
        apply: impl Fn(&mut Link) -> Result<()> + Send + 'static,
    ) -> Result<Link> {
        self.database.check_writable().await?;
        let links = self.clone();
        let names = [link.name()];
        let change = async move {
            let mut session = links.store.write().await?;
            let begun = session.log_change(&names, Phase::Begins).await?;
            let outcome = apply_to_stored(&mut session, &link, apply).await;
            if matches!(outcome, Err(LinkError::Database(_))) {
                return outcome;
            }
            let number = session.log_change(&names, Phase::Settles(begun)).await?;
            // Only SQLite has a transaction to commit. On a server each statement above already stands, so if the last
            // one fails, the caller gets an error for an edit that is stored, and the followers evict the copies.
            session.commit().await?;
            links.invalidate(&names, number);
            outcome
        };
        self.database.run_to_completion(change).await
    }
}
