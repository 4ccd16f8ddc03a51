//! `tidegate db`: works on databases directly, and not through a gateway.

use std::path::PathBuf;

use anyhow::Context;
use indicatif::{HumanCount, ProgressBar};

use super::Options;
use super::output::say;
use crate::api_error::ApiError;
use crate::config::FromText;
use crate::store::{DatabaseSettings, DatabaseUrl, Dialect, Store, copy, schema};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Copy everything to an empty database, and compare the two. Stop the gateways first
    #[command(
        after_help = "Example:\n  tidegate db copy sqlite://data/tidegate.db postgres://tidegate@db.internal/tidegate"
    )]
    Copy { from: String, to: String },
    /// Copy the SQLite file of the configuration, while a gateway is using it
    Backup { file: PathBuf },
    /// Print the statements that make the tables
    #[command(
        after_help = "Examples:\n  tidegate db schema postgres\n  tidegate db schema mysql --spider d1,d2,d3"
    )]
    Schema {
        /// sqlite, postgres or mysql [default: that of the configuration]
        engine: Option<String>,
        /// For a MariaDB Spider head over these servers
        #[arg(long, value_name = "SERVERS", value_delimiter = ',')]
        spider: Vec<String>,
    },
    /// Let each key of a Meituan Leaf `leaf_alloc` table go on from its value. Stop Leaf first
    Leaf {
        /// The database that has the table
        from: String,
    },
}

/// Not left to clap, which would repeat a password.
fn parse<T: FromText>(name: &str, text: &str) -> Result<T, ApiError> {
    let hint = |hint: Option<String>| hint.map(|hint| format!("; {hint}")).unwrap_or_default();
    T::parse(text).map_err(|fix| {
        ApiError::bad_request(format!("{name} must be {}{}", T::EXPECTED, hint(fix)))
    })
}

impl Command {
    pub async fn run(self, file: &Options) -> anyhow::Result<()> {
        let own = || file.peek(|root| DatabaseSettings::read(root).url);
        match self {
            Self::Copy { from, to } => {
                let from = parse("FROM", &from)?;
                let to = parse("TO", &to)?;
                let spinner = ProgressBar::new_spinner();
                let copied = copy::copy(&from, &to, |table, rows| {
                    spinner.set_message(format!("{table}: {} rows", HumanCount(rows)))
                })
                .await;
                spinner.finish_and_clear();
                let copied = copied?;
                file.print(
                    &copied.iter().copied().collect::<indexmap::IndexMap<_, _>>(),
                    || {
                        copied.iter().try_for_each(|(table, rows)| {
                            say(format!("{:>13}  {table}", HumanCount(*rows).to_string()))
                        })?;
                        say(format!("{to} now holds the same as {from}"))
                    },
                )
            }
            Self::Backup { file } => {
                let url = own()?;
                copy::backup(
                    url.file()
                        .context("only SQLite is backed up here; use the server's own tools")?,
                    &file,
                )
                .await?;
                say(format!("wrote {}", file.display()))
            }
            Self::Schema { spider, .. } if !spider.is_empty() => say(schema::spider_ddl(&spider)),
            Self::Schema {
                engine: Some(engine),
                ..
            } => say(schema::ddl(parse::<Dialect>("ENGINE", &engine)?).trim_end()),
            Self::Schema { .. } => say(schema::ddl(own()?.dialect()).trim_end()),
            Self::Leaf { from } => {
                continue_leaf(&parse("FROM", &from)?, &copy::open_unused(&own()?).await?).await
            }
        }
    }
}

async fn continue_leaf(from: &DatabaseUrl, store: &Store) -> anyhow::Result<()> {
    let values = copy::leaf_values(from)
        .await
        .with_context(|| format!("cannot read `leaf_alloc` in {from}"))?;
    for (key, _) in &values {
        crate::ids::check_key(key)
            .map_err(ApiError::from)
            .with_context(|| format!("cannot take the key {key:?}"))?;
    }
    let mut session = store.write().await?;
    let mut lines = Vec::new();
    for (key, first) in values {
        let next = crate::ids::continue_from(&mut session, &key, first).await?;
        lines.push(format!("{key} goes on from {next}"));
    }
    session.commit().await?;
    drop(session);
    store.close(false).await;
    say(lines.join("\n"))
}
