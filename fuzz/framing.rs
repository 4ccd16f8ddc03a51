//! `make fuzz`: the input is a connection's requests or, if it starts as one does, a response.

#![no_main]

#[path = "../tests/gateway/wire/framing/check.rs"]
mod check;
#[path = "../tests/gateway/wire/framing/oracles.rs"]
mod oracles;
#[path = "../tests/gateway/wire/framing/ours.rs"]
mod ours;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    if input.starts_with(b"HTTP/") {
        check::response(input, &http::Method::GET);
        check::response(input, &http::Method::HEAD);
    } else {
        check::requests(input);
    }
});
