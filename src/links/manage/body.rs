//! Reads the JSON of a call about links, and names the field that does not fit.

use serde::de::DeserializeOwned;
use serde_json::{Map, Value, json};

use super::draft;
use crate::links::error::{LinkError, Result};

type Refusal = fn() -> LinkError;

/// The fields into which a person can type a number that their type does not hold.
const NUMBERS: [(&str, Refusal); 3] = [
    ("maxVisits", draft::bad_max_visits),
    ("redirectStatus", draft::bad_status),
    ("variants", draft::bad_variants),
];

pub fn unreadable(error: &serde_json::Error) -> LinkError {
    LinkError::invalid(format!("the body is not as expected: {error}"))
}

/// Every field of `T` must be optional, since each is tried alone.
pub fn parse<T: DeserializeOwned>(body: &[u8]) -> Result<T> {
    serde_json::from_slice(body).map_err(|error| {
        let fields: Map<String, Value> = serde_json::from_slice(body).unwrap_or_default();
        for (name, refusal) in NUMBERS {
            if let Some(value) = fields.get(name)
                && serde_json::from_value::<T>(json!({name: value})).is_err()
            {
                return refusal();
            }
        }
        unreadable(&error)
    })
}
