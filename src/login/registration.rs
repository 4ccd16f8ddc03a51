//! How the gateway is registered at a provider: the arguments of `Login`, or Spring's keys of the same names.

use std::time::Duration;

use url::Url;

use super::browser::Origin;
use crate::config::{self, FromText, Secret, Section, WebUrl, choice, same_name};

const DEFAULT_REDIRECT_URI: &str = "{baseUrl}/login/oauth2/code/{registrationId}";
const DEFAULT_IDLE_TIMEOUT: Duration = Duration::from_mins(30);
const DEFAULT_LIFETIME: Duration = Duration::from_hours(24);
const MAX_LIFETIME: Duration = Duration::from_hours(365 * 24);
const MAX_ID_LENGTH: usize = 64;
/// Spring knows this provider by its name alone.
const GOOGLE: (&str, &str) = ("google", "https://accounts.google.com");

/// The gateway sets these itself, or would have to check what they ask for.
#[rustfmt::skip]
const RESERVED_PARAMETERS: &[&str] = &[
    "client_id", "code_challenge", "code_challenge_method", "max_age", "nonce", "redirect_uri", "request", "request_uri",
    "response_mode", "response_type", "scope", "state",
];

#[rustfmt::skip]
const KEYS: &[&str] = &[
    "client-id", "client-secret", "client-authentication-method", "scope", "redirect-uri", "issuer-uri", "issuer",
    "authorization-uri", "token-uri", "jwk-set-uri", "user-info-uri", "end-session-uri", "user-name-attribute",
    "authorization-parameters", "logout-path", "post-logout-redirect-uri", "session-timeout", "session-lifetime",
];

#[derive(Clone, PartialEq)]
pub struct Registration {
    pub id: String,
    pub(super) client_id: String,
    pub(super) client_secret: Option<Secret>,
    /// `None` leaves it to the provider's metadata.
    pub(super) authentication: Option<ClientAuthentication>,
    pub(super) scopes: Vec<String>,
    pub(super) parameters: Vec<(String, String)>,
    pub(super) provider: ProviderSettings,
    pub(super) name_claim: String,
    /// What all paths start with, from Spring's base path.
    pub(super) base_path: String,
    pub(super) logout_path: String,
    pub(super) redirect_uri: String,
    pub(super) post_logout_redirect_uri: Option<String>,
    pub(super) idle_timeout: Duration,
    pub(super) lifetime: Duration,
}

/// A URL that is given here replaces the one in the provider's metadata.
#[derive(Clone, PartialEq)]
pub(super) struct ProviderSettings {
    /// Where the metadata is.
    pub issuer_uri: Option<String>,
    /// What `iss` must be.
    pub issuer: Option<String>,
    pub authorization: Option<Url>,
    pub token: Option<Url>,
    pub keys: Option<Url>,
    pub user_info: Option<Url>,
    pub end_session: Option<Url>,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum ClientAuthentication {
    Basic,
    Post,
    None,
}

impl FromText for ClientAuthentication {
    const EXPECTED: &str = "client_secret_basic, client_secret_post or none";

    fn parse(text: &str) -> Result<Self, Option<String>> {
        let names = [
            ("client_secret_basic", Self::Basic),
            ("basic", Self::Basic),
            ("client_secret_post", Self::Post),
            ("post", Self::Post),
            ("none", Self::None),
        ];
        choice(text, &names)
    }
}

/// `spring.security.oauth2.client`.
pub struct SpringClients<'a> {
    root: &'a Section<'a>,
    client: Section<'a>,
}

impl<'a> SpringClients<'a> {
    pub fn of(root: &'a Section<'a>) -> Self {
        let security = root.section("spring").lenient().section("security");
        Self {
            root,
            client: security.section("oauth2").section("client"),
        }
    }

    pub fn has(&self, id: &str) -> bool {
        self.client.section("registration").section(id).is_present()
    }

    /// The ids of the registrations that sign users in.
    pub fn ids(&self) -> Vec<String> {
        let registrations = self.client.section("registration").subsections();
        registrations
            .iter()
            .filter(|(_, registration)| uses_code_flow(registration))
            .map(|(id, _)| (*id).to_owned())
            .collect()
    }
}

