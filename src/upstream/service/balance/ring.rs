//! A consistent-hash ring. Its layout is a promise: changing anything here would move users' keys.

use xxhash_rust::xxh3::xxh3_64;

/// For a weight of 1. A member's share is then off by about 3%.
const POINTS: f64 = 1024.0;
const MAX_POINTS: f64 = (1 << 21) as f64;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct RingPoint {
    position: u32,
    member: u32,
}

/// Points in order, each at or just after the cell that its position maps to, so that finding one takes no search.
/// A cell between two points repeats the later one.
pub struct Ring {
    cells: Vec<RingPoint>,
    scale: u64,
}

fn position(hash: u64) -> u32 {
    (hash >> 32) as u32
}

impl Ring {
    /// Members have a name and a weight. Their order does not affect who owns a key.
    pub fn new(members: &[(String, f64)]) -> Self {
        Self::sharing(members, 0.0)
    }

    /// One of several rings that have `shared_weight` together, and one budget of points.
    pub fn sharing(members: &[(String, f64)], shared_weight: f64) -> Self {
        let total = members
            .iter()
            .map(|(_, weight)| weight * POINTS)
            .sum::<f64>()
            .max(shared_weight * POINTS);
        // Halving keeps the ring as it is for most changes to the members.
        let thinning = (total / MAX_POINTS).log2().ceil().max(0.0).exp2();
        let mut points = Vec::new();
        for ((name, weight), member) in members.iter().zip(0..) {
            let point = |number| RingPoint {
                position: position(xxh3_64(format!("{name}#{number}").as_bytes())),
                member,
            };
            points.extend((0..(weight * POINTS / thinning).ceil() as u32).map(point));
        }
        let name = |point: &RingPoint| &members[point.member as usize].0;
        points.sort_unstable_by(|a, b| {
            a.position
                .cmp(&b.position)
                .then_with(|| name(a).cmp(name(b)))
        });
        let mut ring = Self {
            cells: Vec::new(),
            scale: points.len() as u64 * 3 / 2,
        };
        for point in points {
            ring.cells.resize(
                ring.cell_of(point.position).max(ring.cells.len()) + 1,
                point,
            );
        }
        ring
    }

    fn cell_of(&self, position: u32) -> usize {
        ((u64::from(position) * self.scale) >> 32) as usize
    }

    /// The member that owns `hash`, and then those of the points after it, once round.
    pub fn walk(&self, hash: u64) -> impl Iterator<Item = usize> {
        let wanted = position(hash);
        let mut first = self.cell_of(wanted).min(self.cells.len());
        while self
            .cells
            .get(first)
            .is_some_and(|point| point.position < wanted)
        {
            first += 1;
        }
        self.cells[first..]
            .iter()
            .chain(&self.cells[..first])
            .map(|point| point.member as usize)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const KEYS: usize = 50_000;

    fn members(subnet: usize, count: usize) -> Vec<(String, f64)> {
        (1..=count)
            .map(|host| (format!("http://10.0.{subnet}.{host}:8080"), 1.0))
            .collect()
    }

    fn owners(members: &[(String, f64)]) -> Vec<usize> {
        let ring = Ring::new(members);
        (0..KEYS)
            .map(|key| {
                ring.walk(xxh3_64(key.to_string().as_bytes()))
                    .next()
                    .unwrap()
            })
            .collect()
    }

    fn share(owners: &[usize], member: usize) -> f64 {
        owners.iter().filter(|owner| **owner == member).count() as f64 / KEYS as f64
    }

    #[test]
    fn a_fifth_member_takes_a_fifth_of_the_keys_and_no_others_move() {
        for subnet in 0..20 {
            let before = owners(&members(subnet, 4));
            let after = owners(&members(subnet, 5));
            assert!(
                before
                    .iter()
                    .zip(&after)
                    .all(|(old, new)| old == new || *new == 4)
            );
            let moved = share(&after, 4);
            let most = (0..5)
                .map(|member| share(&after, member) * 5.0)
                .fold(0.0, f64::max);
            println!("moved {moved:.3}, most {most:.3}");
            assert!(
                (0.18..0.22).contains(&moved) && most <= 1.15,
                "{moved} {most}"
            );
        }
    }

    #[test]
    fn a_key_belongs_to_the_next_point_as_the_manual_says() {
        let members = members(0, 3);
        let high_half = |text: String| xxh3_64(text.as_bytes()) >> 32;
        let mut points: Vec<_> = (0..3 * 1024)
            .map(|n| (high_half(format!("{}#{}", members[n % 3].0, n / 3)), n % 3))
            .collect();
        points.sort_unstable();
        let next = |key: usize| {
            let position = high_half(key.to_string());
            points[points.partition_point(|point| point.0 < position) % points.len()].1
        };
        assert_eq!(owners(&members), (0..KEYS).map(next).collect::<Vec<_>>());
        assert_eq!(xxh3_64(b""), 0x2d06_8005_38d3_94c2);
    }

    #[test]
    fn rings_that_share_a_budget_are_thinned_together() {
        let ring = Ring::sharing(&[("a".into(), 2048.0)], 1024.0 * 2048.0);
        assert_eq!(ring.scale, 2048 * 3 / 2);
    }

    #[test]
    fn weight_sets_the_share() {
        let owners = owners(&[("a".into(), 3.0), ("b".into(), 1.0), ("c".into(), 0.0)]);
        assert!((0.72..0.78).contains(&share(&owners, 0)) && share(&owners, 2) == 0.0);
    }
}
