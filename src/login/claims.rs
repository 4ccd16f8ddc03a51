//! What ID tokens and logout tokens must say, beyond a good signature, issuer, audience and expiry.

use std::collections::BTreeSet;

use serde_json::{Map, Value};

pub type Claims = Map<String, Value>;

const LOGOUT_EVENT: &str = "http://schemas.openid.net/event/backchannel-logout";
/// In seconds, as all times in tokens are.
const CLOCK_SKEW: f64 = 60.0;
pub const MAX_LOGOUT_TOKEN_AGE: f64 = 3600.0;
/// For one with no `exp`. It is the longest that the specification recommends.
const ASSUMED_LOGOUT_TOKEN_LIFETIME: f64 = 120.0;

pub fn text<'a>(claims: &'a Claims, name: &str) -> Option<&'a str> {
    claims.get(name)?.as_str().filter(|text| !text.is_empty())
}

fn ensure(is_so: bool, or_else: &'static str) -> Result<(), &'static str> {
    if is_so { Ok(()) } else { Err(or_else) }
}

fn age(claims: &Claims, now: f64) -> Result<f64, &'static str> {
    let issued = claims.get("iat").and_then(Value::as_f64);
    let age = now - issued.ok_or("it has no `iat`")?;
    ensure(
        age >= -CLOCK_SKEW,
        "it was issued in the future; check the clocks",
    )?;
    Ok(age)
}

/// OpenID Connect Core, section 3.1.3.7.
pub fn check_id_token(claims: &Claims, client_id: &str, now: f64) -> Result<(), &'static str> {
    age(claims, now)?;
    ensure(text(claims, "sub").is_some(), "it has no `sub`")?;
    check_parties(claims, client_id)
}

/// Further audiences are trusted only if `azp` says that the token was issued to us. Zitadel always lists some.
fn check_parties(claims: &Claims, client_id: &str) -> Result<(), &'static str> {
    ensure(text(claims, "iss").is_some(), "it has no `iss`")?;
    let is_ours = match claims.get("azp") {
        Some(party) => party == client_id,
        None => audiences(claims).iter().all(|name| *name == client_id),
    };
    ensure(is_ours, "it was issued to another client")
}

fn audiences(claims: &Claims) -> BTreeSet<&str> {
    match claims.get("aud") {
        Some(Value::Array(names)) => names.iter().filter_map(Value::as_str).collect(),
        _ => text(claims, "aud").into_iter().collect(),
    }
}

/// Section 12.2: one that comes with a refresh speaks of the same login as the first. `auth_time` is not compared, since
/// providers move it when the user signs in again for another site.
pub fn check_same_login(renewed: &Claims, first: &Claims) -> Result<(), &'static str> {
    let is_same = |name| renewed.get(name) == first.get(name);
    ensure(is_same("iss") && is_same("sub"), "it names another user")?;
    ensure(
        audiences(renewed) == audiences(first),
        "it has other audiences",
    )?;
    let is_comparable = renewed.contains_key("nonce") && first.contains_key("nonce");
    ensure(
        !is_comparable || is_same("nonce"),
        "its `nonce` is another login's",
    )
}

/// Whose sessions a logout token ends.
#[derive(Debug, PartialEq)]
pub enum LogoutScope<'a> {
    /// Those that came from one session at the provider.
    Session(&'a str),
    User(&'a str),
}

/// Back-Channel Logout, section 2.6. Providers from before its errata send no `exp`, so the age counts too.
pub fn check_logout_token<'a>(
    claims: &'a Claims,
    client_id: &str,
    now: f64,
) -> Result<LogoutScope<'a>, &'static str> {
    check_parties(claims, client_id)?;
    let max_age = if claims.get("exp").is_some_and(Value::is_number) {
        MAX_LOGOUT_TOKEN_AGE
    } else {
        ASSUMED_LOGOUT_TOKEN_LIFETIME + CLOCK_SKEW
    };
    ensure(age(claims, now)? <= max_age, "it is too old")?;
    let event = claims
        .get("events")
        .and_then(|events| events.get(LOGOUT_EVENT));
    ensure(
        event.is_some_and(Value::is_object),
        "its `events` has no logout",
    )?;
    ensure(!claims.contains_key("nonce"), "it has a `nonce`")?;
    ensure(text(claims, "jti").is_some(), "it has no `jti`")?;
    let session = text(claims, "sid").map(LogoutScope::Session);
    session
        .or(text(claims, "sub").map(LogoutScope::User))
        .ok_or("it has neither `sid` nor `sub`")
}