fn uses_code_flow(registration: &Section) -> bool {
    let grant = registration.optional::<String>("authorization-grant-type");
    grant.is_none_or(|grant| same_name(&grant, "authorization_code"))
}

impl Registration {
    /// Whether the arguments say more of a registration than its id.
    pub fn is_described_by(args: &Section) -> bool {
        KEYS.iter().any(|key| args.has(key))
    }

    /// Spring's registration of that id, if there is one, with the arguments laid over it.
    pub fn read(id: &str, args: &Section, spring: &SpringClients) -> Option<Self> {
        let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"-_".contains(&byte);
        if !(1..=MAX_ID_LENGTH).contains(&id.len()) || !id.bytes().all(is_plain) {
            let message = format!(
                "`registration` must be at most {MAX_ID_LENGTH} letters, digits, `-` and `_`"
            );
            args.error("registration", message);
        }
        let registration = spring.client.section("registration").section(id);
        if !uses_code_flow(&registration) {
            args.error(
                "registration",
                format!("the registration `{id}` does not sign users in"),
            )
            .hint("name one whose `authorization-grant-type` is `authorization_code`");
        }
        let provider_id = registration.or("provider", id.to_owned());
        let provider = spring.client.section("provider").section(&provider_id);
        let known_issuer = same_name(&provider_id, GOOGLE.0).then_some(GOOGLE.1);
        args.with_fallback(Some(&registration.over(provider)), |keys| {
            Self::read_keys(id, keys, known_issuer, spring.root)
        })
    }

    fn read_keys(
        id: &str,
        keys: &Section,
        known_issuer: Option<&str>,
        root: &Section,
    ) -> Option<Self> {
        let client_id = keys.required::<String>("client-id");
        let client_secret = keys.optional::<Secret>("client-secret");
        for key in ["client-id", "client-secret", "issuer"] {
            keys.refuse_empty_placeholder(key);
        }
        keys.describe_default("client-authentication-method", "by the provider's metadata");
        let authentication = keys.optional("client-authentication-method");
        let is_public = authentication == Some(ClientAuthentication::None);
        if authentication.is_some() && !is_public && !keys.has("client-secret") {
            keys.error("client-authentication-method", "`client-secret` is missing");
        }
        let base_path = config::base_path(root).unwrap_or_default();
        let logout_path = keys.or("logout-path", "/logout".to_owned());
        if !logout_path.starts_with('/') || logout_path.contains(['?', '#', ' ']) {
            keys.error(
                "logout-path",
                "`logout-path` must be a path such as /logout",
            );
        }
        let springs_timeout = config::session_timeout(root).unwrap_or(DEFAULT_IDLE_TIMEOUT);
        let idle_timeout = read_duration(keys, "session-timeout", springs_timeout);
        let registration = Self {
            id: id.to_owned(),
            client_secret: client_secret.filter(|secret| !secret.0.is_empty() && !is_public),
            authentication,
            scopes: read_scopes(keys),
            provider: ProviderSettings::read(keys, known_issuer),
            name_claim: keys.or("user-name-attribute", "sub".to_owned()),
            parameters: read_parameters(&keys.section("authorization-parameters")),
            logout_path: format!("{base_path}{logout_path}"),
            base_path,
            redirect_uri: keys.or("redirect-uri", DEFAULT_REDIRECT_URI.to_owned()),
            post_logout_redirect_uri: keys.optional("post-logout-redirect-uri"),
            idle_timeout,
            lifetime: read_duration(
                keys,
                "session-lifetime",
                idle_timeout.clamp(DEFAULT_LIFETIME, MAX_LIFETIME),
            ),
            client_id: client_id?,
        };
        registration.check_template(keys, "redirect-uri", &registration.redirect_uri);
        if let Some(template) = &registration.post_logout_redirect_uri {
            registration.check_template(keys, "post-logout-redirect-uri", template);
        }
        Some(registration)
    }

    fn check_template(&self, keys: &Section, key: &str, template: &str) {
        let url = self.expand(template, &Origin::EXAMPLE);
        if url.contains(['{', '}', '#']) || WebUrl::parse(&url).is_err() {
            keys.error(key, format!("`{key}` must be a whole http or https URL"))
                .hint("start it with `{baseUrl}` for the address that the browser used, and put it in quotes");
        }
    }

