//! `tidegate limits`

use http::Method;
use jiff::{Timestamp, ZonedDateTime, civil};

use super::Options;
use super::client::Admin;
use super::output::{say, table};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Show a client's buckets and refusals on a route, or with no arguments the most refused keys
    Show {
        #[arg(requires = "key")]
        route: Option<String>,
        /// An address, the value of the header, query or cookie, or a key as it is shown
        key: Option<String>,
        /// Show the refusals around this time, such as 14:02 or 2027-01-31T14:02:00Z, not those of the last hour
        #[arg(long, value_name = "TIME", value_parser = parse_time)]
        at: Option<Timestamp>,
    },
    /// Refill a client's buckets on a route, on every node
    Reset { route: String, key: String },
}

/// A time with no zone is local, and one with no date is the latest such time.
fn parse_time(text: &str) -> Result<Timestamp, jiff::Error> {
    if let Ok(timestamp) = text.parse() {
        return Ok(timestamp);
    }
    let now = ZonedDateTime::now();
    if let Ok(moment) = text.parse::<civil::DateTime>() {
        return Ok(moment
            .to_zoned_datetime(now.time_zone().clone())?
            .timestamp());
    }
    let today = now.with().time(text.parse()?).build()?;
    let latest = if today > now {
        today.yesterday()?
    } else {
        today
    };
    Ok(latest.timestamp())
}

const BUCKET_COLUMNS: &[(&str, &str)] = &[
    ("LIMITER", "limiter"),
    ("KEY", "key"),
    ("LIMIT", "limit"),
    ("LEFT", "remaining"),
    ("MORE IN (s)", "resetSeconds"),
    ("STORE", "store"),
    ("BANNED (s)", "bannedSeconds"),
];
const REFUSAL_COLUMNS: &[(&str, &str)] = &[
    ("MINUTE", "minute"),
    ("LIMITER", "limiter"),
    ("LIMIT", "limit"),
    ("REFUSED", "count"),
];
const MOST_REFUSED_COLUMNS: &[(&str, &str)] = &[
    ("KEY", "key"),
    ("LIMITER", "limiter"),
    ("LIMIT", "limit"),
    ("REFUSED", "count"),
    ("LAST", "lastMinute"),
];

impl Command {
    pub async fn run(self, admin: &Admin, options: &Options) -> anyhow::Result<()> {
        match self {
            Self::Show {
                route: Some(route),
                key: Some(key),
                at,
            } => {
                let request = admin.request(Method::GET, &["api", "limits", &route, &key]);
                let found = admin.json(request.query(&[("at", at)])).await?;
                options.print(&found, || {
                    table(&found["buckets"], BUCKET_COLUMNS)?;
                    say("")?;
                    table(&found["refusals"], REFUSAL_COLUMNS)
                })
            }
            Self::Show { at, .. } => {
                let request = admin.request(Method::GET, &["api", "limits"]);
                let found = admin.json(request.query(&[("at", at)])).await?;
                options.print(&found, || {
                    table(&found["mostRefused"], MOST_REFUSED_COLUMNS)
                })
            }
            Self::Reset { route, key } => {
                let request = admin.request(Method::DELETE, &["api", "limits", &route, &key]);
                let done = admin.json(request).await?;
                let message = if done["everyNode"] == true {
                    "reset"
                } else {
                    "reset on this node; the others follow when Redis is back"
                };
                options.print(&done, || say(message))
            }
        }
    }
}
