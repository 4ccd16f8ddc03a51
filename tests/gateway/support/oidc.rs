//! An OpenID provider that approves every login and can be made to misbehave, and a browser to sign in with.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard};

use aws_lc_rs::digest::{SHA256, digest};
use aws_lc_rs::signature::{Ed25519KeyPair, KeyPair};
use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD as BASE64, Engine};
use serde_json::{Value, json};

use super::{Backend, Connection, Gate, Message};

/// What a test may change, and what the provider has counted.
#[derive(Default)]
pub struct ProviderState {
    pub user: String,
    /// The provider's own session.
    pub sid: String,
    /// Of the next access tokens, in seconds.
    pub lifetime: u64,
    pub withholds_refresh_tokens: bool,
    pub is_down: bool,
    /// Laid over the claims of each ID token, and of UserInfo. A null removes one.
    pub id_claims: Value,
    pub user_info: Value,
    /// The same for each access token, and for the token endpoint's answer.
    pub access_claims: Value,
    pub answer: Value,
    pub signs_user_info: bool,
    /// The client has no secret.
    pub is_public: bool,
    /// The token endpoint gives this `error` to all.
    pub error: Option<&'static str>,
    /// Signs with a key that it does not publish.
    pub has_other_key: bool,
    /// Refreshes wait for it.
    pub gate: Option<Gate>,
    /// Those that have reached the gate, and those that have been answered.
    pub refreshes_begun: usize,
    pub refreshes: usize,
    /// Each is good for one use.
    pub refresh_tokens: HashMap<String, Parameters>,
    pub last_access_token: String,
    codes: HashMap<String, Parameters>,
    issuer: String,
}

type Parameters = HashMap<String, String>;

pub struct Provider {
    pub server: Backend,
    state: Arc<Mutex<ProviderState>>,
}

pub fn parameters(url_or_form: &str) -> Parameters {
    let query = url_or_form.rsplit('?').next().unwrap();
    form_urlencoded::parse(query.as_bytes())
        .into_owned()
        .collect()
}

fn key(seed: u8) -> Ed25519KeyPair {
    Ed25519KeyPair::from_seed_unchecked(&[seed; 32]).unwrap()
}

fn overlaid(mut claims: Value, changes: &Value) -> Value {
    let fields = claims.as_object_mut().unwrap();
    fields.extend(changes.as_object().cloned().unwrap_or_default());
    claims
}

fn secret(kind: &str) -> String {
    format!("planted-{kind}-{:x}", rand::random::<u128>())
}

impl ProviderState {
    /// A token with the usual claims, and `changes` laid over them.
    pub fn sign(&self, changes: &Value) -> String {
        let now = jiff::Timestamp::now().as_second();
        let usual = json!({"iss": self.issuer, "aud": "shop", "iat": now, "exp": now + 600, "jti": rand::random::<u64>().to_string()});
        let mut claims = overlaid(usual, changes);
        claims
            .as_object_mut()
            .unwrap()
            .retain(|_, value| !value.is_null());
        let text = [json!({"alg": "EdDSA", "kid": "1"}), claims]
            .map(|part| BASE64.encode(part.to_string()))
            .join(".");
        let signature = key(1 + u8::from(self.has_other_key)).sign(text.as_bytes());
        format!("{text}.{}", BASE64.encode(signature))
    }

    fn answer(&mut self, request: &Message) -> (u16, Value) {
        let issuer = &self.issuer;
        match request.target() {
            _ if self.is_down => (503, json!({})),
            "/.well-known/openid-configuration" => (
                200,
                json!({
                    "issuer": issuer,
                    "authorization_endpoint": format!("{issuer}/authorize"),
                    "token_endpoint": format!("{issuer}/token"),
                    "jwks_uri": format!("{issuer}/keys"),
                    "userinfo_endpoint": format!("{issuer}/user"),
                    "end_session_endpoint": format!("{issuer}/end"),
                    "authorization_response_iss_parameter_supported": true,
                }),
            ),
            "/keys" => {
                let point = BASE64.encode(key(1).public_key());
                (
                    200,
                    json!({"keys": [{"kty": "OKP", "crv": "Ed25519", "kid": "1", "x": point}]}),
                )
            }
            "/user" => {
                let usual =
                    json!({"sub": self.user, "email": format!("{}@example.com", self.user)});
                let claims = overlaid(usual, &self.user_info);
                if self.signs_user_info {
                    return (200, self.sign(&claims).into());
                }
                (200, claims)
            }
            "/token" => self.grant(request),
            _ => (404, json!({})),
        }
    }

