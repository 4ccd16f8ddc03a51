//! What must hold of the codec for any bytes. The fuzzer uses it too.
//!
//! How the bytes are split changes nothing. Pingora and hyper read what we pass on as the messages that we took it
//! for. And given the sender's own bytes, they may stop sooner than we do, but never find another message.

use http::Method;

use super::oracles::{self, Message};
use super::ours;

/// What follows a response, to show an oracle that reads past its end.
const SENTINEL: &[u8] = b"HTTP/1.1 200 OK\r\nContent-Length: 1\r\n\r\n!";

/// Every way to cut `input` in two, and one byte at a time.
fn splits(input: &[u8]) -> impl Iterator<Item = Vec<&[u8]>> {
    let in_two = (1..input.len()).map(|at| vec![&input[..at], &input[at..]]);
    in_two.chain([input.chunks(1).collect()])
}

/// Returns how many requests were passed on.
pub fn requests(input: &[u8]) -> usize {
    let (accepted, passed_on) = ours::relay_requests(&[input]);
    for pieces in splits(input) {
        assert_eq!(
            ours::relay_requests(&pieces).0,
            accepted,
            "split as {pieces:?}"
        );
    }
    if accepted.is_empty() {
        return 0;
    }
    let (_, passed_on_slowly) = ours::relay_requests(&input.chunks(1).collect::<Vec<_>>());
    // The http crate refuses these, which nginx and we pass on.
    let is_too_lax = accepted
        .iter()
        .any(|request| request.start.contains(['"', '<', '>']));
    for (name, oracle) in oracles::FOR_REQUESTS {
        for (bytes, piece_size) in [(&passed_on, usize::MAX), (&passed_on_slowly, 1)] {
            let read = oracle(bytes, piece_size);
            let expected = if is_too_lax {
                &accepted[..read.len().min(accepted.len())]
            } else {
                &accepted[..]
            };
            assert_eq!(read, expected, "{name} on {}", bytes.escape_ascii());
        }
        for (own, theirs) in accepted.iter().zip(oracle(input, usize::MAX)) {
            assert_eq!(
                own.body,
                theirs.body,
                "{name} on the sender's {}",
                input.escape_ascii()
            );
        }
    }
    accepted.len()
}

/// Returns whether the response was passed on.
pub fn response(input: &[u8], method: &Method) -> bool {
    let message =
        |pieces: &[&[u8]]| -> Option<Message> { Some(ours::relay_response(pieces, method)?.0) };
    let whole = message(&[input]);
    for pieces in splits(input) {
        assert_eq!(message(&pieces), whole, "split as {pieces:?}");
    }
    let Some((accepted, passed_on)) =
        ours::relay_response(&input.chunks(7).collect::<Vec<_>>(), method)
    else {
        return false;
    };
    for (name, oracle) in oracles::FOR_RESPONSES {
        for piece_size in [usize::MAX, 1] {
            let read = oracle(&[&passed_on, SENTINEL].concat(), piece_size, method);
            assert_eq!(
                read.as_ref(),
                Some(&accepted),
                "{name} on {}",
                passed_on.escape_ascii()
            );
        }
    }
    true
}
