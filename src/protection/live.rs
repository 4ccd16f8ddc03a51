//! The running gateway's protection, as a dry run may read it.

use std::sync::Arc;

use tokio::runtime::Handle;

use super::Protection;

#[derive(Clone)]
pub struct LiveState {
    pub protection: Arc<Protection>,
    /// The admin API's. A dry run's own runtime has no sockets, so that nothing else can call out.
    runtime: Handle,
}

impl LiveState {
    /// Call it on the runtime that is to do the reading.
    pub fn new(protection: Arc<Protection>) -> Self {
        Self {
            protection,
            runtime: Handle::current(),
        }
    }

    /// Runs a read that may need Redis or the database. `None` if the gateway is stopping.
    pub async fn read<T: Send + 'static>(
        &self,
        reading: impl Future<Output = T> + Send + 'static,
    ) -> Option<T> {
        self.runtime.spawn(reading).await.ok()
    }
}
