//! `jwt.verify`, by the same rules as the Jwt filter.

use std::time::Duration;

use jsonwebtoken::Algorithm;
use mlua::{FromLua, Lua, Table, Value};

use super::tables::{self, Options};
use super::text::Text;
use super::{Exchange, Library, error, json};
use crate::auth::{SigningKey, TokenError, TokenRules, verify_token};
use crate::config::FromText;

const OPTIONS: [&str; 8] = [
    "secret",
    "public_key",
    "algorithms",
    "issuer",
    "audiences",
    "leeway",
    "require_exp",
    "allow_short_secret",
];

type Claims = serde_json::Map<String, serde_json::Value>;

pub(super) fn install(jwt: &Library) -> mlua::Result<()> {
    jwt.add("verify", verify)
}

/// The claims, or nil and why the token is refused.
fn verify(
    lua: &Lua,
    exchange: &mut Exchange,
    (token, options): (Option<Text>, Table),
) -> mlua::Result<(Value, Option<String>)> {
    let options = Options::read(&options, &OPTIONS)?;
    let key = read_key(&options)?;
    let rules = read_rules(lua, &options)?;
    let Some(token) = token else {
        return Ok((Value::Nil, Some("there is no token".to_owned())));
    };
    let verdict = match exchange.run.fixed_time {
        None => verify_token(token.bytes(), &key, &rules),
        Some(now) => verify_at(now, token.bytes(), &key, rules),
    };
    Ok(match verdict {
        Ok(claims) => (json::to_lua(lua, &claims)?, None),
        Err(cause) => (Value::Nil, Some(cause.to_string())),
    })
}

/// For a test that holds the clock, which the library cannot be told.
fn verify_at(
    now: f64,
    token: &[u8],
    key: &SigningKey,
    mut rules: TokenRules,
) -> Result<Claims, TokenError> {
    let leeway = std::mem::replace(&mut rules.leeway, Duration::MAX).as_secs_f64();
    let claims = verify_token(token, key, &rules)?;
    let time = |name| claims.get(name).and_then(serde_json::Value::as_f64);
    if time("exp").is_some_and(|expiry| expiry + leeway < now) {
        return Err(TokenError::Expired);
    }
    if time("nbf").is_some_and(|start| start - leeway > now) {
        return Err(TokenError::NotYetValid);
    }
    Ok(claims)
}

fn read_key(options: &Options) -> mlua::Result<SigningKey> {
    match (
        options.get::<Text>("secret")?,
        options.get::<Text>("public_key")?,
    ) {
        (Some(secret), None) => {
            SigningKey::from_secret(secret.bytes()).ok_or_else(|| error("`secret` is empty"))
        }
        (None, Some(pem)) => SigningKey::from_public_pem(pem.bytes())
            .ok_or_else(|| error("`public_key` must be an RSA, EC or Ed25519 public key in PEM")),
        _ => Err(error("give either `secret` or `public_key`")),
    }
}

fn read_rules(lua: &Lua, options: &Options) -> mlua::Result<TokenRules> {
    let mut rules = TokenRules::default();
    if let Some(names) = list(lua, options, "algorithms")? {
        let parse = |name: &String| {
            Algorithm::parse(name).map_err(|_| error(format!("`{name}` is not an algorithm")))
        };
        rules.algorithms = Some(names.iter().map(parse).collect::<mlua::Result<_>>()?);
    }
    rules.issuer = options.get("issuer")?;
    rules.audiences = list(lua, options, "audiences")?.unwrap_or_default();
    if let Some(seconds) = options.get("leeway")? {
        rules.leeway = tables::seconds(seconds)?;
    }
    rules.requires_expiry = flag(options, "require_exp")?.unwrap_or(true);
    rules.allows_short_secret = flag(options, "allow_short_secret")?.unwrap_or(false);
    Ok(rules)
}

/// To Lua the text "false" is true, and all of `args` is text.
fn flag(options: &Options, key: &str) -> mlua::Result<Option<bool>> {
    match options.get(key)? {
        None => Ok(None),
        Some(Value::Boolean(flag)) => Ok(Some(flag)),
        Some(_) => Err(error(format!("`{key}` must be true or false"))),
    }
}

/// One text counts as a list of one.
fn list(lua: &Lua, options: &Options, key: &str) -> mlua::Result<Option<Vec<String>>> {
    const MAX_ITEMS: usize = 64;
    match options.get(key)? {
        None => Ok(None),
        Some(Value::Table(items)) if !(1..=MAX_ITEMS).contains(&items.raw_len()) => {
            Err(error(format!("`{key}` must list 1 to {MAX_ITEMS} names")))
        }
        Some(items @ Value::Table(_)) => Vec::from_lua(items, lua).map(Some),
        Some(one) => Ok(Some(vec![String::from_lua(one, lua)?])),
    }
}
