//! `tidegate links`

use std::path::PathBuf;

use anyhow::ensure;
use clap::{Args, Subcommand};
use http::Method;
use reqwest::RequestBuilder;
use serde::Serialize;
use serde_json::{Value, json};

use super::Options;
use super::client::Admin;
use super::files::{Destination, save};
use super::import::{self, Import, Undo};
use super::output::{say, table, text};

pub const EXAMPLES: &str = "Examples:
  tidegate links add https://example.com/sale --code sale --tag spring
  tidegate links stats sale --days 30
  tidegate links import recipients.xlsx --tag spring --output with-links.csv";

#[derive(Subcommand)]
pub enum Command {
    /// Create a link and print its short URL
    Add(Add),
    /// List or search links, newest first
    List(List),
    /// Show a link's visits, or with no code those of all links or of a tag
    Stats(Stats),
    /// Change a link's target, title or expiry, or turn it off or on
    Edit(Edit),
    /// Delete a link and its counts
    Rm(LinkName),
    /// Write a link's QR code to a .svg or .png file
    Qr {
        #[command(flatten)]
        link: LinkName,
        file: PathBuf,
    },
    /// Import a CSV file, an .xlsx workbook or a list of URLs; `-` is standard input
    Import(Import),
    /// List the latest imports
    Imports,
    /// Delete the links that an import made
    UndoImport(Undo),
    /// Write every link as CSV, to a file or to standard output
    Export { file: Option<PathBuf> },
}

#[derive(Args)]
pub struct LinkName {
    #[arg(allow_hyphen_values = true)]
    code: String,
    /// One of shortlinks.domains
    #[arg(long)]
    domain: Option<String>,
}

#[derive(Args, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Add {
    #[arg(value_name = "URL")]
    long_url: String,
    /// A code of your own
    #[arg(long = "code", value_name = "CODE")]
    custom_code: Option<String>,
    #[arg(long)]
    title: Option<String>,
    #[arg(long = "tag", value_name = "TAG", value_delimiter = ',')]
    tags: Vec<String>,
    /// Such as 2027-01-31 or 2027-01-31T14:00:00Z
    #[arg(long = "expires", value_name = "TIME")]
    expire_time: Option<String>,
    #[arg(long, value_name = "N")]
    max_visits: Option<u32>,
    /// One of shortlinks.domains
    #[arg(long)]
    domain: Option<String>,
}

#[derive(Args, Serialize)]
pub struct List {
    /// Whole words of the URL or the title, part of a Chinese or Japanese title, or the short URL
    #[arg(value_name = "WORDS")]
    q: Option<String>,
    /// The start of the code
    #[arg(long)]
    code: Option<String>,
    /// The exact long URL
    #[arg(long)]
    url: Option<String>,
    #[arg(long)]
    tag: Option<String>,
    #[arg(long, value_name = "N")]
    limit: Option<u32>,
    /// Go on from the page before
    #[arg(long)]
    cursor: Option<String>,
}

#[derive(Args)]
pub struct Stats {
    code: Option<String>,
    #[arg(long, requires = "code")]
    domain: Option<String>,
    #[arg(long, default_value_t = 7, requires = "code")]
    days: u16,
    #[arg(long, conflicts_with = "code")]
    tag: Option<String>,
    #[arg(long, value_name = "DATE", conflicts_with = "code")]
    from: Option<String>,
    #[arg(long, value_name = "DATE", conflicts_with = "code")]
    to: Option<String>,
}

#[derive(Args)]
pub struct Edit {
    #[command(flatten)]
    link: LinkName,
    #[arg(long)]
    url: Option<String>,
    /// Change the target even if others who shortened the same URL were given this link
    #[arg(long, requires = "url")]
    shared: bool,
    #[arg(long)]
    title: Option<String>,
    /// A time, or "" for never
    #[arg(long, value_name = "TIME")]
    expires: Option<String>,
    #[arg(long, conflicts_with = "disable")]
    enable: bool,
    #[arg(long)]
    disable: bool,
}

const FIGURES: [(&str, &str); 5] = [
    ("PV", "pv"),
    ("UV", "uv"),
    ("IPS", "ipCount"),
    ("BOTS", "bots"),
    ("CONVERSIONS", "conversions"),
];

impl LinkName {
    fn request(&self, admin: &Admin, method: Method, resource: &str, last: &str) -> RequestBuilder {
        admin
            .request(method, &["api", resource, &self.code, last])
            .query(&[("domain", &self.domain)])
    }
}

