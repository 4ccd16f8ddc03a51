//! All that a fleet knows of one domain. It is a row of the shared settings, in JSON.

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

use crate::store::{Database, DatabaseError};
use crate::wire::CertificateFacts;

pub const RECORD_PREFIX: &str = "acme-domain:";
pub const ACCOUNT_PREFIX: &str = "acme-account:";

const MIN_WAIT: SignedDuration = SignedDuration::from_secs(2);
/// Issuers limit failed challenges, Let's Encrypt to five an hour for a domain.
const FIRST_WAIT_AFTER_REFUSAL: SignedDuration = SignedDuration::from_mins(2);
const MAX_WAIT: SignedDuration = SignedDuration::from_hours(1);

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Record {
    pub certificate: Option<Certificate>,
    /// The lock.
    pub order: Option<OrderUnderWay>,
    /// Since the last order that succeeded.
    pub failures: u32,
    /// Those of them that the issuer refused.
    refusals: u32,
    /// Why the last one failed.
    pub error: Option<String>,
    /// No order is made before this.
    waits_until: Option<Timestamp>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Certificate {
    /// Both in PEM.
    pub chain: String,
    pub key: String,
    not_before: Timestamp,
    not_after: Timestamp,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct OrderUnderWay {
    /// A random number, by which the gateway that orders knows that it still holds the lock.
    pub holder: u64,
    pub key_authorization: Option<String>,
}

impl Certificate {
    pub fn new(chain: String, key: String, facts: &CertificateFacts) -> Self {
        Self {
            chain,
            key,
            not_before: facts.not_before,
            not_after: facts.not_after,
        }
    }

    pub fn not_after(&self) -> Timestamp {
        self.not_after
    }

    fn life(&self) -> SignedDuration {
        self.not_after.duration_since(self.not_before)
    }

    fn renewal_time(&self) -> Timestamp {
        self.not_after
            .checked_sub(self.life() / 3)
            .unwrap_or(self.not_after)
    }
}

impl Record {
    /// One that cannot be read is as good as none, and is replaced.
    pub fn parse(content: &[u8]) -> Self {
        serde_json::from_slice(content).unwrap_or_default()
    }

    /// When an order is due, which is `now` at the earliest.
    pub fn next_order(&self, now: Timestamp) -> Timestamp {
        let renewal = self.certificate.as_ref().map(Certificate::renewal_time);
        // A longer wait was written by a gateway whose clock was ahead.
        let wait = self
            .waits_until
            .filter(|until| until.duration_since(now) <= 2 * MAX_WAIT);
        renewal.into_iter().chain(wait).fold(now, Timestamp::max)
    }

    pub fn is_held_by(&self, holder: u64) -> bool {
        self.order
            .as_ref()
            .is_some_and(|order| order.holder == holder)
    }

    /// The wait keeps a clock that is wrong from ordering one certificate after another.
    pub fn succeed(&mut self, certificate: Certificate, now: Timestamp) {
        *self = Self {
            certificate: Some(certificate),
            ..Self::default()
        };
        self.wait(MAX_WAIT, now);
    }

    /// The certificate stays, and the wait doubles. An outage of the issuer does not lengthen the wait after a refusal.
    pub fn fail(&mut self, error: &str, is_refusal: bool, now: Timestamp) {
        let (first_wait, earlier) = if is_refusal {
            (FIRST_WAIT_AFTER_REFUSAL, self.refusals)
        } else {
            (MIN_WAIT, self.failures)
        };
        self.wait(first_wait * 2_i32.pow(earlier.min(16)), now);
        self.refusals = self.refusals.saturating_add(is_refusal.into());
        self.failures = self.failures.saturating_add(1);
        self.error = Some(error.to_owned());
        self.order = None;
    }

    /// A certificate with a short life still gets several tries.
    fn wait(&mut self, wanted: SignedDuration, now: Timestamp) {
        let longest = self
            .certificate
            .as_ref()
            .map_or(MAX_WAIT, |own| own.life() / 20);
        let wait = wanted.min(longest).clamp(MIN_WAIT, MAX_WAIT);
        self.waits_until = now.checked_add(wait).ok();
    }
}

/// Applies `change` to the latest record, which it gets with its version. Returns `false` if `change` did.
pub async fn update(
    database: &Database,
    name: &str,
    change: impl Fn(&mut Record, i64) -> bool,
) -> Result<bool, DatabaseError> {
    loop {
        let (version, content) = database.open().await?.setting(name).await?;
        let mut record = Record::parse(&content);
        if !change(&mut record, version) {
            return Ok(false);
        }
        if replace(database, name, version, &record).await? {
            return Ok(true);
        }
    }
}

/// Returns `false` if another gateway has replaced `version` first.
pub async fn replace(
    database: &Database,
    name: &str,
    version: i64,
    value: &impl Serialize,
) -> Result<bool, DatabaseError> {
    let content = serde_json::to_vec(value).unwrap_or_default();
    let mut session = database.open().await?.write_urgently().await?;
    let is_replaced = session.replace_setting(name, version, &content).await?;
    session.commit().await?;
    Ok(is_replaced)
}

#[cfg(test)]
mod tests {
    use super::*;

    const START: Timestamp = Timestamp::UNIX_EPOCH;
    const DAY: SignedDuration = SignedDuration::from_hours(24);

    fn issued_for_90_days(now: Timestamp) -> Record {
        let facts = CertificateFacts {
            name: String::new(),
            not_before: START,
            not_after: START + DAY * 90,
        };
        let mut record = Record::default();
        record.succeed(Certificate::new(String::new(), String::new(), &facts), now);
        record
    }

    #[test]
    fn renewal_begins_after_two_thirds_and_backs_off() {
        let mut record = issued_for_90_days(START);
        let mut now = record.next_order(START);
        assert_eq!(now, START + DAY * 60);
        for _ in 0..10 {
            record.fail("unreachable", false, now);
        }
        let mut waits = Vec::new();
        for _ in 0..40 {
            record.fail("refused", true, now);
            let next = record.next_order(now);
            waits.push(next.duration_since(now).as_mins());
            now = next;
        }
        assert_eq!(waits[..7], [2, 4, 8, 16, 32, 60, 60]);
        assert_eq!(waits[39], 60);
        assert!(record.certificate.is_some());
    }

    #[test]
    fn a_clock_that_is_ahead_neither_floods_the_issuer_nor_stops_renewal() {
        let ahead = START + DAY * 365;
        let record = issued_for_90_days(ahead);
        assert_eq!(record.next_order(ahead), ahead + MAX_WAIT);
        assert_eq!(record.next_order(START), START + DAY * 60);
    }
}
