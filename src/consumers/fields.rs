//! The rules for a consumer's name, plan and claims, and for a key's expiry.

use jiff::Timestamp;
use jiff::tz::TimeZone;
use serde_json::{Map, Value};

use super::error::{ConsumerError, Result};
use super::views::NewConsumer;
use crate::broken_rule::BrokenRule;
use crate::links::dates;
use crate::store::Consumer;

/// Of a name or a plan.
const MAX_TEXT_BYTES: usize = 200;
const MAX_CLAIMS_BYTES: usize = 4096;
/// In a URL's path these would lead elsewhere.
const RESERVED_NAMES: [&str; 3] = [".", "..", "import"];

pub fn consumer(new: NewConsumer) -> Result<Consumer> {
    Ok(Consumer {
        name: name(new.name)?,
        id: rand::random_range(1..i64::MAX),
        plan: plan(new.plan)?,
        claims: claims(new.claims.unwrap_or_default())?,
        is_enabled: new.enabled.unwrap_or(true),
        created_at: super::now(),
    })
}

pub fn check_length(field: &'static str, text: &str) -> Result<()> {
    if text.len() <= MAX_TEXT_BYTES {
        return Ok(());
    }
    Err(too_large(field, MAX_TEXT_BYTES))
}

fn too_large(field: &'static str, max: usize) -> ConsumerError {
    ConsumerError::breaking(
        BrokenRule::new(field, "too_many_bytes").with("max", max),
        format!("`{field}` may have at most {max} bytes"),
    )
}

/// These go into headers, which can hold no line break and drop the spaces around a value.
fn check_line(field: &'static str, text: &str) -> Result<()> {
    check_length(field, text)?;
    if text.is_empty() || text.contains(char::is_control) || text.trim() != text {
        return Err(ConsumerError::breaking(
            BrokenRule::new(field, "not_a_name"),
            format!("`{field}` must be one line of text, with no spaces at its ends"),
        ));
    }
    Ok(())
}

fn name(name: String) -> Result<String> {
    check_line("name", &name)?;
    if RESERVED_NAMES.contains(&name.as_str()) {
        return Err(ConsumerError::breaking(
            BrokenRule::new("name", "reserved_name"),
            format!("`{name}` cannot be a `name`, since it has another meaning in the API's paths"),
        ));
    }
    Ok(name)
}

/// An empty one is none.
pub fn plan(plan: Option<String>) -> Result<Option<String>> {
    let plan = plan.filter(|plan| !plan.is_empty());
    if let Some(plan) = &plan {
        check_line("plan", plan)?;
    }
    Ok(plan)
}

/// As they are stored.
pub fn claims(claims: Map<String, Value>) -> Result<String> {
    if claims.contains_key("plan") {
        return Err(ConsumerError::breaking(
            BrokenRule::new("claims", "plan_among_claims"),
            "give the plan as `plan`, and not among the `claims`",
        ));
    }
    let json = Value::Object(claims).to_string();
    if json.len() > MAX_CLAIMS_BYTES {
        return Err(too_large("claims", MAX_CLAIMS_BYTES));
    }
    Ok(json)
}

/// `None` is never.
pub fn expiry(value: &Value, zone: &TimeZone) -> Result<Option<Timestamp>> {
    let text = match value {
        Value::Null => return Ok(None),
        Value::String(text) if text.is_empty() => return Ok(None),
        Value::String(text) => text.clone(),
        other => other.to_string(),
    };
    let time = dates::parse(&text, zone, None).map_err(|_| {
        ConsumerError::breaking(
            BrokenRule::new("expireTime", "not_a_time"),
            "`expireTime` must be a time such as 2027-01-31T14:00:00Z, or seconds or milliseconds since 1970",
        )
    })?;
    if time <= super::now() {
        return Err(ConsumerError::breaking(
            BrokenRule::new("expireTime", "in_the_past"),
            "`expireTime` has passed",
        ));
    }
    Ok(Timestamp::from_millisecond(time.as_millisecond()).ok())
}
