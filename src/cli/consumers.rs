//! `tidegate consumers` and `tidegate usage`

use std::collections::BTreeSet;
use std::path::PathBuf;

use anyhow::{Context, ensure};
use clap::{Args, Subcommand};
use http::Method;
use reqwest::RequestBuilder;
use serde::Serialize;
use serde_json::{Map, Value, json};

use super::Options;
use super::client::Admin;
use super::files::{Destination, save, upload};
use super::output::{say, table, text};

pub const EXAMPLES: &str = "Examples:
  tidegate consumers add acme --plan pro --claim tenant=acme
  tidegate consumers keys add acme
  tidegate consumers import keys.csv";

pub const USAGE_EXAMPLES: &str = "Examples:
  tidegate usage
  tidegate usage acme --by day
  tidegate usage --month 2027-01 --output january.csv";

#[derive(Subcommand)]
pub enum Command {
    /// Create a consumer
    Add(Terms),
    /// List or search consumers
    List(List),
    /// Show a consumer and its keys
    Show { name: String },
    /// Change a consumer's plan or claims, or turn it off or on
    Edit {
        #[command(flatten)]
        terms: Terms,
        #[arg(long, conflicts_with = "disable")]
        enable: bool,
    },
    /// Delete a consumer and its keys. Its usage stays
    Rm { name: String },
    /// Issue, expire and revoke keys
    #[command(subcommand, alias = "key")]
    Keys(KeyCommand),
    /// Import existing keys from CSV or a workbook; `-` is standard input
    Import(Import),
}

#[derive(Args)]
pub struct Terms {
    name: String,
    /// "" is none
    #[arg(long)]
    plan: Option<String>,
    /// Set one claim, and keep the others. A value that is a JSON list is a list, and an empty one removes the claim
    #[arg(long = "claim", value_name = "NAME=VALUE", value_parser = parse_claim)]
    claims: Vec<(String, Value)>,
    #[arg(long)]
    disable: bool,
}

#[derive(Args, Serialize)]
pub struct List {
    /// A part of the name or the plan
    #[arg(value_name = "TEXT")]
    q: Option<String>,
    #[arg(long, value_name = "N")]
    limit: Option<u32>,
    /// Skip this many
    #[arg(long, value_name = "N", default_value_t = 0)]
    offset: u32,
}

#[derive(Subcommand)]
pub enum KeyCommand {
    /// Issue a key and print it. It is not shown again
    Add {
        name: String,
        /// Such as 2027-01-31 or 2027-01-31T14:00:00Z
        #[arg(long, value_name = "TIME")]
        expires: Option<String>,
    },
    /// List a consumer's keys
    List { name: String },
    /// Change when a key expires
    Edit {
        name: String,
        id: String,
        /// A time, or "" for never
        #[arg(long, value_name = "TIME")]
        expires: String,
    },
    /// Revoke a key
    #[command(alias = "revoke")]
    Rm { name: String, id: String },
}

#[derive(Args, Serialize)]
#[serde(rename_all = "kebab-case")]
pub struct Import {
    #[serde(skip)]
    file: PathBuf,
    /// How to read 01/02/2027
    #[arg(long, value_parser = ["dmy", "mdy"])]
    date_order: Option<String>,
    /// Of a CSV file that is not UTF-8, such as gbk
    #[arg(long)]
    encoding: Option<String>,
}

#[derive(Args, Serialize)]
pub struct UsageArgs {
    /// By default, all
    consumer: Option<String>,
    /// Such as 2027-01 [default: this month]
    #[arg(long, conflicts_with_all = ["from", "to"])]
    month: Option<String>,
    /// The first day
    #[arg(long, value_name = "DATE")]
    from: Option<String>,
    /// The last day
    #[arg(long, value_name = "DATE")]
    to: Option<String>,
    /// Split the rows by `day`, `route` or `day,route`
    #[arg(long)]
    by: Option<String>,
    /// Print CSV
    #[arg(long, conflicts_with = "json")]
    #[serde(skip)]
    csv: bool,
    /// Write CSV to this file
    #[arg(short, long, value_name = "FILE", conflicts_with = "json")]
    #[serde(skip)]
    output: Option<PathBuf>,
}

fn parse_claim(text: &str) -> Result<(String, Value), &'static str> {
    let (name, value) = text.split_once('=').ok_or("write it as NAME=VALUE")?;
    let list = serde_json::from_str(value).ok().filter(Value::is_array);
    Ok((name.to_owned(), list.unwrap_or_else(|| value.into())))
}

fn call(admin: &Admin, method: Method, path: &[&str]) -> RequestBuilder {
    admin.request(method, &[&["api", "consumers"], path].concat())
}

impl Terms {
    /// `claims` are those that the consumer has.
    fn to_json(&self, mut claims: Map<String, Value>) -> Value {
        let mut body = json!({"name": self.name});
        if let Some(plan) = &self.plan {
            body["plan"] = plan.as_str().into();
        }
        for (name, value) in &self.claims {
            if value == "" {
                claims.remove(name);
            } else {
                claims.insert(name.clone(), value.clone());
            }
        }
        if !self.claims.is_empty() {
            body["claims"] = claims.into();
        }
        if self.disable {
            body["enabled"] = false.into();
        }
        body
    }
}

