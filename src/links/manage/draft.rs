//! A link that someone asks for, and the rules that it must keep.

use compact_str::CompactString;
use jiff::Timestamp;
use serde::Deserialize;
use serde_json::Value;

use crate::links::error::{LinkError, Result};
use crate::links::long_url::UrlChecker;
use crate::links::{CreateSource, Policy, codes, dates};
use crate::store::{Link, LinkOptions, LinkState, Variant};

const MAX_TAGS: usize = 20;
const MAX_VARIANTS: usize = 20;
const MAX_TAG_LENGTH: usize = 100;
const MAX_TITLE_LENGTH: usize = 500;
const MAX_EXTERNAL_ID_LENGTH: usize = 200;
const MAX_VARIANT_NAME_LENGTH: usize = 50;

#[derive(Default, Deserialize, utoipa::ToSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[schema(examples(json!({"longUrl": "https://example.com/", "customCode": "demo"})))]
pub struct NewLink {
    /// http or https, at most 2,048 bytes. Needed unless there are `variants`.
    pub long_url: Option<String>,
    /// 3 to 20 letters, digits, `_` or `-`.
    pub custom_code: Option<String>,
    /// A time, a date, or seconds or milliseconds since 1970.
    pub expire_time: Option<Value>,
    #[schema(minimum = 1, maximum = 4294967295_u32, format = Int64)]
    pub max_visits: Option<u32>,
    pub title: Option<String>,
    pub tags: Option<Vec<String>>,
    /// Your own id. Sending it again with the same URL returns the same link.
    pub external_id: Option<String>,
    pub redirect_status: Option<u16>,
    pub forward_query: Option<bool>,
    pub interstitial: Option<bool>,
    pub domain: Option<String>,
    pub variants: Option<Vec<Variant>>,
    /// Whether a link with no other option is shared among all creates of its URL.
    pub reuse: Option<bool>,
}

impl NewLink {
    /// The link to store. Its code is empty if one is to be made.
    pub fn check(
        self,
        checker: &UrlChecker,
        source: CreateSource,
        reuse_by_default: bool,
    ) -> Result<Link> {
        let policy = checker.policy;
        let code = self.custom_code.unwrap_or_default();
        if !code.is_empty() {
            codes::check_custom(&code, source == CreateSource::Import)?;
        }
        let now = Timestamp::now();
        let expires_at = expiry(&self.expire_time.unwrap_or_default(), policy)?;
        if expires_at.is_some_and(|time| time <= now) && source != CreateSource::Import {
            return Err(LinkError::invalid("`expireTime` is in the past"));
        } else if self.max_visits == Some(0) {
            return Err(LinkError::invalid("`maxVisits` must be at least 1"));
        } else if self
            .redirect_status
            .is_some_and(|status| ![301, 302, 303, 307, 308].contains(&status))
        {
            return Err(LinkError::invalid(
                "`redirectStatus` must be 301, 302, 303, 307 or 308",
            ));
        }
        let variants = variants(self.variants.unwrap_or_default(), checker)?;
        let url = self
            .long_url
            .or_else(|| Some(variants.first()?.url.clone()))
            .ok_or_else(|| LinkError::invalid("`longUrl` is missing"))?;
        let domain = domain(self.domain.as_deref(), policy)?;
        let url = checker.check(&url)?;
        let external_id = line(
            "`externalId`",
            &self.external_id.unwrap_or_default(),
            MAX_EXTERNAL_ID_LENGTH,
        )?;
        let is_held = source == CreateSource::Public && policy.review;
        let mut link = Link {
            code: code.into(),
            domain,
            url,
            state: if is_held {
                LinkState::Review
            } else {
                LinkState::Enabled
            },
            created_at: Timestamp::from_millisecond(now.as_millisecond()).unwrap_or(now),
            expires_at,
            external_id: Some(external_id).filter(|id| !id.is_empty()),
            options: LinkOptions {
                title: title(&self.title.unwrap_or_default())?,
                tags: tags(self.tags.unwrap_or_default())?,
                max_visits: self.max_visits,
                redirect_status: self.redirect_status.filter(|&status| status != 302),
                forward_query: self.forward_query.unwrap_or(false),
                interstitial: self.interstitial.unwrap_or(false),
                variants,
            },
            ..Link::default()
        };
        let is_plain = link.code.is_empty()
            && link.expires_at.is_none()
            && link.external_id.is_none()
            && link.options == LinkOptions::default();
        link.reuse_key =
            (is_plain && self.reuse.unwrap_or(reuse_by_default)).then(|| reuse_key(&link));
        Ok(link)
    }
}

