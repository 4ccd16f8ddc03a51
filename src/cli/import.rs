//! `tidegate links import`, `imports` and `undo-import`

use std::path::PathBuf;
use std::time::Duration;

use anyhow::ensure;
use clap::Args;
use http::Method;
use indicatif::ProgressBar;
use reqwest::{RequestBuilder, Response};
use serde::Serialize;
use serde_json::{Value, json};

use super::Options;
use super::client::Admin;
use super::files::{self, Destination, save};
use super::output::{say, table, text};

const COUNTS: [&str; 3] = ["imported", "existing", "failed"];
const PROGRESS_INTERVAL: Duration = Duration::from_millis(500);

#[derive(Args, Serialize)]
#[serde(rename_all = "kebab-case")]
pub struct Import {
    #[serde(skip)]
    file: PathBuf,
    /// Write the rows here again, each with its short URL or its error
    #[arg(short, long, value_name = "FILE")]
    #[serde(skip)]
    output: Option<PathBuf>,
    /// Show what each column would be used for and what would become of the first rows, and change nothing
    #[arg(long, conflicts_with_all = ["output", "dry_run"])]
    #[serde(skip)]
    preview: bool,
    /// Report what would happen, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// What a column is for, by its name or number, such as 'Landing page=longUrl' or Code=ignore
    #[arg(long = "column", value_name = "COLUMN=USE")]
    #[serde(skip)]
    columns: Vec<String>,
    /// Of a CSV file that is not Unicode, such as gbk or windows-1252
    #[arg(long)]
    encoding: Option<String>,
    /// Of a workbook [default: the first that is not empty]
    #[arg(long, value_name = "NAME")]
    worksheet: Option<String>,
    /// The file's codes work in any letter case
    #[arg(long)]
    ignore_case: bool,
    /// Give rows with the same URL and no options the same link
    #[arg(long)]
    reuse: bool,
    /// How to read 01/02/2027
    #[arg(long, value_parser = ["dmy", "mdy"])]
    date_order: Option<String>,
    /// Add this tag to every link
    #[arg(long)]
    tag: Option<String>,
    /// The short domain for rows that name none
    #[arg(long)]
    domain: Option<String>,
}

#[derive(Args, Serialize)]
#[serde(rename_all = "kebab-case")]
pub struct Undo {
    /// As `tidegate links imports` shows it
    #[serde(skip)]
    id: u64,
    /// Also delete the links that have been visited or edited since
    #[arg(long)]
    all: bool,
    /// Only count
    #[arg(long)]
    dry_run: bool,
}

impl Import {
    pub async fn run(self, admin: &Admin, options: &Options) -> anyhow::Result<()> {
        if self.preview {
            let request = admin.request(Method::POST, &["api", "imports", "preview"]);
            let preview = self.upload(admin, request).await?.json().await?;
            return options.print(&preview, || show_preview(&preview));
        }
        // Found out now, before links are made whose short URLs could not be written down.
        let output = self
            .output
            .as_deref()
            .map(|file| Destination::new(Some(file)));
        let output = output.transpose()?;
        let request = admin
            .request(Method::POST, &["api", "links", "import"])
            .query(&[("format", output.as_ref().map(|_| "csv"))]);
        let response = self.upload(admin, request).await?;
        let report = match output {
            Some(output) => save_rows(admin, response, output).await?,
            None => response.json().await?,
        };
        options.print(&report, || self.show(&report))?;
        ensure!(report["failed"] == 0, "some rows could not be imported");
        Ok(())
    }

    async fn upload(&self, admin: &Admin, request: RequestBuilder) -> anyhow::Result<Response> {
        let (body, bar) = files::upload(&self.file).await?;
        let name = self.file.file_name().unwrap_or_default().to_string_lossy();
        let request = request
            .query(self)
            .query(&[("columns", &*self.columns.join(",")), ("name", &*name)])
            .body(body);
        let response = tokio::select! {
            response = admin.send(request) => response,
            never = follow(admin, &name, &bar) => never,
        };
        bar.finish_and_clear();
        response
    }

    fn show(&self, report: &Value) -> anyhow::Result<()> {
        let verb = if self.dry_run {
            "would be imported"
        } else {
            "imported"
        };
        let [imported, existing, failed] = COUNTS.map(|name| &report[name]);
        say(format!(
            "{imported} {verb}, {existing} already there, {failed} failed"
        ))?;
        report["errors"]
            .as_array()
            .into_iter()
            .flatten()
            .for_each(show_error);
        if let Some(count) = report["unrouted"].as_u64().filter(|&count| count > 0) {
            eprintln!(
                "{count} codes have slashes, and work once the route has `{{*code}}` in its Path"
            );
        }
        if let Some(id) = report["id"].as_u64().filter(|_| *imported != 0) {
            eprintln!("To undo it: tidegate links undo-import {id}");
        }
        Ok(())
    }
}

