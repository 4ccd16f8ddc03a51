//! What the controller is told of a call, and what it is asked to stay within.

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

/// A method and a path, hashed so that no client can make the table grow. Two that collide are judged as one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Endpoint(pub u8);

impl Endpoint {
    pub const COUNT: usize = 256;

    pub fn index(self) -> usize {
        self.0.into()
    }

    /// A segment with a digit in it is taken for an id, so `/orders/7` and `/orders/8` are one endpoint.
    pub fn of(method: &str, path: &str) -> Self {
        let names = path.split('/').filter(|segment| !is_id(segment));
        let hash = names.chain([method]).fold(0, |hash, name| {
            xxhash_rust::xxh3::xxh3_64_with_seed(name.as_bytes(), hash)
        });
        Self(hash as u8)
    }
}

fn is_id(segment: &str) -> bool {
    let is_version = matches!(
        segment.as_bytes(),
        [b'v' | b'V', b'0'..=b'9'] | [b'v' | b'V', b'0'..=b'9', b'0'..=b'9']
    );
    !is_version && segment.bytes().any(|byte| byte.is_ascii_digit())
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn paths_that_differ_only_in_an_id_are_one_endpoint() {
        assert_eq!(
            Endpoint::of("GET", "/orders/7/items"),
            Endpoint::of("GET", "/orders/9f2c/items")
        );
        assert_ne!(
            Endpoint::of("GET", "/orders/7/items"),
            Endpoint::of("GET", "/orders/7/events")
        );
        assert_ne!(
            Endpoint::of("GET", "/v1/orders"),
            Endpoint::of("GET", "/v2/orders")
        );
        assert_ne!(
            Endpoint::of("GET", "/orders"),
            Endpoint::of("POST", "/orders")
        );
    }
}
