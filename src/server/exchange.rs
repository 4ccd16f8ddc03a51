//! One request, from its head to the last byte of its answer. All traffic takes this path.

use std::pin::pin;

use crate::config::LogFormat;
use crate::gateway::{self, Gateway};
use crate::message::{Body, Failure};
use crate::telemetry::access_log::{self, Ending, Visitor};
use crate::telemetry::trace;
use crate::wire::{Downstream, Incoming};

pub async fn run(gateway: &Gateway, client: &mut impl Downstream, mut incoming: Incoming) {
    let (table, request) = (gateway.table(), &mut incoming.request);
    gateway.identify(&table, request);
    let span = gateway.tracer.as_ref().map(|tracer| tracer.begin(request));
    let visitor = (table.settings.access_log == Some(LogFormat::Combined)).then(|| Box::new(Visitor::of(request)));
    let route = incoming.flaw.map_or_else(|| gateway.route(&table, request), Err);
    let outcome = match route {
        Ok(route) => client.unless_gone(pin!(table.chain(route).run(request))).await,
        Err(failure) => Err(failure),
    };
    // A body that nothing took will never be read, and the connection should know.
    (request.body, request.ctx.tunnel) = (Body::default(), None);

    let failure = outcome.as_ref().err().copied();
    let response = gateway::finish(outcome, &mut request.ctx, &table.settings);
    let mut ending = Ending { status: failure.map_or(response.status, Failure::status), failure, bytes: 0 };
    if failure != Some(Failure::ClientGone) {
        let sent = client.send(&request.method, response).await;
        (ending.bytes, ending.failure) = (sent.bytes, failure.or(sent.failure));
    }

    let (id, meter) = route.map_or(("", &table.unrouted), |route| (&route.description.route_id, &route.meter));
    let took = request.ctx.started.elapsed();
    meter.record(&ending, took);
    if table.is_spring {
        meter.spring.record(&request.method, ending.status, request.ctx.started, took);
    }
    if let Some(span) = span {
        trace::end(span, request, id, &ending);
    }
    match visitor {
        Some(visitor) => access_log::write_combined(request, &visitor, incoming.protocol, &ending),
        None if table.settings.access_log.is_some() => access_log::write_json(request, id, &ending),
        None => {}
    }
}
