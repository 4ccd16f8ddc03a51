//! `tidegate tail`

use std::io::{ErrorKind, Write};
use std::time::Duration;

use http::Method;
use jiff::Timestamp;
use jiff::tz::TimeZone;
use serde::Deserialize;

use super::Options;
use super::client::Admin;
use crate::api_error::ApiError;
use crate::route::count;
use crate::telemetry::Line;

const POLL_INTERVAL: Duration = Duration::from_millis(100);
const POLL_TIMEOUT: Duration = Duration::from_secs(5);
const RETRY_INTERVAL: Duration = Duration::from_secs(1);

pub const EXAMPLES: &str = "Examples:
  tidegate tail --route orders --status 5xx
  tidegate tail --client 203.0.113.7 --json
  tidegate tail --failed --no-follow";

#[derive(clap::Args, serde::Serialize)]
pub struct Arguments {
    /// Only this route's requests
    #[arg(long, value_name = "ID")]
    route: Option<String>,
    /// Only these statuses, such as 502 or 429,5xx
    #[arg(long, value_name = "LIST")]
    status: Option<String>,
    /// Only this address, network or principal
    #[arg(long)]
    client: Option<String>,
    /// Only requests that were sent to this instance
    #[arg(long, value_name = "HOST:PORT")]
    upstream: Option<String>,
    /// Only paths that start so
    #[arg(long, value_name = "PREFIX")]
    path: Option<String>,
    /// Only requests in which something broke, starting with the latest that the gateway has kept
    #[arg(long)]
    failed: bool,
    /// Print the latest failures and end
    #[arg(long, requires = "failed")]
    #[serde(skip)]
    no_follow: bool,
}

#[derive(Deserialize)]
struct Page {
    watch: String,
    requests: Vec<Line<'static>>,
    dropped: usize,
}

impl Arguments {
    pub async fn run(self, admin: &Admin, options: &Options) -> anyhow::Result<()> {
        if self.no_follow {
            let latest = self.latest_failures(admin).await?;
            if latest.is_empty() {
                eprintln!("no failure that this gateway has kept matches");
            }
            return print(&latest, options).map(drop);
        }
        // The watch begins first, so that no failure falls between the two.
        let watch = self.poll(admin, None).await?.watch;
        let mut latest = Vec::new();
        if self.failed {
            latest = self.latest_failures(admin).await?;
            print(&latest, options)?;
        }
        eprintln!("watching this gateway's requests; Ctrl-C ends it");
        self.follow(admin, options, watch, latest).await
    }

    /// Oldest first.
    async fn latest_failures(&self, admin: &Admin) -> anyhow::Result<Vec<Line<'static>>> {
        let request = admin.request(Method::GET, &["api", "failures"]).query(self);
        let mut lines: Vec<Line> = admin.send(request).await?.json().await?;
        lines.reverse();
        Ok(lines)
    }

    async fn poll(&self, admin: &Admin, watch: Option<&str>) -> anyhow::Result<Page> {
        let request = admin.request(Method::GET, &["api", "tail"]).query(self);
        let request = request.query(&[("watch", watch)]).timeout(POLL_TIMEOUT);
        Ok(admin.send(request).await?.json().await?)
    }

    /// It outlasts a restart of the gateway. The first page may repeat some of `printed`.
    async fn follow(
        &self,
        admin: &Admin,
        options: &Options,
        mut watch: String,
        mut printed: Vec<Line<'static>>,
    ) -> anyhow::Result<()> {
        let mut is_cut_off = false;
        loop {
            let mut page = match self.poll(admin, Some(&watch)).await {
                Ok(page) => page,
                Err(refusal) if refusal.is::<ApiError>() => return Err(refusal),
                Err(_) => {
                    if !std::mem::replace(&mut is_cut_off, true) {
                        eprintln!("the gateway does not answer; trying again");
                    }
                    tokio::time::sleep(RETRY_INTERVAL).await;
                    continue;
                }
            };
            if std::mem::take(&mut is_cut_off) || page.watch != watch {
                eprintln!("watching again; requests in between may be missing");
            }
            watch = page.watch;
            for old in printed.drain(..) {
                page.requests
                    .retain(|line| (&line.request_id, &line.time) != (&old.request_id, &old.time));
            }
            if !print(&page.requests, options)? {
                return Ok(());
            }
            if page.dropped > 0 {
                let dropped = count(page.dropped, "request");
                eprintln!("{dropped} dropped, since they came too fast; narrow the filter");
            }
            tokio::time::sleep(POLL_INTERVAL).await;
        }
    }
}

/// Returns whether anyone still reads.
fn print(lines: &[Line], options: &Options) -> anyhow::Result<bool> {
    let mut text = String::new();
    for line in lines {
        if options.json {
            text += &serde_json::to_string(line)?;
        } else {
            // Paths and names come from outside, and must not steer the terminal.
            text += &in_words(line).replace(char::is_control, " ");
        }
        text.push('\n');
    }
    match std::io::stdout().write_all(text.as_bytes()) {
        Ok(()) => Ok(true),
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(false),
        Err(error) => Err(error.into()),
    }
}

fn in_words(line: &Line) -> String {
    let time = line.time.parse::<Timestamp>().unwrap_or_default();
    let time = time.to_zoned_datetime(TimeZone::system());
    let mut text = format!(
        "{} {} {} {} {:.1}ms client={}",
        time.strftime("%H:%M:%S%.3f"),
        line.status,
        line.method,
        line.path,
        line.duration_ms,
        line.client
    );
    let limiter = line.refused.as_ref().map(|refusal| &refusal.limiter);
    let upstream_status = line.upstream_status.map(|status| status.to_string().into());
    let grpc_status = line.grpc_status.map(|code| code.to_string().into());
    for (name, value) in [
        ("grpcStatus", grpc_status.as_ref()),
        ("principal", line.principal.as_ref()),
        ("route", line.route.as_ref()),
        ("upstream", line.upstream.as_ref()),
        ("upstreamStatus", upstream_status.as_ref()),
        ("reason", line.reason.as_ref()),
        ("cause", line.cause.as_ref()),
        ("fallback", line.fallback.as_ref()),
        ("limiter", limiter),
    ] {
        if let Some(value) = value {
            text += &format!(" {name}={value}");
        }
    }
    for attempt in &line.earlier_attempts {
        let result = match (&attempt.cause, attempt.status) {
            (Some(cause), _) => cause.to_string(),
            (None, Some(status)) => status.to_string(),
            (None, None) => "given up".to_owned(),
        };
        text += &format!(" after={}({result})", attempt.upstream);
    }
    format!("{text} id={}", line.request_id)
}
