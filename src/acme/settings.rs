//! The section `server.ssl.acme`.

use std::sync::Arc;

use instant_acme::{ChallengeType, LetsEncrypt};
use url::Host;

use super::record::{ACCOUNT_PREFIX, RECORD_PREFIX};
use crate::config::{FromText, ListenSettings, Section, WebUrl};
use crate::upstream::{CallSettings, Dialer};

const MAX_DOMAINS: usize = 1000;
const MAX_NAME_LENGTH: usize = 253;
const MAX_LABEL_LENGTH: usize = 63;

pub struct AcmeSettings {
    pub(super) directory: String,
    pub(super) email: Option<String>,
    /// The listed ones first.
    pub(super) domains: Vec<Domain>,
    pub(super) challenge: ChallengeType,
    pub(super) caller: CallSettings,
}

pub(super) struct Domain {
    pub name: String,
    pub record_name: String,
}

/// In lower case and in its `xn--` form.
struct PublicName(String);

impl FromText for PublicName {
    const EXPECTED: &str = "a domain such as api.example.com";

    fn parse(text: &str) -> Result<Self, Option<String>> {
        if text.contains('*') {
            let hint = "list each name; a wildcard needs a DNS challenge, so give such a certificate as a file";
            return Err(Some(hint.to_owned()));
        }
        let Ok(Host::Domain(name)) = Host::parse(text.trim().trim_end_matches('.')) else {
            return Err(Some("give a name, with no scheme, port or path".to_owned()));
        };
        let is_sound = |label: &str| {
            (1..=MAX_LABEL_LENGTH).contains(&label.len())
                && label
                    .bytes()
                    .all(|byte| byte.is_ascii_alphanumeric() || byte == b'-')
        };
        if name.len() > MAX_NAME_LENGTH || !name.contains('.') || !name.split('.').all(is_sound) {
            return Err(None);
        }
        Ok(Self(name))
    }
}

struct Email(String);

impl FromText for Email {
    const EXPECTED: &str = "one address such as ops@example.com";

    fn parse(text: &str) -> Result<Self, Option<String>> {
        let (user, domain) = text.trim().split_once('@').ok_or(None)?;
        let PublicName(domain) = PublicName::parse(domain).map_err(|_| None)?;
        if user.is_empty() || user.contains([' ', ',', ':', '<', '?']) {
            return Err(None);
        }
        Ok(Self(format!("{user}@{domain}")))
    }
}

impl AcmeSettings {
    pub fn read(
        section: &Section,
        listen: &ListenSettings,
        short_domains: Vec<&str>,
        dialer: &Dialer,
    ) -> Self {
        let tls = dialer.tls.for_outside_service(section, "trust-certificate");
        let mut settings = Self {
            directory: read_directory(section),
            email: section.optional("email").map(|Email(address)| address),
            domains: Vec::new(),
            challenge: match listen.plain_port {
                Some(_) => ChallengeType::Http01,
                None => ChallengeType::TlsAlpn01,
            },
            caller: CallSettings {
                dialer: Arc::new(dialer.with_tls(tls)),
                timeouts: dialer.timeouts,
                uses_http2: false,
            },
        };
        for name in read_names(section, short_domains) {
            let record_name = settings.record_name(&name);
            settings.domains.push(Domain { name, record_name });
        }
        settings
    }

    /// It depends on the directory, so that a certificate from a staging issuer is replaced.
    pub(super) fn record_name(&self, domain: &str) -> String {
        format!("{RECORD_PREFIX}{}", self.tag(domain))
    }

    pub(super) fn account_name(&self) -> String {
        let email = self.email.as_deref().unwrap_or_default();
        format!("{ACCOUNT_PREFIX}{}", self.tag(email))
    }

    /// The names of settings are short.
    fn tag(&self, text: &str) -> String {
        let hash = blake3::hash(format!("{} {text}", self.directory).as_bytes());
        hex::encode(&hash.as_bytes()[..16])
    }
}

fn read_directory(section: &Section) -> String {
    section.describe_default("directory", "Let's Encrypt");
    let Some(WebUrl(url)) = section.optional("directory") else {
        return LetsEncrypt::Production.url().to_owned();
    };
    if url.scheme() != "https" || url.password().is_some() || !url.username().is_empty() {
        section.error(
            "directory",
            "`directory` must be an https URL with no user in it",
        );
    }
    url.into()
}

/// A short domain that no issuer would take, such as `localhost`, is left out.
fn read_names(section: &Section, mut short_domains: Vec<&str>) -> Vec<String> {
    let listed = section.optional::<Vec<PublicName>>("domains");
    let has_mistake = listed.is_none() && section.has("domains");
    let listed = listed.unwrap_or_default();
    if !section.or("short-link-domains", true) {
        short_domains.clear();
    }
    short_domains.sort_unstable();
    let short = short_domains
        .into_iter()
        .filter_map(|name| PublicName::parse(name).ok());
    let names: indexmap::IndexSet<_> = listed.into_iter().chain(short).map(|name| name.0).collect();
    if names.is_empty() && !has_mistake {
        section
            .error("domains", "there is no domain to get a certificate for")
            .hint("add `domains: [api.example.com]`");
    } else if names.len() > MAX_DOMAINS {
        section.error(
            "domains",
            format!("there can be at most {MAX_DOMAINS} domains"),
        );
    }
    names.into_iter().collect()
}
