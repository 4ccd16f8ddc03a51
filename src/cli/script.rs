//! `tidegate script`

use std::path::PathBuf;

use clap::Subcommand;

use super::Options;
use super::output::say;
use crate::api_error::ApiError;
use crate::script::TYPE_DEFINITIONS;
use crate::script::testing::{TestResult, run_tests};

#[derive(Subcommand)]
pub enum Command {
    /// Run a script against the requests and stand-in replies of a YAML file, without calling anything
    Test {
        #[arg(required = true, value_name = "FILE")]
        files: Vec<PathBuf>,
    },
    /// Print the type definitions that give editors completion
    Types,
}

impl Command {
    pub async fn run(self, options: &Options) -> anyhow::Result<()> {
        match self {
            Self::Test { files } => test(&files, options).await,
            Self::Types => say(TYPE_DEFINITIONS.trim_end()),
        }
    }
}

async fn test(files: &[PathBuf], options: &Options) -> anyhow::Result<()> {
    let mut results = Vec::new();
    for file in files {
        let of_file = run_tests(file).await;
        results.extend(of_file.map_err(|error| ApiError::bad_request(format!("{error:#}")))?);
    }
    let failed = results
        .iter()
        .filter(|result| !result.mismatches.is_empty())
        .count();
    options.print(&results, || {
        results.iter().try_for_each(print_result)?;
        say(format!(
            "{} passed, {failed} failed",
            results.len() - failed
        ))
    })?;
    anyhow::ensure!(failed == 0, "not every test passed");
    Ok(())
}

fn print_result(result: &TestResult) -> anyhow::Result<()> {
    if result.mismatches.is_empty() {
        return say(format!("ok      {}", result.name));
    }
    say(format!("FAILED  {}", result.name))?;
    for line in result.mismatches.iter().chain(&result.log) {
        say(format!("        {line}"))?;
    }
    Ok(())
}