/// Once the file has been sent, the bar shows how much of it the gateway has done.
async fn follow<Never>(admin: &Admin, name: &str, bar: &ProgressBar) -> Never {
    if bar.is_hidden() {
        return std::future::pending().await;
    }
    let latest = async || {
        let imports = admin
            .json(admin.request(Method::GET, &["api", "imports"]))
            .await
            .ok()?;
        imports
            .as_array()?
            .iter()
            .find(|import| import["name"] == name)
            .cloned()
    };
    loop {
        tokio::time::sleep(PROGRESS_INTERVAL).await;
        if let Some(import) = latest()
            .await
            .filter(|import| import["state"] == "unfinished")
            && let Some((share, length)) = import["progress"].as_f64().zip(bar.length())
        {
            bar.set_position((share * length as f64) as u64);
        }
    }
}

/// Returns the report. That of a dry run is not stored, so only its counts are known.
async fn save_rows(
    admin: &Admin,
    response: Response,
    output: Destination,
) -> anyhow::Result<Value> {
    let number = |name: &str| {
        let value = response.headers().get(format!("x-{name}"))?;
        value.to_str().ok()?.parse::<u64>().ok()
    };
    let counts = COUNTS
        .into_iter()
        .map(|name| (name, number(name)))
        .collect();
    let id = number("import-id");
    save(response, output).await?;
    let Some(id) = id else {
        return Ok(counts);
    };
    let request = admin.request(Method::GET, &["api", "imports", &id.to_string()]);
    Ok(admin.json(request).await.unwrap_or(counts))
}

fn one_line(value: &Value) -> String {
    text(value).replace(char::is_control, " ")
}

fn show_error(row: &Value) {
    eprintln!("row {}: {}", row["row"], one_line(&row["error"]));
}

fn show_preview(preview: &Value) -> anyhow::Result<()> {
    let list = |name: &str| preview[name].as_array().into_iter().flatten();
    let column = |(position, column): (usize, &Value)| {
        let cells = list("rows")
            .take(3)
            .filter_map(|row| row["cells"].get(position));
        let cells: Vec<_> = cells
            .map(|cell| format!("{:.40}", one_line(cell)))
            .collect();
        json!({
            "number": position + 1,
            "name": one_line(&column["name"]),
            "use": column["field"].as_str().unwrap_or("ignore"),
            "cells": cells.join(" | "),
        })
    };
    let columns = list("columns").enumerate().map(column).collect();
    let headings = [
        ("#", "number"),
        ("COLUMN", "name"),
        ("USE", "use"),
        ("FIRST ROWS", "cells"),
    ];
    table(&columns, &headings)?;
    let errors = list("rows").map(|row| &row["error"]);
    errors
        .filter(|error| error.is_object())
        .for_each(show_error);
    if let Some(problem) = preview["problem"].as_str() {
        eprintln!("{problem}");
    }
    Ok(())
}

pub async fn list(admin: &Admin, options: &Options) -> anyhow::Result<()> {
    let imports = admin
        .json(admin.request(Method::GET, &["api", "imports"]))
        .await?;
    let columns = [
        ("ID", "id"),
        ("STARTED", "startedAt"),
        ("NAME", "name"),
        ("TAG", "tag"),
        ("STATE", "state"),
        ("IMPORTED", "imported"),
        ("EXISTING", "existing"),
        ("FAILED", "failed"),
    ];
    options.print(&imports, || table(&imports, &columns))
}

impl Undo {
    pub async fn run(self, admin: &Admin, options: &Options) -> anyhow::Result<()> {
        let request = admin.request(
            Method::POST,
            &["api", "imports", &self.id.to_string(), "undo"],
        );
        let undone = admin.json(request.query(&self)).await?;
        let [deleted, visited, edited] = ["deleted", "visited", "edited"].map(|name| &undone[name]);
        let verb = if self.dry_run {
            "would be deleted"
        } else {
            "deleted"
        };
        options.print(&undone, || {
            say(format!(
                "{deleted} {verb}; kept: {visited} visited, {edited} edited"
            ))
        })
    }
}
