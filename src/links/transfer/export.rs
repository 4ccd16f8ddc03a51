//! CSV that is safe to open in a spreadsheet: all links, or a campaign's counts.

use std::sync::Arc;

use futures_util::Stream;

use crate::links::error::{LinkError, Result};
use crate::links::visits::stats::{self, Campaign};
use crate::links::visits::tally::Tally;
use crate::links::{Links, Policy};
use crate::sheet::{BYTE_ORDER_MARK, write_row};
use crate::store::{Link, Search};

const LINKS_PER_PAGE: usize = 2000;
const LINK_COLUMNS: &str = "shortCode,domain,shortUrl,longUrl,title,tags,createdAt,expireTime,state,maxVisits,visitsUsed,\
                            externalId,redirectStatus,forwardQuery,interstitial,variants,reusable,clicks,ignoreCase";
const CAMPAIGN_COLUMNS: &str =
    "shortCode,shortUrl,longUrl,externalId,title,pv,uv,ipCount,bots,conversions";

fn or_blank(value: Option<impl ToString>) -> String {
    value.map(|value| value.to_string()).unwrap_or_default()
}

fn link_row(link: Link, clicks: i64, policy: &Policy) -> Vec<String> {
    let short_url = policy.short_url(&link);
    let code = link.shown_code().into_owned();
    let options = link.options;
    let flag = |is_set: bool| or_blank(is_set.then_some(true));
    vec![
        code,
        link.domain.into(),
        short_url,
        link.url,
        options.title,
        options.tags.join("|"),
        link.created_at.to_string(),
        or_blank(link.expires_at),
        format!("{:?}", link.state).to_lowercase(),
        or_blank(options.max_visits),
        or_blank(options.max_visits.map(|_| link.visits_used)),
        link.external_id.unwrap_or_default(),
        or_blank(options.redirect_status),
        flag(options.forward_query),
        flag(options.interstitial),
        or_blank((!options.variants.is_empty()).then(|| serde_json::json!(options.variants))),
        flag(link.reuse_key.is_some()),
        clicks.to_string(),
        flag(options.ignore_case),
    ]
}

fn campaign_row(link: Link, tally: &Tally, policy: &Policy) -> Vec<String> {
    vec![
        link.shown_code().into(),
        policy.short_url(&link),
        link.url,
        or_blank(link.external_id),
        link.options.title,
        tally.pv().to_string(),
        tally.visitors.count().to_string(),
        tally.addresses.count().to_string(),
        tally.bots.to_string(),
        tally.conversions.to_string(),
    ]
}

impl Links {
    /// Every link, or with a campaign its links and their counts, a page at a time.
    pub fn csv(
        self: Arc<Self>,
        policy: Arc<Policy>,
        campaign: Option<Campaign>,
    ) -> impl Stream<Item = Result<Vec<u8>>> {
        let start = Search {
            tag: campaign.as_ref().and_then(|campaign| campaign.tag.clone()),
            oldest_first: true,
            ..Search::default()
        };
        futures_util::stream::try_unfold(Some(start), move |search| {
            let links = self.clone();
            let policy = policy.clone();
            let campaign = campaign.clone();
            async move {
                let Some(search) = search else {
                    return Ok(None);
                };
                let (bytes, last) = links.csv_page(&policy, campaign.as_ref(), &search).await?;
                let next = last.map(|id| Search {
                    after: Some(id),
                    ..search
                });
                Ok::<_, LinkError>(Some((bytes, next)))
            }
        })
    }

    async fn csv_page(
        self: &Arc<Self>,
        policy: &Policy,
        campaign: Option<&Campaign>,
        search: &Search,
    ) -> Result<(Vec<u8>, Option<i64>)> {
        let (columns, size) = if campaign.is_some() {
            (CAMPAIGN_COLUMNS, stats::LINKS_AT_ONCE)
        } else {
            (LINK_COLUMNS, LINKS_PER_PAGE)
        };
        let mut bytes = Vec::new();
        if search.after.is_none() {
            self.flush_counts().await;
            bytes = format!("{BYTE_ORDER_MARK}{columns}\n").into_bytes();
        }
        let page = self.search(search, size).await?;
        let links: Vec<_> = page.iter().map(|(link, _)| link.reference()).collect();
        let mut sums = ahash::AHashMap::<i64, stats::Sum>::new();
        if let Some(campaign) = campaign {
            let add = |row: crate::store::DayRow| {
                sums.entry(row.link.id)
                    .or_default()
                    .add_without_variants(&row)
            };
            self.store
                .report()
                .await?
                .for_each_day(&links, campaign.days(), add)
                .await?;
        }
        let mut out = csv::Writer::from_writer(&mut bytes);
        for (link, clicks) in page {
            let row = match campaign {
                None => link_row(link, clicks, policy),
                Some(_) => {
                    let sum = sums.remove(&link.id).unwrap_or_default();
                    campaign_row(link, &sum.tally, policy)
                }
            };
            write_row(&mut out, row.iter().map(String::as_str))?;
        }
        drop(out);
        Ok((bytes, links.last().map(|link| link.id)))
    }
}
