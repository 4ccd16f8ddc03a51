//! Lua scripts as filters.

mod calls;
mod examples;
mod interface;
mod libraries;
mod loading;
mod sandbox;
mod testing;

use std::path::Path;

use crate::support::*;

/// A script whose function has this body, which starts on line 2.
fn script(body: &str) -> String {
    format!("return function(request, chain, args)\n{body}\nend\n")
}

fn write_files(directory: &Path, files: &[(&str, &str)]) {
    for (name, text) in files {
        let path = directory.join(name);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, text).unwrap();
    }
}

/// With one worker, so that all requests meet the same Lua state.
fn start_with_files(yaml: &str, files: &[(&str, &str)]) -> Gateway {
    Gateway::start_with(|directory, _| {
        let file = Gateway::file(&format!("server.workers: 1\n---\n{yaml}"));
        write_files(directory, &[("gateway.yaml", &file)]);
        write_files(directory, files);
    })
}

/// The script is `Own`, in own.lua, with these further `settings`. Its CPU time suits a debug build.
pub fn start_own(settings: &str, yaml: &str, body: &str) -> Gateway {
    let timeout = if settings.contains("timeout") {
        ""
    } else {
        "timeout: 5s,"
    };
    let yaml = format!("scripts:\n  Own: {{file: own.lua, {timeout} {settings}}}\n{yaml}");
    start_with_files(&yaml, &[("own.lua", &script(body))])
}

fn before(upstream: impl std::fmt::Display, body: &str) -> Gateway {
    start_own("", &route(upstream, "Own"), body)
}

fn post(gateway: &Gateway, target: &str, headers: &[&str], body: &str) -> Message {
    gateway
        .connect()
        .begin(&format!("POST {target}"), headers, body)
        .read()
}

/// Runs a command in a folder with these files.
fn run_with_files(files: &[(&str, &str)], arguments: &[&str]) -> Output {
    let directory = tempfile::tempdir().unwrap();
    write_files(directory.path(), files);
    run(directory.path(), arguments)
}

#[track_caller]
fn assert_says(output: &Output, code: i32, text: &str) {
    assert!(
        output.code == code && output.text.contains(text),
        "{}: {}",
        output.code,
        output.text
    );
}

/// Runs Lua that checks itself with `assert`. `fails(text, f, ...)` asserts that `f` raises an error with that text.
#[track_caller]
fn assert_lua(code: &str) {
    let fails = "local function fails(text, ...) local ok, cause = pcall(...) \
        assert(not ok and string.find(cause, text, 1, true), tostring(cause)) end";
    let body = format!("{fails} {code}\nreturn {{status = 204}}");
    let test = "{script: own.lua, timeout: 10s, now: 2000000000, args: {list: [a]}, tests: [{name: lua, expect: {status: 204}}]}";
    let files = [("own.lua", &*script(&body)), ("own.yaml", test)];
    assert_says(
        &run_with_files(&files, &["script", "test", "own.yaml"]),
        0,
        "1 passed",
    );
}
