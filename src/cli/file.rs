//! The commands that write or read the file.

use std::io::Write;

use anyhow::Context;
use serde_json::json;

use super::Options;
use super::output::say;
use crate::config::{Document, Files};
use crate::remote::Snapshot;
use crate::route::{self, Compiled, Rejected};

pub fn init(options: &Options) -> anyhow::Result<()> {
    let path = options.config.display();
    let mut file = std::fs::File::create_new(&options.config)
        .with_context(|| format!("cannot write {path}"))?;
    file.write_all(include_bytes!("../../gateway.yaml"))?;
    say(format!(
        "Wrote {path}. Start with `tidegate run`, and try `curl localhost:8080/hello`."
    ))
}

pub fn compile(source: &crate::gateway::ConfigLocation) -> Result<Compiled, Rejected> {
    compile_from(source, Snapshot::offline().files())
}

fn compile_from(
    source: &crate::gateway::ConfigLocation,
    files: Files,
) -> Result<Compiled, Rejected> {
    let (report, bytes) = source.read_from(files);
    route::load(report, bytes, &source.profiles, &source.catalog, None)
}

pub fn check(options: &Options, files: Files) -> anyhow::Result<()> {
    let Compiled {
        table, warnings, ..
    } = match compile_from(&options.source(), files) {
        Ok(compiled) => compiled,
        Err(rejected) => {
            let verdict = json!({"valid": false, "problems": rejected.0});
            // For people, the error itself lists the problems.
            options.print(&verdict, || Ok(())).ok();
            return Err(rejected.into());
        }
    };
    let unguarded = table.routes.iter().filter(|route| !route.is_guarded);
    let mut open: Vec<_> = unguarded
        .map(|route| &*route.description.route_id)
        .collect();
    if table.has_open_locator() {
        open.push("those of the discovery locator");
    }
    let verdict = json!({
        "valid": true,
        "routes": table.routes.len(),
        "problems": warnings,
        "unauthenticated": open,
    });
    options.print(&verdict, || {
        for warning in &warnings {
            eprintln!("{warning}");
        }
        let routes = route::count(table.routes.len(), "route");
        let remote = table.files.remote.as_ref();
        let scope = if remote.is_some_and(|remote| remote.lacks_documents()) {
            ", without the remote documents that were not read"
        } else {
            ""
        };
        say(format!(
            "{} is valid{scope}: {routes}",
            options.config.display()
        ))?;
        if table.is_spring {
            say(searched_code(table.files.searched_modules()))?;
        }
        if table.is_spring && !open.is_empty() {
            let reminder = "Java filters and security chains do not carry over.";
            say(format!(
                "{reminder} Routes with no authentication: {}",
                open.join(", ")
            ))?;
        }
        Ok(())
    })
}

fn searched_code(modules: &[std::path::PathBuf]) -> String {
    let Some((first, others)) = modules.split_first() else {
        return "No code was searched.".to_owned();
    };
    let mut line = format!("Searched the code of {}", first.display());
    if !others.is_empty() {
        line += &format!(" and of {}", route::count(others.len(), "other module"));
    }
    line
}

pub fn config(options: &Options, files: Files, shows_origins: bool) -> anyhow::Result<()> {
    let compiled = compile_from(&options.source(), files)?;
    for warning in &compiled.warnings {
        eprintln!("{warning}");
    }
    let files = compiled.table.files.with(Default::default());
    let (report, bytes) = options.source().read_from(files);
    let document =
        Document::parse(&bytes?, &options.profiles, &report).context("the file has changed")?;
    if !shows_origins {
        let tree = document.effective(&report);
        return options.print(&tree, || say(serde_yaml::to_string(&tree)?.trim_end()));
    }
    let settings = document.origins(&report);
    options.print(&settings, || {
        for setting in &settings {
            let value = serde_json::to_string(&setting.value)?;
            say(format!("{}: {value}  # {}", setting.key, setting.origin))?;
        }
        Ok(())
    })
}