    fn grant(&mut self, request: &Message) -> (u16, Value) {
        let form = parameters(&request.text());
        let is_posted = |name: &str, value: &str| form.get(name).is_some_and(|own| own == value);
        let basic = format!("Basic {}", BASE64_STANDARD.encode("shop:planted-secret"));
        let has_secret = self.is_public || is_posted("client_secret", "planted-secret");
        let is_client = request.header("authorization") == basic
            || (is_posted("client_id", "shop") && has_secret);
        if let Some(error) = self.error.or((!is_client).then_some("invalid_client")) {
            return (401, json!({"error": error}));
        }
        let login = if form["grant_type"] == "refresh_token" {
            self.refreshes += 1;
            self.refresh_tokens.remove(&form["refresh_token"])
        } else {
            let challenge = BASE64.encode(digest(&SHA256, form["code_verifier"].as_bytes()));
            self.codes.remove(&form["code"]).filter(|login| {
                login["code_challenge"] == challenge
                    && login["redirect_uri"] == form["redirect_uri"]
            })
        };
        let Some(login) = login else {
            return (
                400,
                json!({"error": "invalid_grant", "error_description": request.text()}),
            );
        };
        let id_claims = json!({"sub": login["user"], "sid": login["sid"], "nonce": login["nonce"]});
        let access_claims =
            json!({"sub": login["user"], "aud": "api", "realm_access": {"roles": ["CLERK"]}});
        self.last_access_token = self.sign(&overlaid(access_claims, &self.access_claims));
        let mut answer = json!({
            "token_type": "Bearer",
            "access_token": self.last_access_token,
            "expires_in": self.lifetime,
            "id_token": self.sign(&overlaid(id_claims, &self.id_claims)),
        });
        if !self.withholds_refresh_tokens {
            let token = secret("refresh");
            answer["refresh_token"] = token.clone().into();
            self.refresh_tokens.insert(token, login);
        }
        (200, overlaid(answer, &self.answer))
    }
}

impl Provider {
    pub fn start() -> Self {
        let state = Arc::new(Mutex::new(ProviderState {
            user: "ann".to_owned(),
            sid: "first".to_owned(),
            lifetime: 3600,
            ..ProviderState::default()
        }));
        let shared = state.clone();
        let server = Backend::new(move |request, connection| {
            let mut gate = None;
            if request.text().contains("refresh_token") {
                let mut state = shared.lock().unwrap();
                state.refreshes_begun += 1;
                gate = state.gate.clone();
            }
            if let Some(gate) = gate {
                gate.wait();
            }
            let (status, body) = shared.lock().unwrap().answer(request);
            let text = body
                .as_str()
                .map_or_else(|| body.to_string(), str::to_owned);
            connection.answer(status, &text);
        });
        state.lock().unwrap().issuer = server.to_string();
        Self { server, state }
    }

    pub fn state(&self) -> MutexGuard<'_, ProviderState> {
        self.state.lock().unwrap()
    }

    /// A `Login` filter for it, with these further arguments.
    pub fn filter(&self, more: &str) -> String {
        format!(
            "{{name: Login, args: {{issuer-uri: '{}', client-id: shop, client-secret: planted-secret, {more}}}}}",
            self.server
        )
    }

    /// Approves the login that a browser was sent here for, and gives the path and query that it goes back to.
    #[track_caller]
    pub fn approve(&self, url: &str) -> String {
        assert!(
            url.starts_with(&format!("{}/authorize?", self.server)),
            "{url}"
        );
        let mut state = self.state();
        let mut login = parameters(url);
        assert_eq!(
            [&login["response_type"], &login["code_challenge_method"]],
            ["code", "S256"]
        );
        login.insert("user".to_owned(), state.user.clone());
        login.insert("sid".to_owned(), state.sid.clone());
        let code = secret("code");
        let path = url::Url::parse(&login["redirect_uri"])
            .unwrap()
            .path()
            .to_owned();
        let callback = format!(
            "{path}?code={code}&state={}&iss={}",
            login["state"], state.issuer
        );
        state.codes.insert(code, login);
        callback
    }
}

/// It keeps cookies, and follows no redirect by itself.
#[derive(Clone, Default)]
pub struct Browser {
    /// The oldest first.
    pub cookies: Vec<(String, String)>,
    /// Sent with every request.
    pub headers: Vec<&'static str>,
}

impl Browser {
    pub fn cookie_line(&self) -> String {
        let pairs: Vec<_> = self
            .cookies
            .iter()
            .map(|(name, value)| format!("{name}={value}"))
            .collect();
        format!("Cookie: {}", pairs.join("; "))
    }

    #[track_caller]
    pub fn send(&mut self, port: u16, method_and_target: &str, headers: &[&str]) -> Message {
        let cookies = self.cookie_line();
        let headers = [headers, &self.headers, &[&cookies]].concat();
        let response = Connection::to(port)
            .begin(method_and_target, &headers, "")
            .read();
        for line in response.header("set-cookie").split_terminator('|') {
            let (name, value) = line.split(';').next().unwrap().split_once('=').unwrap();
            self.cookies.retain(|(own, _)| own != name);
            if !line.contains("Max-Age=0") {
                self.cookies.push((name.to_owned(), value.to_owned()));
            }
        }
        response
    }

    /// As a page.
    #[track_caller]
    pub fn open(&mut self, port: u16, target: &str) -> Message {
        self.send(port, &format!("GET {target}"), &["Accept: text/html"])
    }

    /// As a script.
    #[track_caller]
    pub fn fetch(&mut self, port: u16, target: &str) -> Message {
        self.send(port, &format!("GET {target}"), &["Sec-Fetch-Mode: cors"])
    }

    /// Opens a page that needs a login, and gives the provider's URL that this leads to.
    #[track_caller]
    pub fn begin_login(&mut self, port: u16, target: &str) -> String {
        let start = self.open(port, target);
        assert_eq!(start.status, 302, "{}", start.text());
        self.open(port, &start.header("location"))
            .header("location")
    }

    #[track_caller]
    pub fn signed_in(port: u16, provider: &Provider) -> Self {
        let mut browser = Self::default();
        let callback = provider.approve(&browser.begin_login(port, "/"));
        let response = browser.open(port, &callback);
        assert_eq!(response.header("location"), "/", "{}", response.text());
        browser
    }
}
