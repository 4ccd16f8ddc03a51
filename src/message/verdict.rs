//! What a call says about its upstream. Health, breakers, Retry and AdaptiveLimit all ask here.
//!
//! A call is judged at its head, and again at its end if a body follows. Take a gRPC call with `grpc-timeout: 2S`
//! whose head is 200:
//!
//! | Then | Verdict |
//! |---|---|
//! | trailers with `grpc-status: 14` | answered with 503 |
//! | the stream is reset after 1 s | failed |
//! | the stream is reset after 2 s | unknown: the upstream gave up when the caller told it to |
//! | the client leaves | answered with 200, as far as anyone saw |

use std::time::{Duration, Instant};

use http::StatusCode;

use super::{BodyEnd, Failure, FailureCause, Headers, Outcome, Request, Response, grpc};

/// A response of no stated length that lasts this long is a stream of events. Those all break when their instance
/// is replaced, which says nothing about the calls that are made now.
const LONG_LIVED: Duration = Duration::from_secs(10);
/// Servers round a deadline, or keep a tenth of it for the way back.
const MIN_DEADLINE_MARGIN: Duration = Duration::from_millis(10);
const MAX_DEADLINE_MARGIN: Duration = Duration::from_millis(100);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Verdict {
    /// With this status, or the one that its `grpc-status` stands for. The settings say which statuses are failures.
    Answered(StatusCode),
    Failed(Failure),
    /// The caller or one of the gateway's own rules ended the call.
    Unknown,
}

impl std::fmt::Display for Verdict {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        match self {
            Self::Answered(status) => write!(out, "status {}", status.as_u16()),
            Self::Failed(failure) => write!(out, "{failure}"),
            Self::Unknown => out.write_str("no verdict"),
        }
    }
}

/// What must be known of a request to judge its call.
#[derive(Clone, Copy)]
pub struct Judge {
    is_grpc: bool,
    /// When the caller stops waiting, less a margin.
    deadline: Option<Instant>,
}

impl Judge {
    pub fn of(request: &Request) -> Self {
        let is_grpc = request.ctx.is_grpc;
        let timeout = if is_grpc {
            caller_timeout(request)
        } else {
            None
        };
        let deadline = timeout.and_then(|timeout| {
            let margin = (timeout / 10).clamp(MIN_DEADLINE_MARGIN, MAX_DEADLINE_MARGIN);
            request
                .ctx
                .started
                .checked_add(timeout.saturating_sub(margin))
        });
        Self { is_grpc, deadline }
    }

    pub fn deadline_has_passed(self) -> bool {
        self.deadline_passes_within(Duration::ZERO)
    }

    pub fn deadline_passes_within(self, wait: Duration) -> bool {
        self.deadline
            .is_some_and(|deadline| deadline.saturating_duration_since(Instant::now()) <= wait)
    }

    /// Puts a failure down to the caller if the call ended at the caller's own deadline.
    pub fn attribute(self, failure: Failure) -> Failure {
        let was_given_up =
            failure.is_break() || matches!(failure, Failure::UpstreamTimeout | Failure::NotGrpc);
        if was_given_up && self.deadline_has_passed() {
            Failure::DeadlineExceeded
        } else {
            failure
        }
    }

    pub fn at_head(self, outcome: &Outcome) -> Verdict {
        match outcome {
            Ok(response) => self.of_answer(response.status, Some(&response.headers)),
            Err(failure) => self.of_failure(*failure),
        }
    }

    /// Calls `report` once, when the body has ended, broken or been dropped. The response must be one that
    /// [`Response::may_still_fail`].
    pub fn at_end(self, response: &mut Response, report: impl FnOnce(Verdict) + Send + 'static) {
        let status = response.status;
        let streaming_since = response.body.length().is_none().then(Instant::now);
        let owes_status =
            self.is_grpc && status.is_success() && grpc::status(&response.headers).is_none();
        response.body.on_end(move |end| {
            let end = match end {
                BodyEnd::Complete(trailers)
                    if owes_status && trailers.and_then(grpc::status).is_none() =>
                {
                    BodyEnd::Broken(Failure::UpstreamBroke(FailureCause::BodyCut))
                }
                end => end,
            };
            let is_long_lived = streaming_since.is_some_and(|since| since.elapsed() >= LONG_LIVED);
            report(self.of_end(status, end, is_long_lived));
        });
    }

