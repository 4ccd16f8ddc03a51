//! The order of a smooth weighted round, worked out once so that taking a turn costs the same for any number.

use ahash::AHashMap;

/// Weights whose round would be longer are rounded.
const MAX_ROUND_LENGTH: f64 = 65_536.0;

/// Each member appears in proportion to its weight, at even distances.
pub fn lay_out(weights: &[f64]) -> Vec<u32> {
    // Nacos has weights to two decimal places.
    let hundredths: Vec<_> = weights
        .iter()
        .map(|weight| (weight * 100.0).round().max(1.0) as u64)
        .collect();
    let divisor = hundredths.iter().copied().fold(0, greatest_common_divisor) as f64;
    let unit = divisor.max(hundredths.iter().sum::<u64>() as f64 / MAX_ROUND_LENGTH);
    let mut by_count = AHashMap::<u32, Vec<u32>>::new();
    for (weight, member) in hundredths.into_iter().zip(0..) {
        by_count
            .entry((weight as f64 / unit).round().max(1.0) as u32)
            .or_default()
            .push(member);
    }
    // Members of one weight take turns among themselves, so that they do not all fall due together.
    let mut turns = Vec::new();
    for (count, peers) in by_count {
        let total = count as usize * peers.len();
        turns.extend((0..total).map(|turn| {
            (
                (turn as f64 + 0.5) / total as f64,
                peers[turn % peers.len()],
            )
        }));
    }
    turns.sort_by(|a, b| a.0.total_cmp(&b.0).then(a.1.cmp(&b.1)));
    turns.into_iter().map(|(_, member)| member).collect()
}

fn greatest_common_divisor(a: u64, b: u64) -> u64 {
    if b == 0 {
        a
    } else {
        greatest_common_divisor(b, a % b)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn turns_follow_the_weights_and_are_spread_out() {
        assert_eq!(lay_out(&[100.0; 3]), [0, 1, 2]);
        assert_eq!(lay_out(&[5.0, 1.0, 1.0]), [0, 1, 0, 0, 0, 2, 0]);
        assert_eq!(lay_out(&[0.5, 1.0]), [1, 0, 1]);
        let extreme = lay_out(&[10_000.0, 0.01]);
        assert!(extreme.len() < 70_000 && extreme.contains(&1));
    }
}
