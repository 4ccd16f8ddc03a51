//! The tokens that a model's response reports.

use std::sync::LazyLock;

use super::Call;
use crate::filter::limit::cost::finder::Paths;
use crate::filter::limit::cost::members::members;
use crate::filter::limit::cost::meter::Found;
use crate::filter::limit::cost::parse_amount;

const AT_START: usize = 0;
const FINISH_REASON: usize = 1;
/// The two above are positions in this.
static PATHS: LazyLock<Paths> = LazyLock::new(|| {
    let paths = [
        "message.usage",
        "choices.0.finish_reason",
        "usage",
        "response.usage",
    ];
    Paths::parse(&paths).unwrap_or_default()
});

#[derive(Default)]
pub struct Usage {
    /// Each is a running total, so a later report takes the place of an earlier one.
    total: Option<u64>,
    input: u64,
    output: u64,
    /// Anthropic counts these two apart from the input, and OpenAI within it.
    cache_written: u64,
    cache_read: u64,
    /// There has been a report, besides the one that opens Anthropic's stream.
    is_reported: bool,
    /// It came in an event after which nothing is generated. Some servers report in every event.
    is_final: bool,
    event: Event,
    events: u64,
    estimated_input: u64,
    pub is_done: bool,
}

#[derive(Default)]
struct Event {
    has_report: bool,
    is_unfinished: bool,
}

impl Usage {
    pub fn paths() -> &'static Paths {
        &PATHS
    }

    pub fn new(call: &Call) -> Self {
        Self {
            estimated_input: call.input_tokens,
            ..Self::default()
        }
    }

    pub fn note(&mut self, found: Found) {
        match found {
            Found::Value(FINISH_REASON, reason) => self.event.is_unfinished = reason == b"null",
            Found::Value(path, report) => {
                if self.read_report(report) && path != AT_START {
                    self.is_reported = true;
                    self.event.has_report = true;
                }
            }
            Found::EndOfEvent => {
                let event = std::mem::take(&mut self.event);
                if event.has_report || event.is_unfinished {
                    self.is_final = !event.is_unfinished;
                }
                self.events += 1;
            }
            Found::EndOfStream => self.is_done = true,
        }
    }

    /// Returns whether it had any count.
    fn read_report(&mut self, report: &[u8]) -> bool {
        let mut has_count = false;
        for member in members(str::from_utf8(report).unwrap_or_default()) {
            let Some(count) = parse_amount(member.value.as_bytes()) else {
                continue;
            };
            match &*member.name {
                "total_tokens" => self.total = Some(count),
                "prompt_tokens" | "input_tokens" => self.input = count,
                "completion_tokens" | "output_tokens" => self.output = count,
                "cache_creation_input_tokens" => self.cache_written = count,
                "cache_read_input_tokens" => self.cache_read = count,
                _ => continue,
            }
            has_count = true;
        }
        has_count
    }

    fn reported(&self) -> u64 {
        let sum = self.input + self.output + self.cache_written + self.cache_read;
        self.total.unwrap_or(sum)
    }

    /// A client may leave once it has the final report, as the SDKs do.
    pub fn total(&self, is_complete: bool) -> Option<u64> {
        let is_known = self.is_final || (is_complete && self.is_reported);
        is_known.then(|| self.reported())
    }

    /// An event counts as a token, so that leaving just before the report does not make a long stream cheap.
    pub fn so_far(&self) -> u64 {
        let input = match self.input + self.cache_written + self.cache_read {
            0 if self.events > 0 => self.estimated_input,
            reported => reported,
        };
        self.reported().max(input + self.events)
    }
}
