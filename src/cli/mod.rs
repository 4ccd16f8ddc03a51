//! The commands. Exit codes: 0 fine, 1 failed while running, 2 bad usage or configuration.

mod client;
mod consumers;
mod db;
mod explain;
mod file;
mod files;
mod import;
mod limits;
mod limits_report;
mod links;
mod output;
mod script;
mod services;
mod shards;
mod tail;

use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;

use clap::{Args, CommandFactory, Parser, Subcommand};
use http::StatusCode;

use self::client::{Admin, AdminArgs};
use self::output::say;
use crate::api_error::ApiError;
use crate::config::{Document, Files, Section, Severity};
use crate::gateway::{ConfigLocation, Question};
use crate::remote::Snapshot;
use crate::route::{Catalog, Rejected};
use crate::telemetry::{access_log, logger};

const EXAMPLES: &str = "Examples:
  tidegate init && tidegate run
  tidegate explain -X POST -H 'X-Tenant: acme' /api/users/7
  tidegate links add https://example.com/ --code demo
  tidegate limits show hello 127.0.0.1";

#[derive(Parser)]
#[command(name = "tidegate", version, about, after_help = EXAMPLES)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    options: Options,
}

#[derive(Args)]
#[command(next_help_heading = "Common options")]
struct Options {
    /// The configuration file, its folder, or the folder of a Maven or Gradle project
    #[arg(
        short,
        long,
        global = true,
        value_name = "PATH",
        default_value = "gateway.yaml",
        env = "TIDEGATE_CONFIG"
    )]
    config: PathBuf,
    /// Use this profile's documents and files, in place of those that spring.profiles.active names
    #[arg(
        long = "profile",
        global = true,
        value_name = "P",
        value_delimiter = ','
    )]
    profiles: Vec<String>,
    /// Print data as JSON
    #[arg(long, global = true)]
    json: bool,
    #[arg(skip)]
    catalog: Arc<Catalog>,
}

impl Options {
    fn source(&self) -> ConfigLocation {
        ConfigLocation {
            path: self.config.clone(),
            profiles: self.profiles.clone(),
            catalog: self.catalog.clone(),
        }
    }

    /// Reads a few settings, whatever mistakes the rest may have. With no file, the defaults apply.
    fn peek<T>(&self, read: impl FnOnce(&Section) -> T) -> Result<T, Rejected> {
        let (report, bytes) = self.source().read_from(Files::default());
        let document = Document::parse(&bytes.unwrap_or_default(), &self.profiles, &report);
        let settings = document.map(|document| read(&document.root(&report).lenient()));
        let problems = report.finish();
        settings
            .filter(|_| {
                problems
                    .iter()
                    .all(|problem| problem.severity == Severity::Warning)
            })
            .ok_or(Rejected(problems))
    }

    fn print(
        &self,
        data: &impl serde::Serialize,
        for_people: impl FnOnce() -> anyhow::Result<()>,
    ) -> anyhow::Result<()> {
        if self.json {
            say(serde_json::to_string_pretty(data)?)
        } else {
            for_people()
        }
    }
}

#[derive(Args)]
struct Fetch {
    /// Also read the documents in Nacos, Consul or a Config Server
    #[arg(long)]
    fetch: bool,
}

impl Fetch {
    /// What a load starts from.
    async fn files(&self, options: &Options) -> Files {
        if self.fetch {
            options.source().fetch_remote().await.files()
        } else {
            Snapshot::offline().files()
        }
    }
}

