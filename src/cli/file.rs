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

pub fn compile(source: &crate::gateway::Source) -> Result<Compiled, Rejected> {
    compile_from(source, Snapshot::offline().files())
}

fn compile_from(source: &crate::gateway::Source, files: Files) -> Result<Compiled, Rejected> {
    let (report, bytes) = source.read_from(files);
    route::load(report, bytes, &source.profiles, &source.catalog, None)
}

pub fn check(options: &Options, files: Files) -> anyhow::Result<()> {
    let compiled = compile_from(&options.source(), files);
    let Compiled {
        table, warnings, ..
    } = compiled.inspect_err(|Rejected(problems)| {
        _ = options.print(&json!({"valid": false, "problems": problems}), || Ok(()))
    })?;
    let open = table
        .routes
        .iter()
        .filter(|route| !route.is_guarded)
        .map(|route| &*route.description.route_id);
    let open: Vec<_> = open
        .chain(
            table
                .has_open_locator()
                .then_some("those of the discovery locator"),
        )
        .collect();
    options.print(
        &json!({"valid": true, "routes": table.routes.len(), "problems": warnings, "unauthenticated": open}),
        || {
            warnings.iter().for_each(|warning| eprintln!("{warning}"));
            say(format!("{} is valid: {}", options.config.display(), route::count(table.routes.len(), "route")))?;
            let reminder = "Java filters and security chains do not carry over. Routes with no authentication";
            if table.is_spring && !open.is_empty() { say(format!("{reminder}: {}", open.join(", "))) } else { Ok(()) }
        },
    )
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
