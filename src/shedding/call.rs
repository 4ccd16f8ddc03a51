//! What the controller is told of a call, and what it is asked to stay within.

use super::endpoints::Endpoint;

/// A length of time, or a moment on a steady clock.
pub type Seconds = f64;

#[derive(Clone, Copy, Debug)]
pub struct Bounds {
    pub floor: f64,
    pub ceiling: f64,
    pub latency_target: Option<Seconds>,
}

impl Default for Bounds {
    fn default() -> Self {
        Self {
            floor: 2.0,
            ceiling: 100_000.0,
            latency_target: None,
        }
    }
}

/// An admitted call. It goes back to the controller when the call ends.
#[derive(Clone, Copy, Debug)]
pub struct AdmittedCall {
    /// Calls are numbered in the order of their admission. One that passes by the limit has no number.
    pub number: Option<u64>,
    pub started: Seconds,
    pub endpoint: Endpoint,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum CallEnding {
    /// The latency leaves out the time that the client took to upload.
    Answered {
        latency: Seconds,
    },
    TimedOut,
    /// The client left, or its deadline passed.
    Abandoned,
    /// An error says nothing about capacity, and neither does an answer that no upstream gave.
    Other,
}

#[derive(Clone, Copy, Debug)]
pub enum Admission {
    Admit(AdmittedCall),
    /// Ask again in a moment.
    Hold,
    Shed(ShedCause),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ShedCause {
    Queue,
    Hanging,
    Ceiling,
    Pressure,
}

impl ShedCause {
    pub fn describe(self) -> &'static str {
        match self {
            Self::Queue => "requests are queueing at the upstream",
            Self::Hanging => "the calls to an endpoint are timing out",
            Self::Ceiling => "the calls in flight have reached `ceiling`",
            Self::Pressure => "the gateway is short of CPU or memory",
        }
    }
}
