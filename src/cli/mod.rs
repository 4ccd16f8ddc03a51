//! The commands. Exit codes: 0 fine, 1 failed while running, 2 bad usage or configuration.

mod client;
mod db;
mod explain;
mod limits;
mod links;
mod output;
mod shards;

use std::path::PathBuf;
use std::process::ExitCode;

use clap::{Args, Parser, Subcommand};

use self::client::{Admin, AdminArgs, Refused};
use self::output::say;
use crate::config::{Document, Report, Section, Severity};
use crate::gateway::ConfigFile;
use crate::route::{self, Rejected};
use crate::telemetry::{access_log, logger};

#[derive(Parser)]
#[command(version, about)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    file: FileArgs,
}

#[derive(Args)]
struct FileArgs {
    /// The configuration file
    #[arg(short, long, global = true, value_name = "FILE", default_value = "gateway.yaml", env = "TIDEGATE_CONFIG")]
    config: PathBuf,
    /// Use this profile's documents and files, in place of those that spring.profiles.active names
    #[arg(long = "profile", global = true, value_name = "P", value_delimiter = ',')]
    profiles: Vec<String>,
}

impl FileArgs {
    /// Reads a few settings, whatever mistakes the rest may have. With no file, the defaults apply.
    fn peek<T>(&self, read: impl FnOnce(&Section) -> T) -> Result<T, Rejected> {
        let report = Report::new(&self.config);
        let document = Document::parse(&report.files.read(&self.config).unwrap_or_default(), &self.profiles, &report);
        let settings = document.map(|document| read(&document.root(&report).lenient()));
        let problems = report.finish();
        settings
            .filter(|_| problems.iter().all(|problem| problem.severity == Severity::Warning))
            .ok_or(Rejected(problems))
    }
}

#[derive(Subcommand)]
enum Command {
    /// Serve, and reload whenever the file changes
    Run,
    /// Show every mistake in the file, without opening a socket
    Check,
    /// Show the route that a request takes and what the upstream would get, without calling anything
    Explain(explain::Explain),
    /// Compare how two files spread keys over shards
    #[command(subcommand)]
    Shards(shards::Command),
    /// List every predicate and filter with its arguments
    Reference,
    /// Reload a running gateway and print the verdict
    Reload(AdminArgs),
    /// Create, search, count, import and export the short links of a running gateway
    Links {
        #[command(subcommand)]
        command: links::Command,
        #[command(flatten)]
        admin: AdminArgs,
    },
    /// Copy, back up and describe databases
    #[command(subcommand)]
    Db(db::Command),
    /// Look at and reset the limits of a running gateway
    Limits {
        #[command(subcommand)]
        command: limits::Command,
        #[command(flatten)]
        admin: AdminArgs,
    },
}

pub fn main() -> ExitCode {
    let cli = Cli::parse();
    install_crypto();
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    let result = runtime.map_err(Into::into).and_then(|runtime| {
        let result = runtime.block_on(cli.command.run(cli.file));
        // A name lookup may still be hanging, and must not hold up the exit.
        runtime.shutdown_background();
        result
    });
    log::logger().flush();
    let Err(error) = result else { return ExitCode::SUCCESS };
    let is_rejection =
        error.is::<Rejected>() || error.downcast_ref::<Refused>().is_some_and(Refused::is_bad_configuration);
    eprintln!("{}{error:#}", if is_rejection { "" } else { "error: " });
    ExitCode::from(
        if is_rejection
            || error.is::<db::BadArgument>()
            || error.downcast_ref::<Refused>().is_some_and(Refused::is_bad_usage)
        {
            2
        } else {
            1
        },
    )
}

/// Picks the TLS implementation for the whole process.
pub fn install_crypto() {
    crate::wire::crypto_provider().install_default().ok();
}

impl Command {
    async fn run(self, file: FileArgs) -> anyhow::Result<()> {
        match self {
            Self::Run => {
                logger::install();
                let result = crate::app::run(ConfigFile::new(file.config, file.profiles)).await;
                access_log::flush();
                result
            }
            Self::Check => {
                let (report, bytes) = ConfigFile::new(file.config.clone(), Vec::new()).read();
                let route::Compiled { table, warnings, .. } = route::load(report, bytes, &file.profiles, None)?;
                warnings.iter().for_each(|warning| eprintln!("{warning}"));
                say(format!("{} is valid: {}", file.config.display(), route::count(table.routes.len(), "route")))?;
                let open: Vec<_> = table
                    .routes
                    .iter()
                    .filter(|route| !route.is_guarded)
                    .map(|route| &*route.description.route_id)
                    .collect();
                if table.is_spring && !open.is_empty() {
                    say(format!(
                        "Java filters and security chains do not carry over. Routes with no authentication: {}",
                        open.join(", ")
                    ))?;
                }
                Ok(())
            }
            Self::Explain(explain) => explain.run(file).await,
            Self::Shards(command) => command.run(file),
            Self::Reference => say(route::reference()?.trim_end()),
            Self::Reload(admin) => {
                let admin = Admin::find(admin, &file)?;
                say(output::text(&admin.json(admin.request(http::Method::POST, &["api", "reload"])).await?["message"]))
            }
            Self::Links { command, admin } => command.run(&Admin::find(admin, &file)?).await,
            Self::Db(command) => command.run(&file).await,
            Self::Limits { command, admin } => command.run(&Admin::find(admin, &file)?).await,
        }
    }
}
