//! Counts distinct hashes: exactly while they are few, then as a HyperLogLog of 32 KiB.
//! It is our own because it is stored, and must be read the same way by every release.

use serde::{Deserialize, Serialize};

/// A standard error of 0.57%, so 2% is three and a half of them.
const INDEX_BITS: u32 = 15;
const REGISTERS: usize = 1 << INDEX_BITS;
const MAX_EXACT: usize = 4096;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Sketch {
    /// Sorted.
    Exact(Vec<Hash>),
    Registers(Vec<u8>),
}

/// Stored in four bytes, where a number of variable length would take five.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Hash(#[serde(with = "postcard::fixint::le")] u32);

impl Default for Sketch {
    fn default() -> Self {
        Self::Exact(Vec::new())
    }
}

impl Sketch {
    pub fn insert(&mut self, hash: u32) {
        match self {
            Self::Exact(hashes) => match hashes.binary_search(&Hash(hash)) {
                Err(at) if hashes.len() < MAX_EXACT => hashes.insert(at, Hash(hash)),
                Err(_) => {
                    let exact = std::mem::replace(self, Self::Registers(vec![0; REGISTERS]));
                    self.merge(&exact);
                    self.insert(hash);
                }
                Ok(_) => {}
            },
            Self::Registers(registers) => {
                let rank = (hash << INDEX_BITS).leading_zeros().min(32 - INDEX_BITS) as u8 + 1;
                if let Some(register) = registers.get_mut((hash >> (32 - INDEX_BITS)) as usize) {
                    *register = rank.max(*register);
                }
            }
        }
    }

    pub fn merge(&mut self, other: &Self) {
        match (&mut *self, other) {
            (_, Self::Exact(hashes)) => {
                for hash in hashes {
                    self.insert(hash.0);
                }
            }
            (Self::Registers(own), Self::Registers(others)) => {
                for (own, other) in own.iter_mut().zip(others) {
                    *own = (*own).max(*other);
                }
            }
            (Self::Exact(_), Self::Registers(_)) => {
                let exact = std::mem::replace(self, other.clone());
                self.merge(&exact);
            }
        }
    }

    /// Ertl's improved estimator (2017), which needs no table of biases.
    pub fn count(&self) -> u64 {
        let registers = match self {
            Self::Exact(hashes) => return hashes.len() as u64,
            Self::Registers(registers) => registers,
        };
        let size = REGISTERS as f64;
        let empty = registers.iter().filter(|&&rank| rank == 0).count() as f64 / size;
        let sigma = empty
            + (1..40)
                .map(|k| empty.powf(2_f64.powi(k)) * 2_f64.powi(k - 1))
                .sum::<f64>();
        let filled: f64 = registers
            .iter()
            .filter(|&&rank| rank > 0)
            .map(|&rank| 0.5_f64.powi(rank.into()))
            .sum();
        (size * size / (2.0 * std::f64::consts::LN_2) / (size * sigma + filled)).round() as u64
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sketch(visitors: std::ops::Range<u32>) -> Sketch {
        let mut sketch = Sketch::default();
        let key = siphasher::sip::SipHasher13::new();
        for visitor in visitors {
            sketch.insert(key.hash(&visitor.to_le_bytes()) as u32);
        }
        sketch
    }

    #[test]
    fn counts_are_exact_while_small_and_within_two_percent_when_large() {
        assert_eq!(
            [0, 1, 4096].map(|count| sketch(0..count).count()),
            [0, 1, 4096]
        );
        for count in [4097, 10_000, 50_000, 90_000, 200_000, 2_000_000] {
            let estimate = sketch(0..count).count() as f64;
            assert!(
                (estimate / f64::from(count) - 1.0).abs() < 0.02,
                "{estimate} for {count}"
            );
        }
    }

    #[test]
    fn merging_counts_each_visitor_once_in_any_order() {
        for (first, second) in [
            (0..100, 50..150),
            (0..3000, 2000..6000),
            (0..100, 0..9000),
            (0..9000, 8990..9100),
            (0..9000, 5000..20_000),
        ] {
            let whole = sketch(0..second.end);
            let mut merged = sketch(first);
            merged.merge(&sketch(second));
            assert_eq!(merged.count(), whole.count());
        }
    }
}