    fn of_end(self, status: StatusCode, end: BodyEnd<'_>, is_long_lived: bool) -> Verdict {
        match end {
            _ if is_long_lived => Verdict::Answered(status),
            BodyEnd::Complete(trailers) => self.of_answer(status, trailers),
            BodyEnd::Broken(failure) => self.of_failure(failure),
            BodyEnd::Dropped if self.deadline_has_passed() => Verdict::Unknown,
            BodyEnd::Dropped => Verdict::Answered(status),
        }
    }

    fn of_answer(self, status: StatusCode, fields: Option<&Headers>) -> Verdict {
        let code = fields
            .filter(|_| self.is_grpc && status.is_success())
            .and_then(grpc::status);
        let status = match code {
            Some(grpc::CANCELLED) => return Verdict::Unknown,
            Some(code) => grpc::http_status(code),
            None => status,
        };
        if status == StatusCode::GATEWAY_TIMEOUT && self.deadline_has_passed() {
            return Verdict::Unknown;
        }
        Verdict::Answered(status)
    }

    fn of_failure(self, failure: Failure) -> Verdict {
        let failure = self.attribute(failure);
        if failure.is_upstream_fault() {
            Verdict::Failed(failure)
        } else {
            Verdict::Unknown
        }
    }
}

fn caller_timeout(request: &Request) -> Option<Duration> {
    request
        .ctx
        .grpc_timeout
        .or_else(|| grpc::timeout(&request.headers))
}

impl Request {
    /// Tells the upstream of a gRPC call how much of the caller's time is left.
    pub(crate) fn shorten_deadline(&mut self) {
        if let Some(timeout) = caller_timeout(self).filter(|_| self.ctx.is_grpc) {
            self.ctx.grpc_timeout = Some(timeout);
            grpc::set_timeout(
                &mut self.headers,
                timeout.saturating_sub(self.ctx.started.elapsed()),
            );
        }
    }
}

impl Response {
    /// Whether more of the call is to come. A WebSocket's call is its handshake.
    pub(crate) fn may_still_fail(&self) -> bool {
        self.body.is_streaming() && self.status != StatusCode::SWITCHING_PROTOCOLS
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const IN_TIME: Judge = Judge {
        is_grpc: true,
        deadline: None,
    };

    fn too_late() -> Judge {
        Judge {
            is_grpc: true,
            deadline: Some(Instant::now()),
        }
    }

    fn with_trailers(judge: Judge, code: u8) -> Verdict {
        let mut trailers = Headers::default();
        trailers.insert(grpc::STATUS, http::HeaderValue::from(u16::from(code)));
        judge.of_end(StatusCode::OK, BodyEnd::Complete(Some(&trailers)), false)
    }

    #[test]
    fn a_passed_deadline_excuses_only_a_call_that_was_given_up() {
        assert_eq!(
            with_trailers(IN_TIME, 4),
            Verdict::Answered(StatusCode::GATEWAY_TIMEOUT)
        );
        assert_eq!(with_trailers(too_late(), 4), Verdict::Unknown);
        assert_eq!(
            with_trailers(too_late(), 14),
            Verdict::Answered(StatusCode::SERVICE_UNAVAILABLE)
        );
        assert_eq!(
            too_late().of_failure(Failure::UpstreamBroke(FailureCause::BodyCut)),
            Verdict::Unknown
        );
        assert_eq!(
            too_late().of_failure(Failure::UpstreamUnreachable(FailureCause::Dns)),
            Verdict::Failed(Failure::UpstreamUnreachable(FailureCause::Dns))
        );
    }

    #[test]
    fn a_long_lived_stream_that_breaks_has_not_failed() {
        let cut = |is_long_lived| {
            IN_TIME.of_end(
                StatusCode::OK,
                BodyEnd::Broken(Failure::UpstreamBroke(FailureCause::BodyCut)),
                is_long_lived,
            )
        };
        assert_eq!(
            cut(false),
            Verdict::Failed(Failure::UpstreamBroke(FailureCause::BodyCut))
        );
        assert_eq!(cut(true), Verdict::Answered(StatusCode::OK));
    }
}
