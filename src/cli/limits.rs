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
    let now = ZonedDateTime::now();
    let local = || match text.parse::<civil::DateTime>() {
        Ok(moment) => moment.to_zoned_datetime(now.time_zone().clone()),
        Err(_) => now.with().time(text.parse()?).build().and_then(|today| {
            if today > now {
                today.yesterday()
            } else {
                Ok(today)
            }
        }),
    };
    text.parse()
        .or_else(|_| local().map(|moment| moment.timestamp()))
}

impl Command {
    pub async fn run(self, admin: &Admin, options: &Options) -> anyhow::Result<()> {
        match self {
            Self::Show {
                route: Some(route),
                key: Some(key),
                at,
            } => {
                let found = admin
                    .json(
                        admin
                            .request(Method::GET, &["api", "limits", &route, &key])
                            .query(&[("at", at)]),
                    )
                    .await?;
                let columns = [
                    ("LIMITER", "limiter"),
                    ("KEY", "key"),
                    ("LIMIT", "limit"),
                    ("LEFT", "remaining"),
                    ("MORE IN (s)", "resetSeconds"),
                ];
                options.print(&found, || {
                    table(
                        &found["buckets"],
                        &[
                            &columns[..],
                            &[("STORE", "store"), ("BANNED (s)", "bannedSeconds")],
                        ]
                        .concat(),
                    )?;
                    say("")?;
                    table(
                        &found["refusals"],
                        &[
                            ("MINUTE", "minute"),
                            ("LIMITER", "limiter"),
                            ("LIMIT", "limit"),
                            ("REFUSED", "count"),
                        ],
                    )
                })
            }
            Self::Show { at, .. } => {
                let found = admin
                    .json(
                        admin
                            .request(Method::GET, &["api", "limits"])
                            .query(&[("at", at)]),
                    )
                    .await?;
                let columns = [
                    ("KEY", "key"),
                    ("LIMITER", "limiter"),
                    ("LIMIT", "limit"),
                    ("REFUSED", "count"),
                    ("LAST", "lastMinute"),
                ];
                options.print(&found, || table(&found["mostRefused"], &columns))
            }
            Self::Reset { route, key } => {
                let done = admin
                    .json(admin.request(Method::DELETE, &["api", "limits", &route, &key]))
                    .await?;
                options.print(&done, || {
                    say(if done["everyNode"] == true {
                        "reset"
                    } else {
                        "reset on this node; the others follow when Redis is back"
                    })
                })
            }
        }
    }
}