impl Command {
    pub async fn run(self, admin: &Admin, options: &Options) -> anyhow::Result<()> {
        match self {
            Self::Add(link) => {
                let link = admin
                    .json(admin.request(Method::POST, &["api", "shorten"]).json(&link))
                    .await?;
                options.print(&link, || say(text(&link["shortUrl"])))
            }
            Self::List(search) => {
                let page = admin
                    .json(admin.request(Method::GET, &["api", "links"]).query(&search))
                    .await?;
                options.print(&page, || show_links(&page["links"]))?;
                if let Some(cursor) = page["nextCursor"].as_str() {
                    eprintln!("There are more: add --cursor {cursor}");
                }
                Ok(())
            }
            Self::Stats(stats) => stats.run(admin, options).await,
            Self::Edit(edit) => {
                if edit.url.is_some() && !edit.shared {
                    let request = edit.link.request(admin, Method::GET, "links", "");
                    ensure!(
                        admin.json(request).await?["shared"] != true,
                        "everyone who shortened this URL was given this link; add --shared to redirect their visitors too"
                    );
                }
                let enabled = (edit.enable || edit.disable).then_some(edit.enable);
                let mut changes =
                    json!({"longUrl": edit.url, "title": edit.title, "enabled": enabled});
                if let Some(time) = edit.expires {
                    changes["expireTime"] = time.into();
                }
                let request = edit.link.request(admin, Method::PATCH, "links", "");
                let link = admin.json(request.json(&changes)).await?;
                options.print(&link, || show_links(&json!([link])))
            }
            Self::Rm(link) => {
                admin
                    .send(link.request(admin, Method::DELETE, "links", ""))
                    .await?;
                say("deleted")
            }
            Self::Qr { link, file } => {
                let format = file
                    .extension()
                    .map(|extension| extension.to_string_lossy().to_lowercase());
                let request = link.request(admin, Method::GET, "links", "qr");
                let image = admin.send(request.query(&[("format", format)])).await?;
                save(image, Destination::new(Some(&file))?).await
            }
            Self::Import(import) => import.run(admin, options).await,
            Self::Imports => import::list(admin, options).await,
            Self::UndoImport(undo) => undo.run(admin, options).await,
            Self::Export { file } => {
                let request = admin.request(Method::GET, &["api", "links", "export"]);
                let csv = admin.send(request).await?;
                save(csv, Destination::new(file.as_deref())?).await
            }
        }
    }
}

fn show_links(links: &Value) -> anyhow::Result<()> {
    table(
        links,
        &[
            ("SHORT URL", "shortUrl"),
            ("STATE", "state"),
            ("CLICKS", "clicks"),
            ("TAGS", "tags"),
            ("LONG URL", "longUrl"),
        ],
    )
}

impl Stats {
    async fn run(self, admin: &Admin, options: &Options) -> anyhow::Result<()> {
        let Some(code) = self.code else {
            let query = [("tag", self.tag), ("from", self.from), ("to", self.to)];
            let report = admin
                .json(admin.request(Method::GET, &["api", "stats"]).query(&query))
                .await?;
            let columns = [
                &[("LINKS", "links"), ("CLICKED", "linksClicked")],
                &FIGURES[..],
            ]
            .concat();
            return options.print(&report, || table(&json!([report]), &columns));
        };
        let call = |path: &[&str]| {
            admin
                .request(Method::GET, &[&["api", "stats", &code], path].concat())
                .query(&[("domain", &self.domain)])
        };
        let mut report = admin.json(call(&[])).await?;
        report["trend"] = admin
            .json(call(&["trend"]).query(&[("days", self.days)]))
            .await?;
        options.print(&report, || Self::show(&report))
    }

    fn show(report: &Value) -> anyhow::Result<()> {
        let mut total = report["total"].clone();
        total["date"] = "all days".into();
        let rows = report["trend"]
            .as_array()
            .into_iter()
            .flatten()
            .chain([&total])
            .cloned()
            .collect();
        table(&rows, &[&[("DATE", "date")], &FIGURES[..]].concat())?;
        for breakdown in ["devices", "referrers", "variants"] {
            let visits = total[breakdown]
                .as_object()
                .into_iter()
                .flatten()
                .map(|(name, count)| (name, count.get("pv").unwrap_or(count)));
            let parts: Vec<_> = visits
                .filter(|(_, count)| **count != 0)
                .map(|(name, count)| format!("{name} {count}"))
                .collect();
            if !parts.is_empty() {
                say(format!("{breakdown}: {}", parts.join(", ")))?;
            }
        }
        Ok(())
    }
}
