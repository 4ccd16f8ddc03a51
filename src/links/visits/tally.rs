//! What is counted for a link on a day. It is stored, so its fields keep their order and types.

use compact_str::CompactString;
use serde::{Deserialize, Serialize};

use super::sketch::Sketch;
use crate::links::error::{LinkError, Result};

/// Referrers are chosen by the client, so only this many are kept, and the rest count as `other`.
const MAX_REFERRERS: usize = 50;

#[derive(Default, Serialize, Deserialize)]
pub struct Tally {
    /// Visits, in the order of [`super::visitor::Device`].
    pub devices: [u64; 4],
    pub bots: u64,
    pub conversions: u64,
    pub visitors: Sketch,
    pub addresses: Sketch,
    pub referrers: Vec<(CompactString, u64)>,
    pub other_referrers: u64,
    pub variants: Vec<VariantTally>,
}

#[derive(Default, Serialize, Deserialize)]
pub struct VariantTally {
    pub name: CompactString,
    pub pv: u64,
    pub conversions: u64,
    pub visitors: Sketch,
}

impl Tally {
    pub fn decode(bytes: &[u8]) -> Result<Self> {
        postcard::from_bytes(bytes).map_err(|error| LinkError::UnreadableCounts(error.to_string()))
    }

    pub fn encode(&self) -> Vec<u8> {
        postcard::to_stdvec(self).unwrap_or_default()
    }

    pub fn pv(&self) -> u64 {
        self.devices.iter().sum()
    }

    /// A new referrer takes the place of the rarest, unless that one has more visits.
    pub fn add_referrer(&mut self, host: &str, visits: u64) {
        if let Some((_, count)) = self.referrers.iter_mut().find(|(known, _)| known == host) {
            *count += visits;
        } else if self.referrers.len() < MAX_REFERRERS {
            self.referrers.push((host.into(), visits));
        } else {
            let rarest = self
                .referrers
                .iter_mut()
                .min_by_key(|(_, count)| *count)
                .filter(|(_, count)| *count <= visits);
            match rarest {
                Some((name, count)) => {
                    self.other_referrers += *count;
                    *name = host.into();
                    *count = visits;
                }
                None => self.other_referrers += visits,
            }
        }
    }

    pub fn variant(&mut self, name: &str) -> &mut VariantTally {
        let known = self
            .variants
            .iter()
            .position(|variant| variant.name == name);
        let index = known.unwrap_or(self.variants.len());
        if known.is_none() {
            self.variants.push(VariantTally {
                name: name.into(),
                ..VariantTally::default()
            });
        }
        &mut self.variants[index]
    }

    pub fn merge(&mut self, other: &Self) {
        for (own, theirs) in self.devices.iter_mut().zip(other.devices) {
            *own += theirs;
        }
        self.bots += other.bots;
        self.conversions += other.conversions;
        self.visitors.merge(&other.visitors);
        self.addresses.merge(&other.addresses);
        for (host, visits) in &other.referrers {
            self.add_referrer(host, *visits);
        }
        self.other_referrers += other.other_referrers;
        for theirs in &other.variants {
            let own = self.variant(&theirs.name);
            own.pv += theirs.pv;
            own.conversions += theirs.conversions;
            own.visitors.merge(&theirs.visitors);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_stored_format_does_not_change() {
        let stored = hex::decode("0100020003040001070000000000010161050601016202010000").unwrap();
        let tally = Tally::decode(&stored).unwrap();
        assert_eq!(
            (
                tally.pv(),
                tally.bots,
                tally.conversions,
                tally.visitors.count(),
                tally.other_referrers
            ),
            (3, 3, 4, 1, 6)
        );
        assert_eq!(
            (
                &*tally.referrers,
                &*tally.variants[0].name,
                tally.variants[0].pv
            ),
            (&[("a".into(), 5)][..], "b", 2)
        );
        assert_eq!(tally.encode(), stored);
    }

    #[test]
    fn endless_referrers_take_bounded_room_and_lose_no_visit() {
        let mut tally = Tally::default();
        tally.add_referrer("real.example", 2);
        for spam in 0..1000 {
            tally.add_referrer(&spam.to_string(), 1);
        }
        assert_eq!(
            (tally.referrers.len(), &*tally.referrers[0].0),
            (MAX_REFERRERS, "real.example")
        );
        assert_eq!(
            tally
                .referrers
                .iter()
                .map(|(_, visits)| visits)
                .sum::<u64>()
                + tally.other_referrers,
            1002
        );
    }
}
