//! `tidegate limits`

use anyhow::bail;
use http::Method;
use jiff::{Timestamp, ZonedDateTime, civil};
use serde_json::{Value, json};

use super::Options;
use super::client::Admin;
use super::limits_report::{self as report, items, say_plainly};
use super::output::{say, table, text};

pub const EXAMPLES: &str = "A CLIENT is an address, an API key, a name, the id of a refused request, or any value that a
limiter counts. With `-` it is read from standard input, which keeps a key out of the shell's history.

Examples:
  tidegate limits show
  tidegate limits show 203.0.113.7 --at 14:02
  tidegate limits reset ann --limiter orders:Quota
  tidegate limits ban - --for 1h --reason leaked < key.txt";

#[derive(clap::Subcommand)]
pub enum Command {
    /// Show why a client is refused, or with no arguments the most refused keys
    #[command(override_usage = "tidegate limits show [OPTIONS] [[ROUTE] CLIENT]")]
    Show {
        /// The client, with a route before it if only that route's limiters are meant
        #[arg(value_name = "CLIENT", num_args = 0..=2)]
        words: Vec<String>,
        /// Show the refusals around this time, such as 14:02 or 2027-01-31T14:02:00Z, not those of the last hour
        #[arg(long, value_name = "TIME", value_parser = parse_time)]
        at: Option<Timestamp>,
        /// With no client: how many keys to list
        #[arg(long, value_name = "N", default_value_t = 100)]
        top: u16,
    },
    /// Refill a client's buckets on every node, and say whether it is still refused
    #[command(override_usage = "tidegate limits reset [OPTIONS] [ROUTE] CLIENT")]
    Reset {
        /// The client, with a route before it if only that route's limiters are meant
        #[arg(value_name = "CLIENT", num_args = 1..=2, required = true)]
        words: Vec<String>,
        /// Only this limiter, by its id, name or kind; may be repeated [default: its own limits, but not its quotas]
        #[arg(long = "limiter", value_name = "LIMITER")]
        limiters: Vec<String>,
    },
    /// Ban a client on every node
    Ban {
        client: String,
        /// How long, such as 10m or 24h
        #[arg(long = "for", value_name = "DURATION")]
        duration: String,
        /// Only in the limiters with this name
        #[arg(long, value_name = "NAME")]
        limiter: Option<String>,
        #[arg(long, default_value = "")]
        reason: String,
    },
    /// Lift the bans of a key, as `show` lists it
    Lift {
        key: String,
        /// Only its ban in this limiter
        #[arg(long, value_name = "NAME")]
        limiter: Option<String>,
    },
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

const MOST_REFUSED_COLUMNS: &[(&str, &str)] = &[
    ("KEY", "key"),
    ("LIMITER", "limiter"),
    ("LIMIT", "limit"),
    ("REFUSED", "count"),
    ("FIRST", "firstMinute"),
    ("LAST", "lastMinute"),
];

fn read_client(word: &str) -> anyhow::Result<String> {
    let mut line = word.to_owned();
    if word == "-" {
        line.clear();
        std::io::stdin().read_line(&mut line)?;
    }
    Ok(line)
}

/// The body of a call about `[ROUTE] CLIENT`.
fn about(words: &[String]) -> anyhow::Result<Value> {
    let mut words = words.iter().rev();
    let client = read_client(words.next().map_or("", String::as_str))?;
    Ok(json!({"client": client, "route": words.next()}))
}

impl Command {
    pub async fn run(self, admin: &Admin, options: &Options) -> anyhow::Result<()> {
        let post =
            |path: &[&str], body: Value| admin.json(admin.request(Method::POST, path).json(&body));
        match self {
            Self::Show { words, at, top } if words.is_empty() => {
                let request = admin.request(Method::GET, &["api", "limits"]);
                let request = request.query(&[("at", at)]).query(&[("limit", top)]);
                let found = admin.json(request).await?;
                options.print(&found, || print_most_refused(&found))
            }
            Self::Show { words, at, .. } => {
                let mut body = about(&words)?;
                body["at"] = json!(at);
                let found = post(&["api", "clients", "lookup"], body).await?;
                if found["matchedBy"] == "nobody" {
                    options.print(&found, || report::print_missing(&found))?;
                    if !items(&found["missing"]).is_empty() {
                        bail!("that matches nobody whom this gateway knows by itself");
                    }
                    bail!(
                        "that matches nobody: it is no address, API key, name or id of a refused request, and no limiter has counted it"
                    );
                }
                options.print(&found, || report::print(&found))
            }
            Self::Reset { words, limiters } => {
                let mut body = about(&words)?;
                body["limiters"] = json!(limiters);
                let done = post(&["api", "clients", "reset"], body).await?;
                options.print(&done, || print_reset(&done))
            }
            Self::Ban {
                client,
                duration,
                limiter,
                reason,
            } => {
                let key = read_client(&client)?;
                let body =
                    json!({"key": key, "duration": duration, "limiter": limiter, "reason": reason});
                let done = post(&["api", "bans"], body).await?;
                options.print(&done, || print_ban(&done))
            }
            Self::Lift { key, limiter } => {
                // What was typed may be an API key, which must stay out of the URL.
                let found = post(&["api", "clients", "lookup"], about(&[key])?).await?;
                let Some(key) = found["keys"][0].as_str() else {
                    bail!("that matches nobody who is banned");
                };
                let request = admin.request(Method::DELETE, &["api", "bans", key]);
                let done = admin.json(request.query(&[("limiter", limiter)])).await?;
                options.print(&done, || print_lift(&done))
            }
        }
    }
}

fn print_most_refused(found: &Value) -> anyhow::Result<()> {
    table(&found["mostRefused"], MOST_REFUSED_COLUMNS)?;
    let listed = items(&found["mostRefused"]).len() as u64;
    if let Some(total) = found["total"].as_u64().filter(|&total| total > listed) {
        say(format!("{listed} of {total}; --top lists more"))?;
    }
    if found["trimmed"] == true {
        say("Only the 200 most refused keys of each minute are kept, and some minutes had more.")?;
    }
    report::print_missing(found)
}

fn print_reach(done: &Value) -> anyhow::Result<()> {
    if done["everyNode"] == false {
        say("Done on this node; the others follow when Redis is back.")?;
    }
    Ok(())
}

fn print_reset(done: &Value) -> anyhow::Result<()> {
    for bucket in items(&done["refilled"]) {
        say_plainly(&format!(
            "Refilled {} for {}.",
            text(&bucket["id"]),
            text(&bucket["key"])
        ))?;
    }
    if items(&done["refilled"]).is_empty() {
        say("Nothing was refilled.")?;
    } else {
        print_reach(done)?;
    }
    report::print_verdict(done)?;
    let can_refill =
        |limit: &&Value| limit["state"] == "refusing" && limit["kind"] != "Concurrency";
    for limit in items(&done["limits"]).iter().filter(can_refill) {
        let id = text(&limit["id"]);
        let reach = if limit["shared"] == true {
            "for all callers"
        } else {
            "too"
        };
        say_plainly(&format!("To refill {id} {reach}, add: --limiter '{id}'"))?;
    }
    if !items(&done["bans"]).is_empty() {
        say("A reset lifts no ban; `tidegate limits lift KEY` does.")?;
    }
    Ok(())
}

fn print_ban(done: &Value) -> anyhow::Result<()> {
    let (key, until) = (text(&done["key"]), report::time(&done["until"]));
    if done["keptLonger"] == true {
        say_plainly(&format!(
            "{key} was banned for longer already, until {until}."
        ))?;
    } else {
        say_plainly(&format!("{key} is banned until {until}."))?;
    }
    if done["matchedBy"] == "nobody" {
        say("No such client has been seen. The ban holds if one comes, so check what you typed.")?;
    }
    print_reach(done)
}

fn print_lift(done: &Value) -> anyhow::Result<()> {
    say(format!("Bans lifted: {}.", done["lifted"]))?;
    print_reach(done)?;
    if !items(&done["remaining"]).is_empty() {
        say("The client is still banned:")?;
    }
    report::print_bans(&done["remaining"])
}
