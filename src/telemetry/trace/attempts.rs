//! A client span for each call to an upstream.
//!
//! It starts before the call, since the upstream must be told its id. It ends with the request, at the time that the
//! request's record of its attempts gives, because a call may be dropped at any point.

use std::time::{Instant, SystemTime};

use opentelemetry::trace::{Span as _, SpanContext, SpanKind, Status, TraceContextExt, Tracer};
use opentelemetry::{Context, KeyValue};
use opentelemetry_sdk::trace::{SdkTracer, Span};

use super::{TRACEPARENT, make_parent};
use crate::message::{Attempt, Failure, FailureCause, Request, headers};
use crate::telemetry::Ending;
use crate::telemetry::tail::host_and_port;

/// Only a sampled request has them.
pub(super) struct AttemptSpans {
    tracer: SdkTracer,
    parent: SpanContext,
    /// By the attempts' positions. One that a copy of the request made has none yet.
    spans: Vec<Option<Span>>,
}

impl AttemptSpans {
    pub fn new(tracer: SdkTracer, parent: SpanContext) -> Self {
        Self {
            tracer,
            parent,
            spans: Vec::new(),
        }
    }

    fn start(&self, time: SystemTime) -> Span {
        let parent = Context::new().with_remote_span_context(self.parent.clone());
        self.tracer
            .span_builder("attempt")
            .with_kind(SpanKind::Client)
            .with_start_time(time)
            .start_with_context(&self.tracer, &parent)
    }

    pub fn end(mut self, request: &Request, ending: &Ending) {
        let attempts = &request.ctx.attempts;
        for (position, attempt) in attempts.all().enumerate() {
            let started = wall_time(attempt.started);
            let begun = self.spans.get_mut(position).and_then(Option::take);
            let mut span = begun.unwrap_or_else(|| self.start(started));
            // The last one goes on while its body streams, which may still break.
            let gave_response = position + 1 == attempts.count() && attempt.status().is_some();
            let (failure, ended) = if gave_response {
                let failure = ending.failure.filter(|failure| failure.cause().is_some());
                (failure, SystemTime::now())
            } else {
                (attempt.failure(), started + attempt.took)
            };
            span.update_name(request.method.to_string());
            span.set_attribute(KeyValue::new(
                "http.request.method",
                request.method.to_string(),
            ));
            describe(&mut span, attempt, position, failure);
            span.end_with_timestamp(ended);
        }
    }
}

/// Call it just before an attempt begins.
pub fn begin_attempt(request: &mut Request) {
    let Some(all) = request.ctx.state.get_mut::<AttemptSpans>() else {
        return;
    };
    let span = all.start(SystemTime::now());
    // A filter may have removed the header, or put another trace in it.
    let trace_id = all.parent.trace_id().to_string();
    let given = request.headers.get(TRACEPARENT);
    if given.is_some_and(|value| value.to_str().is_some_and(|text| text.contains(&trace_id))) {
        make_parent(&span, &mut request.headers);
    }
    all.spans.resize_with(request.ctx.attempts.count(), || None);
    all.spans.push(Some(span));
}

fn describe(span: &mut Span, attempt: &Attempt, position: usize, failure: Option<Failure>) {
    let (host, port) = headers::split_port(host_and_port(&attempt.upstream));
    span.set_attribute(KeyValue::new("server.address", host.to_owned()));
    if let Some(port) = port.and_then(|port| port.parse::<i64>().ok()) {
        span.set_attribute(KeyValue::new("server.port", port));
    }
    if position > 0 {
        span.set_attribute(KeyValue::new("http.request.resend_count", position as i64));
    }
    if let Some(status) = attempt.status() {
        let code = i64::from(status.as_u16());
        span.set_attribute(KeyValue::new("http.response.status_code", code));
    }
    let error_type = match failure {
        Some(failure) => {
            let name = failure.cause().map_or(failure.reason(), FailureCause::name);
            Some(name.to_owned())
        }
        None => attempt
            .status()
            .filter(|status| status.is_server_error())
            .map(|status| status.as_str().to_owned()),
    };
    if let Some(error_type) = error_type {
        span.set_attribute(KeyValue::new("error.type", error_type));
        span.set_status(Status::error(""));
    }
}

fn wall_time(moment: Instant) -> SystemTime {
    SystemTime::now() - moment.elapsed()
}
