//! One service's series.

use crate::telemetry::metrics::{EJECTIONS, FAILOVERS, SERVICE_IN_FLIGHT, SERVICE_INSTANCES};
use crate::telemetry::{Counters, Gauges, Series};

pub struct ServiceMeter {
    pub instances: Gauges,
    pub in_flight: Gauges,
    pub ejections: Counters,
    pub failovers: Counters,
}

impl ServiceMeter {
    pub fn new(service: &str) -> Self {
        Self {
            instances: Series::new(&*SERVICE_INSTANCES, service),
            in_flight: Series::new(&*SERVICE_IN_FLIGHT, service),
            ejections: Series::new(&*EJECTIONS, service),
            failovers: Series::new(&*FAILOVERS, service),
        }
    }
}
