//! What a provider has given for one login, and has said of the user.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::claims::Claims;

/// For an access token whose provider does not say.
const ASSUMED_TOKEN_LIFETIME: Duration = Duration::from_hours(1);
/// These tell of the login rather than the user, and the next ID token is compared with them.
const LOGIN_CLAIMS: &[&str] = &["iss", "sub", "aud", "nonce", "sid"];

#[derive(Clone, Default, Deserialize, Serialize)]
pub struct Grant {
    pub id_token: String,
    pub access_token: String,
    pub refresh_token: Option<String>,
    /// Of the access token.
    pub lifetime: Duration,
    pub scope: String,
    pub id_claims: Claims,
    pub access_claims: Claims,
    pub user_info: Claims,
}

impl Grant {
    /// All that is known of the user.
    pub fn claims(&self) -> Claims {
        let layers = [&self.access_claims, &self.id_claims, &self.user_info];
        let mut claims: Claims = layers.into_iter().flat_map(Claims::clone).collect();
        claims.insert("scope".to_owned(), self.scope.clone().into());
        claims
    }

    /// For a refresh that brings no ID token. What the old one only repeats, such as roles, is left to the access token
    /// and UserInfo from now on. Otherwise it would outlast a change there.
    pub fn forget_repeated_id_claims(&mut self) {
        let others = [&self.access_claims, &self.user_info];
        self.id_claims.retain(|name, value| {
            let is_repeated = others.iter().any(|other| other.get(name) == Some(&*value));
            !is_repeated || LOGIN_CLAIMS.contains(&name.as_str())
        });
    }

    /// For an answer with no `expires_in`. Both times are the provider's, so our clock does not matter.
    pub fn lifetime_by_claims(&self) -> Duration {
        let time = |name: &str| self.access_claims.get(name).and_then(Value::as_u64);
        match (time("iat"), time("exp")) {
            (Some(issued), Some(expiry)) if issued < expiry => Duration::from_secs(expiry - issued),
            _ => ASSUMED_TOKEN_LIFETIME,
        }
    }
}

/// Rewrites a token endpoint's answer to the types of RFC 6749, section 5.1. Some providers send `expires_in` as text or
/// as 0 for no known end, or `scope` as a list.
pub fn normalize_answer(body: &mut Vec<u8>) {
    let Ok(mut answer) = serde_json::from_slice::<Claims>(body) else {
        return;
    };
    let seconds = match answer.remove("expires_in") {
        Some(Value::String(text)) => text.trim().parse::<f64>().ok(),
        other => other.as_ref().and_then(Value::as_f64),
    };
    if let Some(seconds) = seconds.filter(|seconds| *seconds >= 1.0) {
        answer.insert("expires_in".to_owned(), (seconds as u64).into());
    }
    if let Some(Value::Array(scopes)) = answer.get("scope") {
        let scopes: Vec<&str> = scopes.iter().filter_map(Value::as_str).collect();
        let joined = scopes.join(" ");
        answer.insert("scope".to_owned(), joined.into());
    }
    *body = Value::Object(answer).to_string().into_bytes();
}
