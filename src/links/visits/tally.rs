//! What is counted for a link on a day. It is stored, so its fields keep their order and types.

use compact_str::CompactString;
use serde::{Deserialize, Serialize};

use super::sketch::Sketch;
use crate::api_error::{ApiError, Result};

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
        postcard::from_bytes(bytes).map_err(|error| {
            ApiError::unavailable(format!("stored counts cannot be read: {error}"))
        })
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
            self.other_referrers += rarest.map_or(visits, |rarest| {
                std::mem::replace(rarest, (host.into(), visits)).1
            });
        }
    }

    pub fn variant(&mut self, name: &str) -> &mut VariantTally {
        match self
            .variants
            .iter()
            .position(|variant| variant.name == name)
        {
            Some(at) => &mut self.variants[at],
            None => self.variants.push_mut(VariantTally {
                name: name.into(),
                ..VariantTally::default()
            }),
        }
    }

    pub fn merge(&mut self, other: &Self) {
        self.devices
            .iter_mut()
            .zip(other.devices)
            .for_each(|(own, other)| *own += other);
        (self.bots, self.conversions) =
            (self.bots + other.bots, self.conversions + other.conversions);
        self.visitors.merge(&other.visitors);
        self.addresses.merge(&other.addresses);
        other
            .referrers
            .iter()
            .for_each(|(host, visits)| self.add_referrer(host, *visits));
        self.other_referrers += other.other_referrers;
        for theirs in &other.variants {
            let own = self.variant(&theirs.name);
            (own.pv, own.conversions) = (own.pv + theirs.pv, own.conversions + theirs.conversions);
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
        (0..1000).for_each(|spam| tally.add_referrer(&spam.to_string(), 1));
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
