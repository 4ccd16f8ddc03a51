//! What happened in a scenario.

use crate::limit::shared::query::{KeyQuery, KeyReply};

#[derive(Clone, Copy, Debug)]
pub struct Admission {
    /// When it was decided, and when it went on. A leaky bucket holds it in between.
    pub time: f64,
    pub departure: f64,
    /// When it gave its slot back, if it held one.
    pub end: f64,
    pub gateway: usize,
    pub node: u64,
    /// The size of the fleet, as its gateway knew it.
    pub nodes: u32,
    /// It had to pass the gateway's share: in an outage, or just after.
    pub is_in_share: bool,
    /// In a sliding window, when it did. It may have waited for Redis after that.
    pub share_stamp: f64,
    /// If it was decided in an outage: a number that is the same until its process has an answer again.
    pub outage: Option<u32>,
}

/// What Redis was asked or had done to it, so that it can be played to a real one.
pub enum Exchange {
    Answered {
        node: u64,
        query: Box<KeyQuery>,
        answer: KeyReply,
        was_missing: bool,
    },
    RolledBack,
}

#[derive(Default)]
pub struct Outcome {
    /// The time of each request, and its gateway.
    pub arrivals: Vec<(f64, usize)>,
    pub admissions: Vec<Admission>,
    pub refusals: usize,
    /// Requests that a stopping gateway took with it.
    pub dropped: usize,
    /// What Redis handed out in replies that never arrived, or was to get back in calls that failed.
    pub unanswered: f64,
    /// When each gateway last had an answer for the key.
    pub answered_at: [f64; 5],
    /// Redis's count at the end.
    pub counted: f64,
    pub exchanges: Vec<Exchange>,
}
