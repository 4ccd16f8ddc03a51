//! What the API says of links and their counts.

use std::collections::BTreeMap;

use jiff::Timestamp;
use jiff::civil::Date;
use serde::Serialize;
use utoipa::ToSchema;

use super::Policy;
use super::error::{LinkError, Result};
use super::long_url::host_of;
use super::visits::comparison::Comparison;
use super::visits::tally::Tally;
use super::visits::visitor::Device;
use crate::store::{Click, Link, LinkOptions, LinkState};

const DEFAULT_PAGE_SIZE: usize = 50;
const MAX_PAGE_SIZE: usize = 1000;

pub fn page_size(asked: Option<usize>) -> Result<usize> {
    let size = asked.unwrap_or(DEFAULT_PAGE_SIZE);
    if !(1..=MAX_PAGE_SIZE).contains(&size) {
        return Err(LinkError::invalid("`limit` must be from 1 to 1000"));
    }
    Ok(size)
}

#[derive(Clone, Copy, PartialEq, serde::Deserialize, utoipa::ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum Format {
    Json,
    Csv,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Shortened {
    short_url: String,
    short_code: String,
    long_url: String,
    /// Only for a link that is held for review.
    #[serde(skip_serializing_if = "Option::is_none")]
    state: Option<LinkState>,
}

/// What visitors meet now.
#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
enum LinkStatus {
    Active,
    Disabled,
    Review,
    Expired,
    UsedUp,
    /// Its target's domain is in `shortlinks.blocked-domains`.
    Blocked,
    /// So is that of some variants.
    PartlyBlocked,
}

