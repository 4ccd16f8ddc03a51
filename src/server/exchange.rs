//! One request, from its head to the last byte of its answer. All traffic takes this path.

use std::pin::pin;

use http::StatusCode;

use crate::config::LogFormat;
use crate::gateway::{self, Gateway};
use crate::message::{Body, Failure, Response};
use crate::telemetry::access_log::{self, Ending, Visitor};
use crate::telemetry::trace;
use crate::wire::{Downstream, Incoming};

pub async fn run(gateway: &Gateway, client: &mut impl Downstream, incoming: &mut Incoming) {
    let table = gateway.table();
    let request = &mut incoming.request;
    gateway.identify(&table, request);
    let span = gateway.tracer.as_ref().map(|tracer| tracer.begin(request));
    let log_format = table.settings.access_log;
    let visitor = (log_format == Some(LogFormat::Combined)).then(|| Box::new(Visitor::of(request)));

    let mut meter = &table.unrouted;
    let mut routed = None;
    let outcome = match incoming.flaw {
        Some(flaw) => Err(flaw),
        None if request.uri.is_asterisk() => Ok(Response::empty(StatusCode::OK)),
        None if let Some(redirect) = gateway.redirect_to_https(&table, request) => redirect,
        None => match gateway.route(&table, request) {
            Ok(route) => {
                meter = &route.meter;
                routed = Some(route);
                client
                    .unless_gone(pin!(table.chain(route).run(request)))
                    .await
            }
            Err(failure) => table.answer_unrouted(failure, request),
        },
    };
    // A body that nothing took will never be read, and the connection should know.
    request.body = Body::default();
    request.ctx.tunnel = None;

    let failure = outcome.as_ref().err().copied();
    gateway.note_refusal(routed, request, failure);
    // Taken first, since `errors` or gRPC may give the client another.
    let status = match &outcome {
        Ok(response) => response.status,
        Err(failure) => failure.status(),
    };
    let usage = &gateway.runtime.usage;
    usage.count_request(&request.ctx, meter.route_id(), failure);
    let response = gateway::finish(outcome, request, &table.settings);
    // An answer may stream for days, and must not keep every route and cache of a replaced table alive.
    let meter = meter.clone();
    let is_spring = table.is_spring;
    drop(table);

    let mut ending = Ending {
        status,
        failure,
        bytes: 0,
    };
    if failure != Some(Failure::ClientGone) {
        let sent = client.send(&request.method, response).await;
        ending.bytes = sent.bytes;
        ending.failure = failure.or(sent.failure);
    }

    usage.count_cost(&request.ctx, meter.route_id());
    let took = request.ctx.started.elapsed();
    meter.record(&ending, took);
    if let Some(cause) = request.ctx.fallback_cause {
        meter.record_fallback(cause, &ending);
    }
    if is_spring {
        meter
            .spring
            .record(&request.method, ending.status, request.ctx.started, took);
    }
    if let Some(span) = span {
        trace::end(span, request, meter.route_id(), &ending);
    }
    match visitor {
        Some(visitor) => access_log::write_combined(request, &visitor, incoming.protocol, &ending),
        None if log_format.is_some() => access_log::write_json(request, meter.route_id(), &ending),
        None => {}
    }
}
