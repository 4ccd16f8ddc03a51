//! A client's limits, bans and refusals, for people.

use serde_json::{Value, json};

use super::output::{say, table, text};

const LIMIT_COLUMNS: &[(&str, &str)] = &[
    ("LIMITER", "id"),
    ("KEY", "key"),
    ("PLAN", "plan"),
    ("LIMIT", "limit"),
    ("USED", "used"),
    ("LEFT", "remaining"),
    ("STATE", "state"),
    ("SINCE", "since"),
    ("UNTIL", "until"),
    ("STORE", "store"),
    ("ROUTES", "routes"),
];
const BAN_COLUMNS: &[(&str, &str)] = &[
    ("BANNED", "key"),
    ("LIMITER", "limiter"),
    ("SINCE", "since"),
    ("UNTIL", "until"),
    ("REASON", "reason"),
];
const REFUSAL_COLUMNS: &[(&str, &str)] = &[
    ("MINUTE", "minute"),
    ("KEY", "key"),
    ("LIMITER", "limiter"),
    ("LIMIT", "limit"),
    ("REFUSED", "count"),
];
const REQUEST_COLUMNS: &[(&str, &str)] = &[
    ("LAST REFUSED", "time"),
    ("REQUEST", "id"),
    ("ADDRESS", "address"),
    ("PRINCIPAL", "principal"),
    ("ROUTE", "route"),
    ("REASON", "reason"),
];

pub fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

/// A line with text from outside, which must not steer the terminal.
pub fn say_plainly(line: &str) -> anyhow::Result<()> {
    say(line.replace(char::is_control, " "))
}

/// To the second.
pub fn time(value: &Value) -> String {
    let text = text(value);
    match text.split_once('.') {
        Some((whole, _)) => format!("{whole}Z"),
        None => text,
    }
}

pub fn print(report: &Value) -> anyhow::Result<()> {
    say_plainly(&format!("Client: {}", text(&report["keys"])))?;
    print_verdict(report)?;
    print_rows(&report["limits"], LIMIT_COLUMNS)?;
    if let Some(more @ 1..) = report["moreLimits"].as_u64() {
        say(format!("and {more} more limits; name a route to see them"))?;
    }
    for unread in items(&report["unreadLimiters"]) {
        let (id, key) = (text(&unread["id"]), text(&unread["countsBy"]));
        say_plainly(&format!(
            "Not read: {id} counts by {key}, which is not known of this client."
        ))?;
    }
    print_bans(&report["bans"])?;
    print_rows(&report["refusals"], REFUSAL_COLUMNS)?;
    print_rows(&report["requests"], REQUEST_COLUMNS)
}

pub fn print_bans(bans: &Value) -> anyhow::Result<()> {
    print_rows(bans, BAN_COLUMNS)
}

/// What refuses the client now.
pub fn print_verdict(report: &Value) -> anyhow::Result<()> {
    let span = |row: &Value| {
        let part =
            |word: &str| (!row[word].is_null()).then(|| format!(" {word} {}", time(&row[word])));
        part("since")
            .into_iter()
            .chain(part("until"))
            .collect::<String>()
    };
    if let Some(problem) = report["keyProblem"].as_str() {
        say(format!("Refused before any limit: {problem}."))?;
    }
    for ban in items(&report["bans"]) {
        let key = text(&ban["key"]);
        let place = match ban["limiter"].as_str() {
            Some(name) => format!(" in the limiter {name}"),
            None => String::new(),
        };
        say_plainly(&format!("Refused by a ban on {key}{place}{}.", span(ban)))?;
    }
    for limit in items(&report["limits"])
        .iter()
        .filter(|limit| limit["state"] == "refusing")
    {
        let (id, key) = (text(&limit["id"]), text(&limit["key"]));
        let refusal = if key == "route" {
            format!("{id} refuses all callers of its routes")
        } else if limit["shared"] == true {
            format!("{id} refuses all callers of {key}")
        } else {
            format!("Refused as {key} by {id}")
        };
        say_plainly(&format!("{refusal}{}.", span(limit)))?;
    }
    if report["refused"] == false && report["keyProblem"].is_null() {
        let is_known = |limit: &Value| limit["state"] != "unknown";
        let is_whole = items(&report["limits"]).iter().all(is_known)
            && items(&report["missing"]).is_empty()
            && items(&report["unreadLimiters"]).is_empty();
        say(if is_whole {
            "No limit or ban refuses it now."
        } else {
            "No limit or ban that could be read refuses it now."
        })?;
    }
    print_missing(report)
}

pub fn print_missing(answer: &Value) -> anyhow::Result<()> {
    for missing in items(&answer["missing"]) {
        say(if missing == "redis" {
            "Redis is down, so this is only what this gateway knows by itself."
        } else {
            "The database is down, so consumers are as this gateway last read them."
        })?;
    }
    Ok(())
}

fn print_rows(rows: &Value, columns: &[(&str, &str)]) -> anyhow::Result<()> {
    let mut rows = items(rows).to_vec();
    if rows.is_empty() {
        return Ok(());
    }
    for row in &mut rows {
        for field in ["since", "until", "time"] {
            row[field] = time(&row[field]).into();
        }
        if row["planKnown"] == false {
            row["plan"] = "not known".into();
        }
    }
    say("")?;
    table(&json!(rows), columns)
}