    /// Fills in Spring's variables.
    pub(super) fn expand(&self, template: &str, origin: &Origin) -> String {
        let (host, port) = origin.host_and_port();
        template
            .trim()
            .replace("{baseUrl}", "{baseScheme}://{baseHost}{basePort}{basePath}")
            .replace("{baseScheme}", origin.scheme())
            .replace("{baseHost}", host)
            .replace("{basePort}", port)
            .replace("{basePath}", &self.base_path)
            .replace("{action}", "login")
            .replace("{registrationId}", &self.id)
    }

    pub(super) fn start_path(&self) -> String {
        format!("{}/oauth2/authorization/{}", self.base_path, self.id)
    }

    pub(super) fn callback_path(&self) -> String {
        let url = Url::parse(&self.expand(&self.redirect_uri, &Origin::EXAMPLE));
        url.map(|url| url.path().to_owned()).unwrap_or_default()
    }

    pub(super) fn back_channel_path(&self) -> String {
        format!("{}/logout/connect/back-channel/{}", self.base_path, self.id)
    }

    pub(super) fn home_path(&self) -> String {
        format!("{}/", self.base_path)
    }
}

impl ProviderSettings {
    fn read(keys: &Section, known_issuer: Option<&str>) -> Self {
        let url = |key| keys.optional::<WebUrl>(key).map(|url| url.0);
        // An issuer is compared as it is written, and parsing would add a slash.
        let issuer_uri = url("issuer-uri")
            .and_then(|_| keys.optional::<String>("issuer-uri"))
            .or(known_issuer.map(str::to_owned));
        keys.describe_default("issuer", "`issuer-uri`");
        for key in [
            "authorization-uri",
            "token-uri",
            "jwk-set-uri",
            "user-info-uri",
            "end-session-uri",
        ] {
            keys.describe_default(key, "from the provider's metadata");
        }
        let needed = ["authorization-uri", "token-uri", "jwk-set-uri"];
        if issuer_uri.is_none()
            && !keys.has("issuer-uri")
            && !needed.iter().all(|key| keys.has(key))
        {
            keys.error("issuer-uri", "`issuer-uri` is missing").hint(
                "add the URL of an OpenID Connect provider; or give `authorization-uri`, `token-uri` and `jwk-set-uri`",
            );
        }
        if !keys.has("issuer") && issuer_uri.is_none() && needed.iter().all(|key| keys.has(key)) {
            keys.report().warning(keys.line_of("jwk-set-uri"), "Login: with no `issuer`, a token of any issuer that shares these keys signs a user in")
                .hint("add `issuer`, as the provider's tokens have it in `iss`");
        }
        Self {
            issuer: keys.optional("issuer").or(issuer_uri.clone()),
            issuer_uri,
            authorization: url("authorization-uri"),
            token: url("token-uri"),
            keys: url("jwk-set-uri"),
            user_info: url("user-info-uri"),
            end_session: url("end-session-uri"),
        }
    }
}

/// `openid` is always among them, since it asks for the ID token.
fn read_scopes(keys: &Section) -> Vec<String> {
    let listed: Vec<String> = keys.or("scope", vec!["openid".to_owned()]);
    let others = listed
        .iter()
        .flat_map(|item| item.split_whitespace())
        .filter(|scope| *scope != "openid");
    std::iter::once("openid")
        .chain(others)
        .map(str::to_owned)
        .collect()
}

fn read_parameters(section: &Section) -> Vec<(String, String)> {
    let mut parameters = Vec::new();
    for (name, node) in section.named() {
        if RESERVED_PARAMETERS.contains(&name) {
            section.error(name, format!("`{name}` cannot be set here"));
        } else if let Some(value) = section.convert(name, node) {
            parameters.push((name.to_owned(), value));
        }
    }
    parameters
}

fn read_duration(keys: &Section, key: &str, default: Duration) -> Duration {
    let duration = keys.or(key, default);
    if !(Duration::from_secs(1)..=MAX_LIFETIME).contains(&duration) {
        keys.error(key, format!("`{key}` must be between 1s and 365d"));
    }
    duration
}
