//! Removes old rows in small steps, so that other writers get their turn.

use std::fmt::Display;
use std::time::Duration;

use super::{Error, Session, Store};

const BETWEEN_STEPS: Duration = Duration::from_millis(20);
const BETWEEN_RUNS: Duration = Duration::from_hours(1);
const AFTER_FAILURE: Duration = Duration::from_mins(1);

pub trait Tidying: Sync {
    type Error: From<Error> + Display + Send;

    /// Does a little, and returns whether there may be more to do.
    fn step(&self, session: &mut Session)
    -> impl Future<Output = Result<bool, Self::Error>> + Send;
}

impl Store {
    /// `subject` is for the warning after a failure. It never ends.
    pub async fn keep_tidy<T: Tidying>(&self, subject: &str, tidying: T) {
        loop {
            let pause = match self.tidy_once(&tidying).await {
                Ok(true) => BETWEEN_STEPS,
                Ok(false) => BETWEEN_RUNS,
                Err(error) => {
                    log::warn!("cannot tidy {subject}: {error}");
                    AFTER_FAILURE
                }
            };
            tokio::time::sleep(pause).await;
        }
    }

    async fn tidy_once<T: Tidying>(&self, tidying: &T) -> Result<bool, T::Error> {
        let mut session = self.write().await?;
        let has_more = tidying.step(&mut session).await?;
        session.commit().await?;
        Ok(has_more)
    }
}
