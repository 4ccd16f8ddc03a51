//! A link that someone asks for, and the rules that it must keep.

use compact_str::CompactString;
use jiff::Timestamp;
use serde::Deserialize;
use serde_json::Value;

use crate::links::error::{LinkError, Result};
use crate::links::long_url::UrlChecker;
use crate::links::{CreateSource, Policy, codes, dates};
use crate::store::{Link, LinkOptions, LinkState, MAX_TAG_LENGTH, Variant};

const DEFAULT_STATUS: u16 = 302;
const MAX_TAGS: usize = 20;
const MAX_VARIANTS: usize = 20;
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
        // A code that is already in print has only the rule of `codes::foreign`.
        if !code.is_empty() && source != CreateSource::Import {
            codes::check_custom(&code)
                .map_err(|error| error.breaking("customCode", "code_form"))?;
        }
        let now = Timestamp::now();
        let expires_at = expiry(&self.expire_time.unwrap_or_default(), policy)?;
        if expires_at.is_some_and(|time| time <= now) && source != CreateSource::Import {
            return Err(LinkError::invalid("`expireTime` is in the past")
                .breaking("expireTime", "in_the_past"));
        }
        let max_visits = max_visits(self.max_visits)?;
        let redirect_status = status(self.redirect_status.unwrap_or(DEFAULT_STATUS))?;
        let variants = variants(self.variants.unwrap_or_default(), checker)?;
        let url = self
            .long_url
            .or_else(|| Some(variants.first()?.url.clone()))
            .ok_or_else(|| {
                LinkError::invalid("`longUrl` is missing").breaking("longUrl", "link_field_missing")
            })?;
        let domain = domain(self.domain.as_deref(), policy)?;
        let url = checker.check(&url)?;
        let external_id = external_id(&self.external_id.unwrap_or_default())?;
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
            external_id,
            options: LinkOptions {
                title: title(&self.title.unwrap_or_default())?,
                tags: tags(self.tags.unwrap_or_default())?,
                max_visits,
                redirect_status,
                forward_query: self.forward_query.unwrap_or(false),
                interstitial: self.interstitial.unwrap_or(false),
                variants,
                ..LinkOptions::default()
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
        .breaking("domain", "unknown_short_domain")
    })
}

/// `null` and empty text are no expiry.
pub fn expiry(value: &Value, policy: &Policy) -> Result<Option<Timestamp>> {
    let text = match value {
        Value::Null => return Ok(None),
        Value::String(text) if text.is_empty() => return Ok(None),
        Value::String(text) => text.clone(),
        other => other.to_string(),
    };
    let rule = "`expireTime` must be a time such as 2027-01-31T14:00:00Z, or seconds or milliseconds since 1970";
    dates::parse(&text, &policy.timezone, None)
        .map(Some)
        .map_err(|_| LinkError::invalid(rule).breaking("expireTime", "not_a_time"))
}

pub(super) fn bad_max_visits() -> LinkError {
    let message = format!(
        "`maxVisits` must be at least 1, at most {}, and whole",
        u32::MAX
    );
    LinkError::invalid(message)
        .breaking("maxVisits", "visit_limit")
        .with("max", u32::MAX)
}

pub fn max_visits(given: Option<u32>) -> Result<Option<u32>> {
    match given {
        Some(0) => Err(bad_max_visits()),
        _ => Ok(given),
    }
}

pub(super) fn bad_status() -> LinkError {
    LinkError::invalid("`redirectStatus` must be 301, 302, 303, 307 or 308")
        .breaking("redirectStatus", "redirect_status")
}

/// The default is stored as none.
pub fn status(given: u16) -> Result<Option<u16>> {
    match given {
        DEFAULT_STATUS => Ok(None),
        301 | 303 | 307 | 308 => Ok(Some(given)),
        _ => Err(bad_status()),
    }
}

/// `name` is what the message calls it.
fn line(field: &'static str, name: &str, text: &str, max_length: usize) -> Result<String> {
    if text.chars().count() > max_length || text.contains(char::is_control) {
        let message = format!("{name} must be one line of at most {max_length} characters");
        return Err(LinkError::invalid(message)
            .breaking(field, "one_short_line")
            .with("max", max_length));
    }
    Ok(text.trim().to_owned())
}

pub fn external_id(text: &str) -> Result<Option<String>> {
    let id = line("externalId", "`externalId`", text, MAX_EXTERNAL_ID_LENGTH)?;
    Ok(Some(id).filter(|id| !id.is_empty()))
}

pub fn title(text: &str) -> Result<String> {
    let text = text.replace("\r\n", " ").replace(['\n', '\r', '\t'], " ");
    line("title", "`title`", &text, MAX_TITLE_LENGTH)
}

pub fn tags(given: Vec<String>) -> Result<Vec<String>> {
    let mut tags = Vec::new();
    for tag in given {
        let tag = line("tags", "a tag", &tag, MAX_TAG_LENGTH)?;
        if tag.contains([',', '|']) || tags.len() == MAX_TAGS {
            let message =
                format!("a link takes at most {MAX_TAGS} tags, with no `,` or `|` in them");
            return Err(LinkError::invalid(message)
                .breaking("tags", "tags")
                .with("max", MAX_TAGS));
        } else if !tag.is_empty() && !tags.contains(&tag) {
            tags.push(tag);
        }
    }
    Ok(tags)
}

pub(super) fn bad_variants() -> LinkError {
    let message = format!(
        "`variants` takes at most {MAX_VARIANTS} of `name`, `longUrl` and a whole `weight` up to {}, \
         and one must have a weight",
        u32::MAX
    );
    LinkError::invalid(message)
        .breaking("variants", "variants")
        .with("max", MAX_VARIANTS)
        .with("maxWeight", u32::MAX)
}

/// Those with no name are called `a`, `b` and so on.
pub fn variants(mut variants: Vec<Variant>, checker: &UrlChecker) -> Result<Vec<Variant>> {
    if variants.len() > MAX_VARIANTS
        || (!variants.is_empty() && variants.iter().all(|variant| variant.weight == 0))
    {
        return Err(bad_variants());
    }
    let mut names = ahash::AHashSet::new();
    for (variant, letter) in variants.iter_mut().zip('a'..) {
        let url = checker.check(&variant.url);
        variant.url = url.map_err(|error| error.in_field("variants"))?;
        variant.name = if variant.name.trim().is_empty() {
            [letter].iter().collect()
        } else {
            line(
                "variants",
                "a variant's name",
                &variant.name,
                MAX_VARIANT_NAME_LENGTH,
            )?
            .into()
        };
        if !names.insert(variant.name.clone()) {
            return Err(
                LinkError::invalid(format!("two variants are named `{}`", variant.name))
                    .breaking("variants", "variant_name_twice")
                    .with("name", &variant.name),
            );
        }
    }
    Ok(variants)
}

/// Every URL that a link leads to.
pub fn urls_of(link: &Link) -> impl Iterator<Item = &String> {
    std::iter::once(&link.url).chain(link.options.variants.iter().map(|variant| &variant.url))
}
