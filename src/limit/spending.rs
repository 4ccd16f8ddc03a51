//! A key's use of a quota, as it is kept on disk. The field names are those of the file.

use serde::{Deserialize, Serialize};

use super::shared::query::Version;
use super::units::{Amount, Micros};

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Spending {
    /// The end of the period, on the wall clock.
    pub ends: Micros,
    /// What the process has admitted that is counted nowhere else. Without Redis that is all of it.
    pub spent: Amount,
    /// What Redis last reported for the fleet.
    pub seen: Amount,
    /// When it did, on its own clock.
    pub seen_at: Micros,
    pub seen_version: Version,
    /// What is used of the node's share, in an outage and just after.
    pub in_share: Amount,
}
