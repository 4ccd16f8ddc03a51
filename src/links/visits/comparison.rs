//! Whether the variants of an A/B test convert differently, by more than chance would explain.
//!
//! A visitor always gets the same variant, so visitors are the trials, and visits are not. The variant with the best
//! rate is compared with each other one by Fisher's exact test. Since the leader is picked after the fact, any pair
//! might have been the one tested, so each p-value is multiplied by the number of pairs (Bonferroni's correction).

use serde::Serialize;
use utoipa::ToSchema;

use super::tally::Tally;
use crate::store::LinkOptions;

const SIGNIFICANCE_LEVEL: f64 = 0.05;
/// For each variant.
const MIN_VISITORS: u64 = 30;
/// For all variants together.
const MIN_CONVERSIONS: u64 = 10;
/// Beside the likeliest outcome, one this rare adds nothing to a sum.
const NEGLIGIBLE: f64 = 1e-30;

#[derive(Clone, Copy, PartialEq, Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
#[schema(as = ComparisonVerdict)]
enum Verdict {
    TooLittleData,
    /// A variant has more conversions than visitors, so its rate is no share of them.
    RepeatedConversions,
    NoClearDifference,
    /// The leader is ahead of some variants, but not clearly of all.
    SomeBehind,
    Winner,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Comparison {
    #[schema(inline)]
    verdict: Verdict,
    /// The variant with the best rate, once there is enough data.
    leader: Option<String>,
    /// Set when an edit started some variants later than others, so that they have seen different days.
    different_starts: bool,
    min_visitors: u64,
    min_conversions: u64,
    variants: Vec<VariantResult>,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
struct VariantResult {
    name: String,
    weight: u32,
    pv: u64,
    uv: u64,
    conversions: u64,
    /// Conversions for each visitor.
    conversion_rate: Option<f64>,
    /// Against the leader, corrected for the number of variants.
    p_value: Option<f64>,
    /// Whether that is below 0.05.
    behind: bool,
}

impl VariantResult {
    fn rate(&self) -> f64 {
        self.conversion_rate.unwrap_or(0.0)
    }
}

/// The two-sided p-value, as twice the chance that the leader gets this many of the two variants' conversions or more.
fn fisher(leader: &VariantResult, other: &VariantResult) -> f64 {
    let own_visitors = leader.uv as f64;
    let other_visitors = other.uv as f64;
    let conversions = (leader.conversions + other.conversions) as f64;
    // The chance that the leader gets `count + 1` of them, over that of `count`.
    let ratio = |count: f64| {
        (own_visitors - count) * (conversions - count)
            / ((count + 1.0) * (other_visitors - conversions + count + 1.0))
    };
    let fewest = (conversions - other_visitors).max(0.0);
    let likeliest =
        (conversions + 1.0) * (own_visitors + 1.0) / (own_visitors + other_visitors + 2.0);

    // Chances are relative to the likeliest count's. Go down to where they begin to matter, then add them all up.
    let mut count = likeliest.floor();
    let mut chance = 1.0;
    while count > fewest && chance > NEGLIGIBLE {
        count -= 1.0;
        chance /= ratio(count);
    }
    let mut total = 0.0;
    let mut tail = 0.0;
    while count <= likeliest || chance > NEGLIGIBLE {
        total += chance;
        if count >= leader.conversions as f64 {
            tail += chance;
        }
        chance *= ratio(count);
        count += 1.0;
    }
    (2.0 * tail / total).min(1.0)
}

/// Marks those that are behind, and returns the verdict with the leader.
fn judge(mut variants: Vec<&mut VariantResult>) -> (Verdict, Option<String>) {
    let conversions: u64 = variants.iter().map(|variant| variant.conversions).sum();
    if variants.len() < 2
        || conversions < MIN_CONVERSIONS
        || variants.iter().any(|variant| variant.uv < MIN_VISITORS)
    {
        return (Verdict::TooLittleData, None);
    }
    if variants
        .iter()
        .any(|variant| variant.conversions > variant.uv)
    {
        return (Verdict::RepeatedConversions, None);
    }
    let pairs = (variants.len() * (variants.len() - 1) / 2) as f64;
    variants.sort_by(|a, b| b.rate().total_cmp(&a.rate()));
    let leader = variants.remove(0);
    for variant in &mut variants {
        let p_value = (fisher(leader, variant) * pairs).min(1.0);
        variant.p_value = Some(p_value);
        variant.behind = p_value < SIGNIFICANCE_LEVEL;
    }
    let verdict = match variants.iter().filter(|variant| variant.behind).count() {
        0 => Verdict::NoClearDifference,
        behind if behind == variants.len() => Verdict::Winner,
        _ => Verdict::SomeBehind,
    };
    (verdict, Some(leader.name.clone()))
}

impl Comparison {
    /// `None` for a link that has no variants.
    pub fn new(options: &LinkOptions, tally: &Tally) -> Option<Self> {
        let restart_of = |name: &str| options.restarted_variants.get(name);
        let first_start = restart_of(&options.variants.first()?.name);
        let mut different_starts = false;
        let mut variants = Vec::new();
        for variant in &options.variants {
            let key = options.variant_key(&variant.name);
            let counted = tally.variants.iter().find(|counted| counted.name == key);
            let uv = counted.map_or(0, |counted| counted.visitors.count());
            let conversions = counted.map_or(0, |counted| counted.conversions);
            different_starts |= restart_of(&variant.name) != first_start;
            variants.push(VariantResult {
                name: variant.name.to_string(),
                weight: variant.weight,
                pv: counted.map_or(0, |counted| counted.pv),
                uv,
                conversions,
                conversion_rate: (uv > 0).then(|| conversions as f64 / uv as f64),
                p_value: None,
                behind: false,
            });
        }
        // One that gets no more visitors would hold up the verdict for ever.
        let compared = variants
            .iter_mut()
            .filter(|variant| variant.weight > 0 || variant.uv >= MIN_VISITORS);
        let (verdict, leader) = judge(compared.collect());
        Some(Self {
            verdict,
            leader,
            different_starts,
            min_visitors: MIN_VISITORS,
            min_conversions: MIN_CONVERSIONS,
            variants,
        })
    }
}
