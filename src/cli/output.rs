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
    let mut lines: Vec<Vec<String>> = Vec::new();
    lines.push(
        columns
            .iter()
            .map(|(heading, _)| heading.to_string())
            .collect(),
    );
    for row in rows.as_array().into_iter().flatten() {
        lines.push(columns.iter().map(|(_, field)| cell(row, field)).collect());
    }
    let mut widths = vec![0; columns.len()];
    for line in &lines {
        for (width, cell) in widths.iter_mut().zip(line) {
            *width = cell.chars().count().max(*width);
        }
    }
    for line in &lines {
        let mut padded = String::new();
        for (cell, width) in line.iter().zip(&widths) {
            padded += &format!("{cell:width$}  ");
        }
        say(padded.trim_end())?;
    }
    Ok(())
}