/// The state is part of it, so that a link that is held for review is never handed to the admin port.
pub fn reuse_key(link: &Link) -> Vec<u8> {
    blake3::hash(format!("{} {} {}", link.state as i32, link.domain, link.url).as_bytes())
        .as_bytes()[..16]
        .to_vec()
}

pub fn domain(given: Option<&str>, policy: &Policy) -> Result<CompactString> {
    let given = given.unwrap_or_default();
    policy.domain(given).ok_or_else(|| {
        LinkError::invalid(format!(
            "the domain `{given:.100}` is not in `shortlinks.domains`"
        ))
    })
}

/// `null` and empty text are no expiry.
pub fn expiry(value: &Value, policy: &Policy) -> Result<Option<Timestamp>> {
    let text = value
        .as_str()
        .map_or_else(|| value.to_string(), str::to_owned);
    if value.is_null() || text.is_empty() {
        return Ok(None);
    }
    let rule = "`expireTime` must be a time such as 2027-01-31T14:00:00Z, or seconds or milliseconds since 1970";
    dates::parse(&text, &policy.timezone, None)
        .map(Some)
        .map_err(|_| LinkError::invalid(rule))
}

fn line(name: &str, text: &str, max_length: usize) -> Result<String> {
    if text.chars().count() > max_length || text.contains(char::is_control) {
        return Err(LinkError::invalid(format!(
            "{name} must be one line of at most {max_length} characters"
        )));
    }
    Ok(text.trim().to_owned())
}

pub fn title(text: &str) -> Result<String> {
    line(
        "`title`",
        &text.replace("\r\n", " ").replace(['\n', '\r', '\t'], " "),
        MAX_TITLE_LENGTH,
    )
}

pub fn tags(given: Vec<String>) -> Result<Vec<String>> {
    let mut tags = Vec::new();
    for tag in given {
        let tag = line("a tag", &tag, MAX_TAG_LENGTH)?;
        if tag.contains([',', '|']) || tags.len() == MAX_TAGS {
            return Err(LinkError::invalid(format!(
                "a link takes at most {MAX_TAGS} tags, with no `,` or `|` in them"
            )));
        } else if !tag.is_empty() && !tags.contains(&tag) {
            tags.push(tag);
        }
    }
    Ok(tags)
}

/// Those with no name are called `a`, `b` and so on.
pub fn variants(mut variants: Vec<Variant>, checker: &UrlChecker) -> Result<Vec<Variant>> {
    if variants.len() > MAX_VARIANTS
        || (!variants.is_empty() && variants.iter().all(|variant| variant.weight == 0))
    {
        return Err(LinkError::invalid(format!(
            "`variants` takes at most {MAX_VARIANTS}, and one must have a weight"
        )));
    }
    let mut names = ahash::AHashSet::new();
    for (variant, letter) in variants.iter_mut().zip('a'..) {
        variant.url = checker.check(&variant.url)?;
        variant.name = if variant.name.trim().is_empty() {
            [letter].iter().collect()
        } else {
            line("a variant's name", &variant.name, MAX_VARIANT_NAME_LENGTH)?.into()
        };
        if !names.insert(variant.name.clone()) {
            return Err(LinkError::invalid(format!(
                "two variants are named `{}`",
                variant.name
            )));
        }
    }
    Ok(variants)
}

/// Every URL that a link leads to.
pub fn urls_of(link: &Link) -> impl Iterator<Item = &String> {
    std::iter::once(&link.url).chain(link.options.variants.iter().map(|variant| &variant.url))
}
