//! Logs when a limiter starts to shed and when it stops, in two lines however much it sheds between them.

use super::call::{Seconds, ShedCause};

/// Shedding has ended once nothing has been shed for this long.
const QUIET: Seconds = 2.0;

#[derive(Default)]
pub struct Episode(Option<Shedding>);

struct Shedding {
    began: Seconds,
    last: Seconds,
    requests: u64,
    /// Each is logged the first time.
    causes: Vec<ShedCause>,
    dry_run: bool,
}

impl Episode {
    pub fn note_shed(&mut self, limiter: &str, cause: ShedCause, dry_run: bool, now: Seconds) {
        let shedding = self.0.get_or_insert(Shedding {
            began: now,
            last: now,
            requests: 0,
            causes: Vec::new(),
            dry_run,
        });
        shedding.last = now;
        shedding.requests += 1;
        if !shedding.causes.contains(&cause) {
            shedding.causes.push(cause);
            let verb = if dry_run { "would be" } else { "is" };
            log::warn!(
                "adaptive limit `{limiter}` {verb} shedding: {}",
                cause.describe()
            );
        }
    }

    pub fn is_under_way(&self) -> bool {
        self.0.is_some()
    }

    pub fn end_if_quiet(&mut self, limiter: &str, now: Seconds) {
        let Some(shedding) = self.0.take_if(|shedding| now - shedding.last > QUIET) else {
            return;
        };
        let verb = if shedding.dry_run {
            "would have"
        } else {
            "has"
        };
        let requests = if shedding.requests == 1 {
            "request"
        } else {
            "requests"
        };
        let length = shedding.last - shedding.began;
        log::info!(
            "adaptive limit `{limiter}` {verb} stopped shedding, after {} {requests} in {length:.1}s",
            shedding.requests
        );
    }
}
