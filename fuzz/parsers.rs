//! `make fuzz`: the first byte picks a parser, and the rest is its input. `ONLY=NAME` keeps to one parser.

#![no_main]

#[path = "../tests/gateway/parsers/feed/mod.rs"]
mod feed;
#[path = "../tests/gateway/import/workbook.rs"]
mod workbook;

use std::path::PathBuf;
use std::sync::LazyLock;

static CHOSEN: LazyLock<Vec<&feed::Parser>> = LazyLock::new(|| {
    let only = std::env::var("ONLY").ok();
    let is_chosen = |parser: &&feed::Parser| only.as_ref().is_none_or(|name| name == parser.name);
    let chosen: Vec<_> = feed::parsers().filter(is_chosen).collect();
    let names: Vec<_> = feed::parsers().map(|parser| parser.name).collect();
    assert!(!chosen.is_empty(), "the parsers are: {}", names.join(" "));
    chosen
});

/// The corpus is the first folder on the command line. A run that repeats one input has none.
fn add_seeds_to_corpus() {
    let mut arguments = std::env::args_os().skip(1).map(PathBuf::from);
    let Some(corpus) = arguments.find(|path| path.is_dir()) else {
        return;
    };
    for (choice, parser) in (0_u8..).zip(&*CHOSEN) {
        for (number, seed) in parser.seeds.iter().enumerate() {
            let file = corpus.join(format!("{}-{number}", parser.name));
            std::fs::write(file, [&[choice], seed.as_bytes()].concat()).unwrap();
        }
    }
}

libfuzzer_sys::fuzz_target!(init: add_seeds_to_corpus(), |data: &[u8]| {
    if let [choice, input @ ..] = data {
        (CHOSEN[usize::from(*choice) % CHOSEN.len()].feed)(input);
    }
});
