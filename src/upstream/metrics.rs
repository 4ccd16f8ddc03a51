//! The metrics of services, shards and mirrors.

use std::sync::LazyLock;

use prometheus::core::Collector;
use prometheus::{GaugeVec, IntCounterVec, Opts};

use crate::telemetry::{Counters, Gauges, Series};

macro_rules! families {
    ($($family:ident: $kind:ty = $name:literal, $help:literal, $labels:expr;)*) => {
        $(pub static $family: LazyLock<$kind> = LazyLock::new(|| exported(<$kind>::new(Opts::new($name, $help), &$labels)));)*
    };
}

families! {
    INSTANCES: GaugeVec = "tidegate_service_instances", "Instances that a service has", ["service"];
    IN_FLIGHT: GaugeVec = "tidegate_service_in_flight", "Calls to a service that are under way", ["service"];
    EJECTIONS: IntCounterVec = "tidegate_service_ejections_total", "Instances taken out for failing calls or checks", ["service"];
    FAILOVERS: IntCounterVec = "tidegate_service_failovers_total", "Requests moved on from an instance that took no connection", ["service"];
    DISCOVERY_ERRORS: IntCounterVec = "tidegate_discovery_errors_total", "Looks at DNS or a registry that failed", ["source"];
    SHARD_REQUESTS: IntCounterVec = "tidegate_shard_requests_total", "Requests sent to each shard", ["service", "shard", "kind"];
    MIGRATED_WRITES: IntCounterVec = "tidegate_shard_migrated_writes_total", "Writes sent to both shards of a move", ["service", "to", "result"];
    MIRRORED: IntCounterVec = "tidegate_mirrored_total", "Requests picked for a mirror", ["route", "result"];
}

fn exported<F: Collector + Clone + 'static>(family: prometheus::Result<F>) -> F {
    family.and_then(|family| prometheus::register(Box::new(family.clone())).map(|()| family)).expect("a sound metric")
}

pub struct ServiceMeter {
    pub instances: Gauges,
    pub in_flight: Gauges,
    pub ejections: Counters,
    pub failovers: Counters,
}

impl ServiceMeter {
    pub fn new(service: &str) -> Self {
        Self {
            instances: Series::new(&*INSTANCES, service),
            in_flight: Series::new(&*IN_FLIGHT, service),
            ejections: Series::new(&*EJECTIONS, service),
            failovers: Series::new(&*FAILOVERS, service),
        }
    }
}
