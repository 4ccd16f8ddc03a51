//! Fills the index of Chinese and Japanese titles in the background. Searches do not wait for it.

use std::time::Duration;

use crate::store::{self, Store};
use crate::telemetry::OutageLog;

const BETWEEN_STEPS: Duration = Duration::from_millis(20);
const BETWEEN_RUNS: Duration = Duration::from_secs(2);
/// So many new links since the last look are an import, which should have the database to itself.
const IMPORT_SIZE: i64 = 500;

pub async fn run(store: &Store) {
    let outage = OutageLog::default();
    let mut newest = None;
    loop {
        tokio::time::sleep(BETWEEN_RUNS).await;
        match catch_up(store, &mut newest).await {
            Ok(()) => outage.succeeded("titles are indexed again"),
            Err(error) => outage.failed(format_args!(
                "titles are not being indexed, which slows searches: {}",
                store::describe(&error)
            )),
        }
    }
}

/// `newest` is the highest id at the last look.
async fn catch_up(store: &Store, newest: &mut Option<i64>) -> store::Result<()> {
    loop {
        let mut session = store.read().await?;
        let goal = session.title_goal().await?;
        let before = newest.replace(goal.last_link);
        let is_importing = before.is_some_and(|before| goal.last_link - before >= IMPORT_SIZE);
        if is_importing || session.are_titles_indexed(goal).await? {
            return Ok(());
        }
        drop(session);
        let mut session = store.write().await?;
        session.index_titles().await?;
        session.commit().await?;
        drop(session);
        tokio::time::sleep(BETWEEN_STEPS).await;
    }
}
