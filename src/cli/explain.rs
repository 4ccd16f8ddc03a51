//! `tidegate explain`

use super::Options;
use super::output::say;
use crate::config::Files;
use crate::gateway::{Explanation, Question};

pub async fn run(question: Question, options: &Options, files: Files) -> anyhow::Result<()> {
    let (explanation, warnings) = question
        .answer(question.request()?, options.source(), files)
        .await?;
    for warning in &warnings {
        eprintln!("{warning}");
    }
    options.print(&explanation, || {
        say(lines(&explanation).join("\n").trim_start())
    })
}

fn lines(explanation: &Explanation) -> Vec<String> {
    let Explanation {
        passed_over,
        more_passed_over,
        route,
        shares,
        notes,
        calls,
        status: _,
        assumed_status: status,
        reason,
        headers,
        body,
    } = explanation;
    let indented = |line: &String| format!("  {line}");
    let mut lines = Vec::new();
    if !passed_over.is_empty() {
        lines.push("Passed over:".to_owned());
    }
    for (id, predicate) in passed_over {
        lines.push(format!("  {id}: {predicate} does not match"));
    }
    if *more_passed_over > 0 {
        lines.push(format!("  and {more_passed_over} more"));
    }
    if let Some(route) = route {
        lines.push(format!("Route: {} -> {}", route.id, route.uri));
        for (name, value) in &route.variables {
            lines.push(format!("  {{{name}}} = {value}"));
        }
        for (number, filter) in (1..).zip(&route.filters) {
            lines.push(format!("  {number}. {filter}"));
        }
    } else if *reason == Some("no_route") {
        lines.push("No route matches.".to_owned());
    }
    if !shares.is_empty() {
        lines.push("A draw picks the route of each request:".to_owned());
    }
    for each in shares {
        let percent = each.share * 100.0;
        lines.push(format!("  {}: {percent:.1}% of {}", each.route, each.group));
    }
    lines.extend_from_slice(notes);
    for call in calls {
        lines.push(format!("\nSent: {} {}", call.method, call.url));
        lines.extend(call.headers.iter().map(indented));
    }
    let premise = if calls.is_empty() {
        ""
    } else {
        ", if each call gets an empty 200"
    };
    let status = http::StatusCode::from_u16(*status).unwrap_or_default();
    let reason = reason.map(|reason| format!(" ({reason})"));
    lines.push(format!(
        "\nAnswer{premise}: {status}{}",
        reason.unwrap_or_default()
    ));
    lines.extend(headers.iter().map(indented));
    if let Some(body) = body {
        lines.push(format!("\n  {body}"));
    }
    lines
}
