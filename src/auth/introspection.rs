//! Asks an issuer whether an opaque token is good (RFC 7662).

use std::sync::{Arc, Once};
use std::time::{Duration, Instant};

use base64::prelude::{BASE64_STANDARD, Engine};
use http::{HeaderValue, Method, StatusCode, header};
use serde_json::{Map, Value};

use super::claims::caller_name;
use super::token::TokenRules;
use super::verdicts::Admission;
use crate::config::{Secret, Section};
use crate::message::{Failure, Headers, Principal, headers, path};
use crate::telemetry::OutageLog;
use crate::upstream::FixedUrl;

const MAX_RESPONSE_SIZE: usize = 64 << 10;

type Claims = Map<String, Value>;

pub struct Introspection {
    url: FixedUrl,
    authorization: HeaderValue,
    issuer: Option<String>,
    /// Empty for any.
    audiences: Vec<String>,
    principal_claim: String,
    allows_untyped: bool,
    untyped_warning: Once,
    outage: OutageLog,
}

impl Introspection {
    /// The keys have the names that they have under `spring.security.oauth2.resourceserver.opaquetoken`.
    pub fn read(args: &Section, url: Option<FixedUrl>) -> Option<Self> {
        let client_id = args.required::<String>("client-id");
        let client_secret = args.required::<Secret>("client-secret");
        args.refuse_empty_placeholder("issuer");
        let issuer = args.optional("issuer");
        let audiences = super::settings::read_audiences(args, false);
        let principal_claim = args.or("principal-claim-name", "sub".to_owned());
        let allows_untyped = args.or("allow-untyped", false);
        Some(Self {
            url: url?,
            authorization: basic_login(&client_id?, &client_secret?.0),
            issuer,
            audiences,
            principal_claim,
            allows_untyped,
            untyped_warning: Once::new(),
            outage: OutageLog::default(),
        })
    }

    /// The admission lasts for `max_time`, or until the token expires.
    pub async fn ask(&self, token: &[u8], max_time: Duration) -> Result<Admission, Failure> {
        let asked_at = Instant::now();
        let now = jiff::Timestamp::now().as_duration().as_secs_f64();
        let (claims, size) = self.call(token).await.map_err(|cause| self.fail(&cause))?;
        self.outage.succeeded("Introspect gets answers again");

        let names = [&self.principal_claim, "username", "client_id"];
        let name = caller_name(&claims, &names).ok_or(Failure::Unauthenticated)?;
        let seconds_left = seconds_left(&claims, now).ok_or(Failure::Unauthenticated)?;
        if !is_active_bearer_token(&claims)
            || !self.is_meant_for_us(&claims)
            || !self.is_typed_enough(&claims)
        {
            return Err(Failure::Unauthenticated);
        }
        Ok(Admission {
            principal: Arc::new(Principal { name, claims }),
            headers: Vec::new(),
            until: asked_at + Duration::from_secs_f64(seconds_left.min(max_time.as_secs_f64())),
            size,
        })
    }

    /// Logs the first failure of a run.
    pub fn fail(&self, cause: &str) -> Failure {
        self.outage
            .failed(format_args!("Introspect cannot check tokens: {cause}"));
        Failure::AuthUnavailable
    }

    async fn call(&self, token: &[u8]) -> Result<(Claims, usize), String> {
        let mut lines = Headers::default();
        lines.insert(header::AUTHORIZATION, &self.authorization);
        lines.insert_text(header::ACCEPT, "application/json");
        lines.insert_text(header::CONTENT_TYPE, "application/x-www-form-urlencoded");
        let token: String = form_urlencoded::byte_serialize(token).collect();
        let form = format!("token={token}&token_type_hint=access_token");

        let called = self.url.call(Method::POST, lines, form.into()).await;
        let mut response = called.map_err(|failure| failure.to_string())?;
        match response.status {
            StatusCode::OK => {}
            StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN => {
                return Err("the issuer refuses `client-id` and `client-secret`".to_owned());
            }
            status => return Err(format!("the issuer answers {status}")),
        }
        let body = response.body.collect(MAX_RESPONSE_SIZE).await;
        let body = body.map_err(|_| "the answer is cut short, or is over 64 KB")?;
        let claims = serde_json::from_slice::<Claims>(&body).ok();
        let claims = claims.filter(|claims| claims.get("active").is_some_and(Value::is_boolean));
        Ok((
            claims.ok_or("the answer is not JSON with `active` as true or false")?,
            body.len(),
        ))
    }

    /// Many issuers give an access token its type, and call their other tokens active with none.
    fn is_typed_enough(&self, claims: &Claims) -> bool {
        if self.allows_untyped || types(claims).next().is_some() {
            return true;
        }
        self.untyped_warning.call_once(|| {
            log::warn!(
                "Introspect has refused a token with no `token_type`, which may be a refresh token; \
                 if the issuer gives its access tokens none, set `allow-untyped: true`"
            );
        });
        false
    }

    fn is_meant_for_us(&self, claims: &Claims) -> bool {
        let has_issuer = |issuer: &String| claims.get("iss").is_some_and(|own| own == issuer);
        let has_audience = |audience: &String| match claims.get("aud") {
            Some(Value::Array(items)) => items.iter().any(|own| own == audience),
            Some(own) => own == audience,
            None => false,
        };
        self.issuer.as_ref().is_none_or(has_issuer)
            && (self.audiences.is_empty() || self.audiences.iter().any(has_audience))
    }
}

/// Both halves are escaped first (RFC 6749, section 2.3.1).
fn basic_login(client_id: &str, secret: &str) -> HeaderValue {
    let login = [client_id, secret].map(path::encode_strictly).join(":");
    headers::text_value(&format!("Basic {}", BASE64_STANDARD.encode(login)))
}

/// Issuers differ in where they say what kind of token it is.
fn types(claims: &Claims) -> impl Iterator<Item = &str> {
    ["token_type", "token_use", "typ"]
        .into_iter()
        .filter_map(|claim| claims.get(claim)?.as_str())
        .filter(|kind| !kind.is_empty())
}

/// Issuers also call refresh and ID tokens active, and those that only their holder's key or certificate may use.
fn is_active_bearer_token(claims: &Claims) -> bool {
    const OTHER_KINDS: [&str; 6] = [
        "refresh_token",
        "refresh",
        "offline",
        "id_token",
        "id",
        "dpop",
    ];
    let is_other_kind = |kind: &str| {
        OTHER_KINDS
            .iter()
            .any(|other| other.eq_ignore_ascii_case(kind))
    };
    let is_bound = |key: &Value| !key["jkt"].is_null() || !key["x5t#S256"].is_null();
    claims.get("active") == Some(&Value::Bool(true))
        && !types(claims).any(is_other_kind)
        && !claims.get("cnf").is_some_and(is_bound)
}

/// `None` if the token is not valid at `now`, which is in seconds since 1970.
fn seconds_left(claims: &Claims, now: f64) -> Option<f64> {
    let time = |claim, default| match claims.get(claim) {
        None | Some(Value::Null) => Some(default),
        Some(value) => value.as_f64(),
    };
    let has_begun = time("nbf", now)? <= now + TokenRules::default().leeway.as_secs_f64();
    let left = time("exp", f64::INFINITY)? - now;
    (has_begun && left > 0.0).then_some(left)
}