impl Command {
    pub async fn run(self, admin: &Admin, options: &Options) -> anyhow::Result<()> {
        match self {
            Self::Add(terms) => {
                let request = call(admin, Method::POST, &[]).json(&terms.to_json(Map::new()));
                let consumer = admin.json(request).await?;
                options.print(&consumer, || show_consumers(&json!([consumer])))
            }
            Self::List(search) => {
                let page = admin
                    .json(call(admin, Method::GET, &[]).query(&search))
                    .await?;
                options.print(&page, || show_consumers(&page["consumers"]))?;
                let end = u64::from(search.offset)
                    + page["consumers"].as_array().map_or(0, Vec::len) as u64;
                if page["total"].as_u64() > Some(end) {
                    eprintln!("There are {} in all: add --offset {end}", page["total"]);
                }
                Ok(())
            }
            Self::Show { name } => {
                let consumer = admin.json(call(admin, Method::GET, &[&name])).await?;
                options.print(&consumer, || {
                    show_consumers(&json!([consumer]))?;
                    say("")?;
                    show_keys(&consumer["keys"])
                })
            }
            Self::Edit { terms, enable } => {
                let before = admin.json(call(admin, Method::GET, &[&terms.name])).await?;
                let mut body =
                    terms.to_json(before["claims"].as_object().cloned().unwrap_or_default());
                if enable {
                    body["enabled"] = true.into();
                }
                let consumer = admin
                    .json(call(admin, Method::PATCH, &[&terms.name]).json(&body))
                    .await?;
                options.print(&consumer, || show_consumers(&json!([consumer])))
            }
            Self::Rm { name } => {
                admin.send(call(admin, Method::DELETE, &[&name])).await?;
                say("deleted")
            }
            Self::Keys(command) => command.run(admin, options).await,
            Self::Import(import) => import.run(admin, options).await,
        }
    }
}

impl KeyCommand {
    async fn run(self, admin: &Admin, options: &Options) -> anyhow::Result<()> {
        match self {
            Self::Add { name, expires } => {
                let request = call(admin, Method::POST, &[&name, "keys"]);
                let key = admin
                    .json(request.json(&json!({"expireTime": expires})))
                    .await?;
                options.print(&key, || {
                    let id = text(&key["id"]);
                    eprintln!("Issued a key with the id {id}. The key is printed only once.");
                    say(text(&key["key"]))
                })
            }
            Self::List { name } => {
                let consumer = admin.json(call(admin, Method::GET, &[&name])).await?;
                options.print(&consumer["keys"], || show_keys(&consumer["keys"]))
            }
            Self::Edit { name, id, expires } => {
                let request = call(admin, Method::PATCH, &[&name, "keys", &id]);
                let key = admin
                    .json(request.json(&json!({"expireTime": expires})))
                    .await?;
                options.print(&key, || show_keys(&json!([key])))
            }
            Self::Rm { name, id } => {
                admin
                    .send(call(admin, Method::DELETE, &[&name, "keys", &id]))
                    .await?;
                say("revoked")
            }
        }
    }
}

fn show_consumers(consumers: &Value) -> anyhow::Result<()> {
    let columns = [
        ("NAME", "name"),
        ("PLAN", "plan"),
        ("ENABLED", "enabled"),
        ("KEYS", "keyCount"),
        ("CLAIMS", "claims"),
    ];
    table(consumers, &columns)?;
    let all = consumers.as_array().into_iter().flatten();
    warn_once_each(all.map(|consumer| &consumer["planWarning"]));
    Ok(())
}

fn warn_once_each<'a>(warnings: impl Iterator<Item = &'a Value>) {
    for warning in warnings.filter_map(Value::as_str).collect::<BTreeSet<_>>() {
        eprintln!("warning: {warning}");
    }
}

fn show_keys(keys: &Value) -> anyhow::Result<()> {
    let columns = [
        ("ID", "id"),
        ("STARTS WITH", "prefix"),
        ("CREATED", "createdAt"),
        ("EXPIRES", "expireTime"),
        ("LAST USED", "lastUsedAt"),
    ];
    table(keys, &columns)
}

impl Import {
    async fn run(self, admin: &Admin, options: &Options) -> anyhow::Result<()> {
        let (body, bar) = upload(&self.file).await?;
        let request = call(admin, Method::POST, &["import"])
            .query(&self)
            .body(body);
        let report = admin.json(request).await;
        bar.finish_and_clear();
        let report = report?;
        options.print(&report, || {
            for error in report["errors"].as_array().into_iter().flatten() {
                eprintln!("row {}: {}", error["row"], text(&error["error"]));
            }
            warn_once_each(report["planWarnings"].as_array().into_iter().flatten());
            let ignored = text(&report["ignoredColumns"]).replace(char::is_control, " ");
            if !ignored.is_empty() {
                eprintln!("These columns were not read: {ignored}");
            }
            let [imported, existing, failed] =
                ["imported", "existing", "failed"].map(|name| &report[name]);
            say(format!(
                "{imported} imported, {existing} already there, {failed} failed"
            ))
        })?;
        ensure!(report["failed"] == 0, "some rows could not be imported");
        Ok(())
    }
}

impl UsageArgs {
    pub async fn run(self, admin: &Admin, options: &Options) -> anyhow::Result<()> {
        let request = admin.request(Method::GET, &["api", "usage"]).query(&self);
        if self.csv || self.output.is_some() {
            let destination = Destination::new(self.output.as_deref())?;
            let csv = admin.send(request.query(&[("format", "csv")])).await?;
            return save(csv, destination).await;
        }
        let report: Value = admin
            .send(request)
            .await?
            .json()
            .await
            .context("the report broke off")?;
        let mut columns = vec![("CONSUMER", "consumer")];
        let splits = [("DAY", "day"), ("ROUTE", "route")];
        columns.extend(
            splits
                .into_iter()
                .filter(|(_, field)| !report["rows"][0][field].is_null()),
        );
        columns.extend([
            ("REQUESTS", "requests"),
            ("REFUSED", "refused"),
            ("COST", "cost"),
        ]);
        options.print(&report, || {
            eprintln!("From {} to {}", text(&report["from"]), text(&report["to"]));
            table(&report["rows"], &columns)
        })
    }
}
