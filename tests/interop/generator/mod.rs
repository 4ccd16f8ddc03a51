//! Seeded routes, and awkward requests for them.
//!
//! Some rows of the table of differences change which route matches, or whether one does. A rule for such a row would
//! excuse almost anything, so the generator stays clear of them, and says so where it does. The written corpus has them.

mod filters;
mod predicates;
mod requests;

use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use serde_json::{Value, json};

use self::predicates::Conditions;
use crate::oracle::corpus::{Case, Suite};

const CASES_PER_SUITE: usize = 400;
const REQUESTS_PER_CASE: usize = 30;

pub struct Dice(StdRng);

impl Dice {
    fn pick<T: Copy>(&mut self, items: &[T]) -> T {
        *items.choose(&mut self.0).unwrap()
    }

    fn up_to(&mut self, max: usize) -> usize {
        self.0.random_range(0..=max)
    }

    fn one_in(&mut self, count: u32) -> bool {
        self.0.random_ratio(1, count)
    }
}

pub fn suites(seed: u64) -> [Suite; 2] {
    let mut dice = Dice(StdRng::seed_from_u64(seed));
    ["plain", "proxied"].map(|name| {
        let cases = (0..CASES_PER_SUITE).map(|number| case(&mut dice, number, name == "proxied"));
        Suite::with_cases(name, cases.collect())
    })
}

/// Up to three routes that compete, and requests that are each aimed at one of them.
fn case(dice: &mut Dice, number: usize, has_cors: bool) -> Case {
    let conditions: Vec<_> = (0..=dice.up_to(2))
        .map(|_| Conditions::generate(dice))
        .collect();
    let routes = conditions
        .iter()
        .enumerate()
        .map(|(index, conditions)| route(dice, index, conditions))
        .collect();
    // Spring matches a preflight as OPTIONS (row `preflight-method`).
    let has_preflights = has_cors && conditions.iter().all(|route| route.methods.is_empty());
    let requests = (0..REQUESTS_PER_CASE).map(|_| {
        let aim = &conditions[dice.up_to(conditions.len() - 1)];
        requests::generate(dice, aim, has_preflights)
    });
    Case {
        name: format!("case{number}"),
        routes,
        requests: requests.collect(),
        timed: Vec::new(),
        refused: None,
    }
}

fn route(dice: &mut Dice, index: usize, conditions: &Conditions) -> Value {
    let mut filters = filters::generate(dice, &conditions.variables);
    filters.insert(0, json!(format!("AddRequestHeader=X-Route, {index}")));
    json!({
        "uri": dice.pick(&["http://BACKEND", "http://BACKEND/unused", "lb://items"]),
        "order": dice.pick(&[0, 0, 0, -1, 1]),
        "predicates": conditions.predicates,
        "filters": filters,
    })
}

/// A predicate or a filter. One time in four, and whenever a value has a comma, it is in the long form.
fn definition(dice: &mut Dice, name: &str, arguments: &[(&str, &str)]) -> Value {
    let values: Vec<_> = arguments.iter().map(|(_, value)| *value).collect();
    if values.iter().any(|value| value.contains(',')) || dice.one_in(4) {
        let args: serde_json::Map<_, _> = arguments
            .iter()
            .map(|(key, value)| ((*key).to_owned(), json!(value)))
            .collect();
        json!({"name": name, "args": args})
    } else {
        json!(format!("{name}={}", values.join(dice.pick(&[",", ", "]))))
    }
}