#[derive(Subcommand)]
enum Command {
    /// Write a starter file
    Init,
    /// Serve, and reload whenever the file changes
    #[command(
        after_help = "Signals:\n  HUP   reload\n  USR1  reopen the access log\n  USR2  start `run --takeover` of the binary that is now installed\n  TERM  drain and stop"
    )]
    Run {
        /// Take the ports of the gateway that is running on them, which then drains and stops
        #[arg(long)]
        takeover: bool,
    },
    /// Show every mistake in the file, without opening a socket unless --fetch is given
    #[command(after_help = "Example:\n  tidegate check --config application.yml --profile prod")]
    Check(Fetch),
    /// Show the route that a request takes and what the upstream would get, without calling anything
    #[command(
        after_help = "Example:\n  tidegate explain -X POST -H 'X-Tenant: acme' https://api.example.com/users/7"
    )]
    Explain {
        #[command(flatten)]
        question: Question,
        #[command(flatten)]
        fetch: Fetch,
    },
    /// Print the file with its profiles, imports and placeholders applied, and its secrets masked
    Config {
        /// List each value with the file and line that it came from
        #[arg(long)]
        origins: bool,
        #[command(flatten)]
        fetch: Fetch,
    },
    /// Reload a running gateway and print the verdict
    Reload(AdminArgs),
    /// Create, search, count, import and export the short links of a running gateway
    #[command(after_help = links::EXAMPLES)]
    Links {
        #[command(subcommand)]
        command: links::Command,
        #[command(flatten)]
        admin: AdminArgs,
    },
    /// Find out why a running gateway refuses a client, and reset or ban it
    #[command(after_help = limits::EXAMPLES)]
    Limits {
        #[command(subcommand)]
        command: limits::Command,
        #[command(flatten)]
        admin: AdminArgs,
    },
    /// Manage the consumers of a running gateway, and their API keys
    #[command(after_help = consumers::EXAMPLES)]
    Consumers {
        #[command(subcommand)]
        command: consumers::Command,
        #[command(flatten)]
        admin: AdminArgs,
    },
    /// Report what callers have used, by default in this month
    #[command(after_help = consumers::USAGE_EXAMPLES)]
    Usage {
        #[command(flatten)]
        report: consumers::UsageArgs,
        #[command(flatten)]
        admin: AdminArgs,
    },
    /// Show the requests of a running gateway as they end
    #[command(after_help = tail::EXAMPLES)]
    Tail {
        #[command(flatten)]
        arguments: tail::Arguments,
        #[command(flatten)]
        admin: AdminArgs,
    },
    /// List the instances of a running gateway with their health and failures, or drain one
    #[command(after_help = services::EXAMPLES)]
    Services {
        #[command(subcommand)]
        command: Option<services::Command>,
        #[command(flatten)]
        admin: AdminArgs,
    },
    /// Compare how two files spread keys over shards
    #[command(
        subcommand,
        after_help = "Example:\n  tidegate shards diff gateway.yaml next.yaml"
    )]
    Shards(shards::Command),
    /// Test Lua scripts, and describe their interface to editors
    #[command(
        subcommand,
        after_help = "Examples:\n  tidegate script test scripts/*.test.yaml\n  tidegate script types > scripts/tidegate.d.lua"
    )]
    Script(script::Command),
    /// Copy, back up and describe databases
    #[command(subcommand)]
    Db(db::Command),
    /// List every predicate and filter with its arguments
    Reference,
    /// Print the JSON Schema that gives editors completion
    #[command(
        after_help = "Example:\n  tidegate schema > tidegate.schema.json\n\nThen start the file with:\n  # yaml-language-server: $schema=tidegate.schema.json"
    )]
    Schema,
    /// Print the completion script for a shell
    #[command(after_help = "Example:\n  source <(tidegate completions bash)")]
    Completions { shell: clap_complete::Shell },
}

pub fn main(catalog: Catalog) -> ExitCode {
    let mut cli = Cli::parse();
    cli.options.catalog = Arc::new(catalog);
    install_crypto();
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build();
    let result = runtime.map_err(Into::into).and_then(|runtime| {
        let result = runtime.block_on(cli.command.run(&cli.options));
        // A name lookup may still be hanging, and must not hold up the exit.
        runtime.shutdown_background();
        result
    });
    log::logger().flush();
    let Err(error) = result else {
        return ExitCode::SUCCESS;
    };
    let status = error.downcast_ref::<ApiError>().map(|error| error.status);
    let is_rejection = error.is::<Rejected>() || status == Some(StatusCode::UNPROCESSABLE_ENTITY);
    eprintln!("{}{error:#}", if is_rejection { "" } else { "error: " });
    ExitCode::from(if is_rejection || status == Some(StatusCode::BAD_REQUEST) {
        2
    } else {
        1
    })
}

/// Picks the TLS implementation for the whole process.
pub fn install_crypto() {
    crate::wire::crypto_provider().install_default().ok();
}

impl Command {
    async fn run(self, options: &Options) -> anyhow::Result<()> {
        match self {
            Self::Init => file::init(options),
            Self::Run { takeover } => {
                logger::install();
                let result = crate::app::run(options.source(), takeover).await;
                access_log::flush();
                result
            }
            Self::Check(fetch) => file::check(options, fetch.files(options).await),
            Self::Explain { question, fetch } => {
                explain::run(question, options, fetch.files(options).await).await
            }
            Self::Config { origins, fetch } => {
                file::config(options, fetch.files(options).await, origins)
            }
            Self::Reload(admin) => {
                let admin = Admin::find(admin, options)?;
                let verdict = admin
                    .json(admin.request(http::Method::POST, &["api", "reload"]))
                    .await?;
                options.print(&verdict, || say(output::text(&verdict["message"])))
            }
            Self::Links { command, admin } => {
                command.run(&Admin::find(admin, options)?, options).await
            }
            Self::Limits { command, admin } => {
                command.run(&Admin::find(admin, options)?, options).await
            }
            Self::Consumers { command, admin } => {
                command.run(&Admin::find(admin, options)?, options).await
            }
            Self::Usage { report, admin } => {
                report.run(&Admin::find(admin, options)?, options).await
            }
            Self::Tail { arguments, admin } => {
                arguments.run(&Admin::find(admin, options)?, options).await
            }
            Self::Services { command, admin } => {
                services::run(command, &Admin::find(admin, options)?, options).await
            }
            Self::Shards(command) => command.run(options),
            Self::Script(command) => command.run(options).await,
            Self::Db(command) => command.run(options).await,
            Self::Reference => say(crate::reference::reference(&options.catalog)?.trim_end()),
            Self::Schema => say(format!(
                "{:#}",
                crate::reference::json_schema(&options.catalog)?
            )),
            Self::Completions { shell } => {
                let mut script = Vec::new();
                clap_complete::generate(shell, &mut Cli::command(), "tidegate", &mut script);
                say(String::from_utf8_lossy(&script))
            }
        }
    }
}
