//! An instance, as its service lists it now.

use std::sync::Arc;

use super::instance::Instance;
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
