//! `make fuzz`: the first byte picks a parser, and the rest is its input.

#![no_main]

#[path = "../tests/gateway/parsers/feed.rs"]
mod feed;

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    if let [choice, input @ ..] = data {
        feed::PARSERS[usize::from(*choice) % feed::PARSERS.len()].1(input);
    }
});
