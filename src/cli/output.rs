//! Printing for people.

use std::io::{ErrorKind, Write};

use serde_json::Value;

/// A reader that has had enough, such as `head`, is no error.
pub fn say(line: impl std::fmt::Display) -> anyhow::Result<()> {
    match writeln!(std::io::stdout(), "{line}") {
        Err(error) if error.kind() != ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(()),
    }
}

pub fn text(value: &Value) -> String {
    match value {
        Value::Null => "-".to_owned(),
        Value::String(text) => text.clone(),
        Value::Array(items) => items.iter().map(text).collect::<Vec<_>>().join(", "),
        other => other.to_string(),
    }
}

/// Prints the named fields of each row, under their headings.
pub fn table(rows: &Value, columns: &[(&str, &str)]) -> anyhow::Result<()> {
    // Keys and titles come from outside, and must not steer the terminal.
    let cell = |row: &Value, field: &str| text(&row[field]).replace(char::is_control, " ");
    let rows = rows
        .as_array()
        .into_iter()
        .flatten()
        .map(|row| columns.iter().map(|(_, field)| cell(row, field)).collect());
    let lines: Vec<Vec<String>> = std::iter::once(
        columns
            .iter()
            .map(|(heading, _)| heading.to_string())
            .collect(),
    )
    .chain(rows)
    .collect();
    let widths: Vec<_> = (0..columns.len())
        .map(|column| {
            lines
                .iter()
                .map(|line| line[column].chars().count())
                .max()
                .unwrap_or(0)
        })
        .collect();
    lines.iter().try_for_each(|line| {
        say(line
            .iter()
            .zip(&widths)
            .map(|(cell, width)| format!("{cell:width$}  "))
            .collect::<String>()
            .trim_end())
    })
}
