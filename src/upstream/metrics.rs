//! The metrics of each instance. A scrape reads them from the services in use, so they go when the instance does.

use std::collections::BTreeMap;

use super::status::InstanceStatus;
use super::{Services, Upstream};
use crate::telemetry::exposition::Family;

/// Each has 24 series, and one more for each cause of its failures.
const MAX_EXPORTED_INSTANCES: usize = 500;

pub fn render_instance_metrics(services: &Services) -> String {
    let mut instances = instances_of(services);
    let total = instances.len();
    // Past the bound, those that someone on call would look for are kept.
    instances.sort_by_key(|(_, instance)| {
        let is_troubled = instance.drained || instance.last_failure.is_some();
        (!is_troubled, instance.requests == 0)
    });
    instances.truncate(MAX_EXPORTED_INSTANCES);

    let counter = |name, help| Family::new(name, "counter", help);
    let mut requests = counter("tidegate_instance_requests_total", "Calls to an instance");
    let mut failures = counter(
        "tidegate_instance_failures_total",
        "Calls that got no whole response",
    );
    let mut server_errors = counter("tidegate_instance_5xx_total", "Responses with a 5xx");
    let mut abandoned = counter(
        "tidegate_instance_abandoned_total",
        "Calls that the client gave up on before the response's head",
    );
    let mut latency = Family::new(
        "tidegate_instance_latency_seconds",
        "histogram",
        "From a call's start to the response's head, or to the end of a stall",
    );
    let mut drained = Family::new(
        "tidegate_instance_drained",
        "gauge",
        "1 while it is drained",
    );
    let mut left_out = Family::new(
        "tidegate_instances_not_exported",
        "gauge",
        "Instances that have no metrics, because there are too many",
    );
    left_out.add(&[], total - instances.len());
    for (service, instance) in &instances {
        // Prometheus gives the label `instance` to the gateway itself.
        let labels = [("service", *service), ("upstream", &*instance.uri)];
        requests.add(&labels, instance.requests);
        for (cause, count) in &instance.causes {
            failures.add(&[labels[0], labels[1], ("cause", cause)], count);
        }
        server_errors.add(&labels, instance.server_errors);
        abandoned.add(&labels, instance.abandoned);
        latency.add_histogram(&labels, &instance.latency.cumulative());
        drained.add(&labels, u8::from(instance.drained));
    }
    [
        requests,
        failures,
        server_errors,
        abandoned,
        latency,
        drained,
        left_out,
    ]
    .map(Family::into_text)
    .concat()
}

/// A service that is called both as `lb://` and as `lb:https://` may have one instance twice.
fn instances_of(services: &Services) -> Vec<(&str, InstanceStatus)> {
    let mut all = BTreeMap::new();
    for ((name, _), upstream) in services {
        if let Upstream::Service(service) = upstream {
            for instance in service.instance_statuses() {
                all.insert((name.as_str(), instance.uri.clone()), instance);
            }
        }
    }
    all.into_iter()
        .map(|((name, _), instance)| (name, instance))
        .collect()
}
