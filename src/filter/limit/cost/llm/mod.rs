//! `llm-tokens`: what a call to a language model costs.
//!
//! | API | In a whole response | In a stream |
//! |---|---|---|
//! | OpenAI's chat and completions | `usage.total_tokens` | the same in a last event with no `choices`, if the request has `stream_options.include_usage` |
//! | OpenAI's embeddings | `usage.total_tokens` | |
//! | OpenAI's Responses | `usage.total_tokens` | `response.usage` of the last event |
//! | Anthropic's Messages | the input, output and both cache counts of `usage` | `message.usage` at the start, and then running totals in `usage` |
//!
//! `request` makes the estimate and asks for the usage, `usage` reads it, and `hide` takes it out again.

mod hide;
mod request;
mod usage;

pub use hide::hide_usage;
pub use request::{Call, prepare};
pub use usage::Usage;