impl LinkStatus {
    fn of(link: &Link, policy: &Policy) -> Self {
        let options = &link.options;
        let in_use = options.variants.iter().filter(|variant| variant.weight > 0);
        let mut targets: Vec<_> = in_use.map(|variant| &variant.url).collect();
        if targets.is_empty() {
            targets.push(&link.url);
        }
        let blocked = targets
            .iter()
            .filter(|url| !policy.blocked.is_empty() && policy.blocked.covers(&host_of(url)))
            .count();
        match link.state {
            LinkState::Review => Self::Review,
            LinkState::Disabled | LinkState::Deleted => Self::Disabled,
            _ if link.expires_at.is_some_and(|time| time <= Timestamp::now()) => Self::Expired,
            _ if options
                .max_visits
                .is_some_and(|max| link.visits_used >= max) =>
            {
                Self::UsedUp
            }
            _ if blocked == targets.len() => Self::Blocked,
            _ if blocked > 0 => Self::PartlyBlocked,
            LinkState::Enabled => Self::Active,
        }
    }
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct LinkView {
    short_code: String,
    short_url: String,
    long_url: String,
    domain: Option<String>,
    enabled: bool,
    state: LinkState,
    status: LinkStatus,
    /// Changes with every edit. Send it with yours, to learn of one that came between.
    version: String,
    created_at: Timestamp,
    expire_time: Option<Timestamp>,
    external_id: Option<String>,
    /// Of all days, imported ones included.
    clicks: i64,
    /// Only with `maxVisits`.
    #[serde(skip_serializing_if = "Option::is_none")]
    visits_used: Option<u32>,
    #[serde(flatten)]
    options: LinkOptions,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct LinkPage {
    pub links: Vec<LinkView>,
    pub next_cursor: Option<String>,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct ClickPage {
    pub clicks: Vec<Click>,
    pub next_cursor: Option<String>,
}

#[derive(Clone, Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Figures {
    /// Visits.
    pv: u64,
    /// Distinct visitors.
    uv: u64,
    ip_count: u64,
    bots: u64,
    conversions: u64,
    /// Set when whole months stand in the place of their days.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    by_month: bool,
}

#[derive(Serialize, ToSchema)]
pub struct Breakdown {
    #[serde(flatten)]
    figures: Figures,
    devices: BTreeMap<String, u64>,
    referrers: BTreeMap<String, u64>,
    variants: BTreeMap<String, VariantFigures>,
    /// Only for a link with variants.
    #[serde(skip_serializing_if = "Option::is_none")]
    comparison: Option<Comparison>,
}

#[derive(Serialize, ToSchema)]
struct VariantFigures {
    pv: u64,
    uv: u64,
    conversions: u64,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct LinkStats {
    pub short_code: String,
    pub date: Date,
    /// Where days begin.
    pub timezone: String,
    #[serde(flatten)]
    pub day: Breakdown,
    pub total: Total,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Total {
    #[serde(flatten)]
    pub counted: Breakdown,
    pub imported_clicks: i64,
    pub clicks: i64,
}

#[derive(Serialize, ToSchema)]
pub struct Day {
    pub date: Date,
    #[serde(flatten)]
    pub figures: Figures,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct CampaignStats {
    pub from: Option<Date>,
    pub to: Option<Date>,
    /// Where days begin.
    pub timezone: String,
    pub links: i64,
    pub links_clicked: usize,
    #[serde(flatten)]
    pub counted: Breakdown,
    pub trend: Vec<Day>,
    /// The ten most visited.
    pub top_links: Vec<TopLink>,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct TopLink {
    short_code: String,
    short_url: String,
    long_url: String,
    domain: Option<String>,
    title: String,
    #[serde(flatten)]
    figures: Figures,
}

impl TopLink {
    pub(super) fn new(link: Link, tally: &Tally, policy: &Policy) -> Self {
        let view = LinkView::new(link, 0, policy);
        Self {
            short_code: view.short_code,
            short_url: view.short_url,
            long_url: view.long_url,
            domain: view.domain,
            title: view.options.title,
            figures: Figures::new(tally, false),
        }
    }
}

impl Shortened {
    pub(super) fn new(link: Link, policy: &Policy) -> Self {
        let short_url = policy.short_url(&link);
        let state = Some(link.state).filter(|state| *state == LinkState::Review);
        Self {
            short_url,
            short_code: link.shown_code().into(),
            long_url: link.url,
            state,
        }
    }
}

impl LinkView {
    pub(super) fn new(mut link: Link, clicks: i64, policy: &Policy) -> Self {
        link.options.shared |= link.reuse_key.is_some();
        Self {
            status: LinkStatus::of(&link, policy),
            version: link.revision(),
            short_url: policy.short_url(&link),
            short_code: link.shown_code().into(),
            long_url: link.url,
            domain: Some(link.domain.into()).filter(|domain: &String| !domain.is_empty()),
            enabled: link.state == LinkState::Enabled,
            state: link.state,
            created_at: link.created_at,
            expire_time: link.expires_at,
            external_id: link.external_id,
            clicks,
            visits_used: link.options.max_visits.map(|_| link.visits_used),
            options: LinkOptions {
                full_code: None,
                import: None,
                ..link.options
            },
        }
    }
}

impl Figures {
    pub(super) fn new(tally: &Tally, by_month: bool) -> Self {
        let uv = tally.visitors.count();
        let ip_count = tally.addresses.count();
        Self {
            pv: tally.pv(),
            uv,
            ip_count,
            bots: tally.bots,
            conversions: tally.conversions,
            by_month,
        }
    }
}

impl Breakdown {
    pub(super) fn new(tally: &Tally, by_month: bool) -> Self {
        let referred: u64 = tally.referrers.iter().map(|(_, visits)| visits).sum();
        let unnamed = [
            ("(other)", tally.other_referrers),
            (
                "(direct)",
                tally.pv().saturating_sub(referred + tally.other_referrers),
            ),
        ];
        let referrers = tally
            .referrers
            .iter()
            .map(|(host, visits)| (host.as_str(), *visits))
            .chain(unnamed);
        let variants = tally.variants.iter().map(|own| {
            (
                own.name.to_string(),
                VariantFigures {
                    pv: own.pv,
                    uv: own.visitors.count(),
                    conversions: own.conversions,
                },
            )
        });
        Self {
            figures: Figures::new(tally, by_month),
            devices: Device::NAMES
                .map(str::to_owned)
                .into_iter()
                .zip(tally.devices)
                .collect(),
            referrers: referrers
                .filter(|(_, visits)| *visits > 0)
                .map(|(host, visits)| (host.to_owned(), visits))
                .collect(),
            variants: variants.collect(),
            comparison: None,
        }
    }

    /// For one link, whose variants are compared.
    pub(super) fn of_link(options: &LinkOptions, mut tally: Tally, by_month: bool) -> Self {
        let comparison = Comparison::new(options, &tally);
        for variant in &mut tally.variants {
            variant.name = options.variant_label(&variant.name);
        }
        Self {
            comparison,
            ..Self::new(&tally, by_month)
        }
    }
}
