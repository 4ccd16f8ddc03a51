//! `tidegate script test`: runs a script against the requests and stand-in replies of a YAML file. It opens no socket.

mod expect;
mod file;
mod stand_ins;

use std::path::Path;
use std::sync::Arc;

use anyhow::Context;
use serde::Serialize;

use self::file::{Case, TestFile};
use self::stand_ins::StandIns;
use super::program::Program;
use super::{Definition, Script, ScriptFilter, settings};
use crate::config::{Files, Report, Section};
use crate::message::{Failure, Filter, Next, Request, path};

#[derive(Serialize)]
pub struct TestResult {
    pub name: String,
    /// Empty if it passed.
    pub mismatches: Vec<String>,
    pub log: Vec<String>,
}

/// Fails if the file or the script cannot be loaded.
pub async fn run_tests(path: &Path) -> anyhow::Result<Vec<TestResult>> {
    let shown = path.display();
    let text = std::fs::read(path).with_context(|| format!("cannot read {shown}"))?;
    let file: TestFile = serde_yaml::from_slice(&text).with_context(|| shown.to_string())?;
    anyhow::ensure!(!file.tests.is_empty(), "{shown} has no tests");
    let definition = load_script(path, &file)?;
    let mut results = Vec::new();
    for case in &file.tests {
        let result = run_case(&definition, &file, case).await;
        results.push(result.with_context(|| format!("{shown}: test `{}`", case.name))?);
    }
    Ok(results)
}

fn load_script(path: &Path, file: &TestFile) -> anyhow::Result<Definition> {
    let script_path = path.with_file_name(&file.script);
    let files = Files::default();
    let source = files
        .read(&script_path)
        .with_context(|| format!("cannot read {}", script_path.display()))?;
    let program = Program::compile(&script_path, &source, &files)?;

    let report = Report::new(path);
    let limit_nodes = file.limit_nodes();
    let mut section = Section::empty("", 0, &report);
    for (key, node) in &limit_nodes {
        section.set(key, node);
    }
    let script = Script::new(program, settings::read_limits(&section));
    drop(section);
    if let Some(problem) = report.finish().first() {
        anyhow::bail!("{}: {}", problem.file, problem.message);
    }
    script.check()?;
    let identity_headers = match &file.identity_headers {
        Some(names) => names
            .iter()
            .map(|name| name.parse())
            .collect::<Result<_, _>>()?,
        None if file.authenticates => settings::written_identity_headers(&script)
            .map_err(|doubt| anyhow::anyhow!("{doubt}; add `identity-headers`"))?,
        None => Vec::new(),
    };
    Ok(Definition {
        name: file.script.clone(),
        authenticates: file.authenticates,
        identity_headers,
        args: file::args_of(&file.args),
        redis: None,
        script: Some(Arc::new(script)),
    })
}

async fn run_case(
    definition: &Definition,
    file: &TestFile,
    case: &Case,
) -> anyhow::Result<TestResult> {
    if let Some(script) = definition.script.as_ref().filter(|_| !case.keep_cache) {
        script.cache.clear();
    }
    let stand_ins = Arc::new(StandIns::new(case, case.now.or(file.now))?);
    let mut args = file::args_of(&case.args);
    if args.positional.is_empty() {
        args.positional.clone_from(&definition.args.positional);
    }
    let filter = ScriptFilter::new(definition, "test", None, args, stand_ins.clone());
    let filters = [Filter::around(filter.context("the script is not loaded")?)];
    let chain = Next {
        filters: &filters,
        target: &*stand_ins,
        router: &*stand_ins,
    };
    let mut request = case.request.build()?;
    for reserved in &definition.identity_headers {
        request
            .headers
            .remove_matching(|name| name.is_like(reserved.as_str()));
    }
    let outcome = match normalize_path(&mut request) {
        Ok(()) => chain.run(&mut request).await,
        Err(failure) => Err(failure),
    };

    let record = stand_ins.finish();
    Ok(TestResult {
        name: case.name.clone(),
        mismatches: expect::compare(&case.expect, &request, outcome, &record),
        log: record.log,
    })
}

/// As the gateway does before it finds a route.
fn normalize_path(request: &mut Request) -> Result<(), Failure> {
    let normal = path::normalize(request.path())?;
    request.uri = path::with_query(&normal, request.uri.query()).parse()?;
    request.ctx.original_uri = request.uri.clone();
    Ok(())
}
