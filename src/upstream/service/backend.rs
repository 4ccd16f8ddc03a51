//! An instance, as its service lists it now.

use std::sync::Arc;

use super::instance::Instance;
use crate::telemetry::tail::host_and_port;
use crate::upstream::call::Host;
use crate::upstream::discovery::Metadata;

pub struct Backend {
    pub instance: Arc<Instance>,
    pub host: Arc<Host>,
    pub weight: f64,
    /// Those with a higher one stand by.
    pub priority: u16,
    pub metadata: Metadata,
}

impl Backend {
    /// What an operator drains it by, whatever its scheme.
    pub fn host_and_port(&self) -> &str {
        host_and_port(&self.host.name)
    }
}
