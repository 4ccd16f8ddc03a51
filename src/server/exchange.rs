//! One request, from its head to the last byte of its answer. All traffic takes this path.

use std::pin::pin;
use std::time::Duration;

use http::StatusCode;

use crate::config::LogFormat;
use crate::gateway::{self, Gateway};
use crate::message::{Body, Failure, Request, Response};
use crate::telemetry::access_log::{self, Visitor};
use crate::telemetry::{Ending, Line, trace};
use crate::wire::{Downstream, Incoming};

pub async fn run(gateway: &Gateway, client: &mut impl Downstream, incoming: &mut Incoming) {
    let table = gateway.table();
    let request = &mut incoming.request;
    gateway.identify(&table, request);
    let span = gateway.tracer.as_ref().map(|tracer| tracer.begin(request));
    let log_format = table.settings.access_log;
    let visitor = (log_format == Some(LogFormat::Combined)).then(|| Box::new(Visitor::of(request)));

    let mut routed = None;
    let outcome = match incoming.flaw {
        Some(flaw) => Err(flaw),
        None if request.uri.is_asterisk() => Ok(Response::empty(StatusCode::OK)),
        None if let Some(search) = gateway.find_challenge(&table, request)
            && let Some(answer) = search.await =>
        {
            Ok(answer)
        }
        None if let Some(redirect) = gateway.redirect_to_https(&table, request) => redirect,
        None => match gateway.route(&table, request) {
            Ok(route) => {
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
    request.ctx.attempts.end(&outcome);

    let failure = outcome.as_ref().err().copied();
    gateway.note_refusal(routed, request, failure);
    // Taken first, since `errors` or gRPC may give the client another.
    let status = match &outcome {
        Ok(response) => response.status,
        Err(failure) => failure.status(),
    };
    let meter = routed.map_or(&table.unrouted, |route| &route.meter);
    let usage = &gateway.runtime.usage;
    usage.count_request(&request.ctx, meter.route_id(), failure);
    let outcome = table.with_visitor_page(outcome, routed, request);
    let response = gateway::finish(outcome, request, &table.settings);
    // An answer may stream for days, and must not keep every route and cache of a replaced table alive.
    let meter = meter.clone();
    let is_spring = table.is_spring;
    drop(table);

    let mut ending = Ending {
        status,
        failure,
        grpc_status: None,
        bytes: 0,
        took: Duration::ZERO,
    };
    if failure != Some(Failure::ClientGone) {
        let sent = client.send(&request.method, response).await;
        ending.bytes = sent.bytes;
        ending.grpc_status = sent.grpc_status;
        ending.failure = failure.or(sent.failure);
    }

    usage.count_cost(&request.ctx, meter.route_id());
    let ctx = &request.ctx;
    ending.took = ctx.started.elapsed();
    meter.record(ctx, &ending);
    gateway.traffic.record(ctx, &ending);
    if is_spring {
        meter
            .spring
            .record(&request.method, ending.status, ctx.started, ending.took);
    }
    if let Some(span) = span {
        trace::end(span, request, meter.route_id(), &ending);
    }
    if let Some(visitor) = visitor {
        access_log::write_combined(request, &visitor, incoming.protocol, &ending);
    }
    let logs_json = log_format == Some(LogFormat::Json);
    publish_line(gateway, request, meter.route_id(), &ending, logs_json);
}

/// No line is made of a request that went well, unless it is logged or someone watches.
fn publish_line(
    gateway: &Gateway,
    request: &Request,
    route: &str,
    ending: &Ending,
    logs_json: bool,
) {
    let is_failure = ending.shows_failure(&request.ctx);
    let is_for_tail = is_failure || gateway.tail.is_watched();
    if !logs_json && !is_for_tail {
        return;
    }
    let line = Line::new(request, route, ending);
    if logs_json {
        access_log::write_json(&line);
    }
    if is_for_tail {
        gateway.tail.publish(line, is_failure);
    }
}
