//! Feeds any bytes to each parser of our own, and checks what must hold whatever they are. The fuzzer uses it too.

mod bodies;
mod files;
mod heads;
mod sheets;
mod texts;

use std::sync::{Arc, LazyLock};

use tidegate::internals::config::Report;
use tidegate::internals::message::{Peer, Request};
use tidegate::internals::route::{Catalog, Runtime, Table, load};

pub struct Parser {
    pub name: &'static str,
    /// Sound inputs to start from.
    pub seeds: &'static [&'static str],
    pub feed: fn(&[u8]),
}

pub fn parsers() -> impl Iterator<Item = &'static Parser> {
    let groups = [
        texts::PARSERS,
        heads::PARSERS,
        bodies::PARSERS,
        files::PARSERS,
        sheets::PARSERS,
    ];
    groups.into_iter().flatten()
}

pub fn request(start: &str, target: &[u8]) -> Option<Request> {
    let target = [
        start,
        str::from_utf8(target.strip_prefix(b"/").unwrap_or(target)).ok()?,
    ]
    .concat()
    .parse()
    .ok()?;
    let host = [(
        http::header::HOST,
        http::HeaderValue::from_static("a.b.example.com"),
    )]
    .into_iter()
    .collect();
    Some(Request::new(
        Arc::new(Peer::new(([10, 0, 0, 1], 1).into(), false)),
        http::Method::GET,
        target,
        host,
    ))
}

pub fn compile(file: impl Into<Vec<u8>>) -> Option<Table> {
    let runtime = Arc::new(Runtime::for_dry_run(Arc::default()));
    load(
        Report::new("/nowhere/fuzz"),
        Ok(file.into()),
        &[],
        &Catalog::built_in(),
        Some(runtime),
    )
    .ok()
    .map(|compiled| compiled.table)
}

static TOKIO: LazyLock<tokio::runtime::Runtime> = LazyLock::new(|| {
    tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()
        .unwrap()
});

fn scratch_folder() -> tempfile::TempDir {
    let parent = option_env!("CARGO_TARGET_TMPDIR").map_or_else(std::env::temp_dir, Into::into);
    tempfile::tempdir_in(parent).unwrap()
}

/// The first line of an input, and the rest.
fn two_parts(input: &[u8]) -> (String, String) {
    let text = String::from_utf8_lossy(input);
    let (first, rest) = text.split_once('\n').unwrap_or((&text, ""));
    (first.to_owned(), rest.to_owned())
}
