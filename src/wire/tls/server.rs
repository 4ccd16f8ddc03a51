//! `server.ssl`

use std::sync::Arc;

use rustls::crypto::CryptoProvider;
use rustls::server::danger::ClientCertVerifier;
use rustls::server::{Acceptor, ClientHello, ResolvesServerCert, WebPkiClientVerifier};
use rustls::sign::CertifiedKey;
use rustls::{NamedGroup, ServerConfig, SupportedProtocolVersion};
use tokio::io::AsyncWriteExt;
use tokio_rustls::LazyConfigAcceptor;

use super::certificate::{CertificateFacts, is_valid_for};
use super::managed::{self, ManagedCertificates};
use super::{HTTP_2, HTTP_10, HTTP_11, crypto_provider, material, provider};
use crate::config::{FromText, ListenSettings, Section, choice};
use crate::wire::transport::{Stream, Tcp};

/// rustls picks a key exchange by its own rank, and makes a client that has sent no key for it ask again. So there is
/// one configuration for each group, and the client's hello picks one.
pub struct ServerTls {
    certificates: Arc<ByName>,
    with_all_groups: Arc<ServerConfig>,
    by_group: Vec<(NamedGroup, Arc<ServerConfig>)>,
}

#[derive(Clone, Copy, PartialEq)]
enum ClientAuth {
    None,
    Want,
    Need,
}

impl FromText for ClientAuth {
    const EXPECTED: &str = "none, want or need";

    fn parse(text: &str) -> Result<Self, Option<String>> {
        choice(
            text,
            &[
                ("none", Self::None),
                ("want", Self::Want),
                ("need", Self::Need),
            ],
        )
    }
}

impl FromText for &'static SupportedProtocolVersion {
    const EXPECTED: &str = "TLSv1.2 or TLSv1.3";

    fn parse(text: &str) -> Result<Self, Option<String>> {
        choice(
            text,
            &[
                ("TLSv1.2", &rustls::version::TLS12),
                ("TLSv1.3", &rustls::version::TLS13),
            ],
        )
    }
}

impl ServerTls {
    pub fn read(
        section: Section,
        listen: &ListenSettings,
        managed: Option<Arc<dyn ManagedCertificates>>,
    ) -> Option<Self> {
        if !section.or("enabled", listen.is_tls) {
            section.lenient();
            return None;
        }
        let files = read_identities(&section);
        if files.is_empty() && managed.is_none() {
            section
                .error("certificate", "there is no certificate to serve")
                .hint("give `certificate` and `certificate-private-key`, `key-store`, or `acme`");
        }
        let versions = section.or("enabled-protocols", rustls::DEFAULT_VERSIONS.to_vec());
        let verifier = read_client_verifier(&section, listen)?;
        let resolver = Arc::new(ByName { files, managed });
        // Without tickets, only the last 256 clients could resume a session.
        let ticketer = rustls::crypto::aws_lc_rs::Ticketer::new().ok();
        let protocols = listen
            .takes_http2
            .then_some(HTTP_2)
            .into_iter()
            .chain([HTTP_11, HTTP_10]);
        let configure = |provider: CryptoProvider| {
            let builder = ServerConfig::builder_with_provider(provider.into())
                .with_protocol_versions(&versions)
                .ok()?;
            let mut config = builder
                .with_client_cert_verifier(verifier.clone())
                .with_cert_resolver(resolver.clone());
            config.ticketer = ticketer.clone().unwrap_or(config.ticketer);
            config.alpn_protocols = protocols.clone().map(Vec::from).collect();
            Some(Arc::new(config))
        };
        let Some(with_all_groups) = configure(crypto_provider()) else {
            section.error("enabled-protocols", "`enabled-protocols` is empty");
            return None;
        };
        let mut by_group = Vec::new();
        for group in crypto_provider().kx_groups {
            let provider = CryptoProvider {
                kx_groups: vec![group],
                ..crypto_provider()
            };
            if let Some(config) = configure(provider) {
                by_group.push((group.name(), config));
            }
        }
        Some(Self {
            certificates: resolver,
            with_all_groups,
            by_group,
        })
    }

    /// Of the certificates that the file names.
    pub fn files(&self) -> impl Iterator<Item = CertificateFacts> {
        let files = self.certificates.files.iter();
        files.filter_map(|identity| CertificateFacts::of(identity))
    }

    pub fn has_file_for(&self, name: &str) -> bool {
        self.certificates.file_for(name).is_some()
    }

    /// `None` also for an issuer's check of a domain, which ends with its handshake.
    pub async fn accept(&self, stream: Tcp) -> Option<Stream> {
        let start = LazyConfigAcceptor::new(Acceptor::default(), stream)
            .await
            .ok()?;
        if let Some(certificates) = &self.certificates.managed
            && let Some(name) = { managed::challenged_name(&start.client_hello()) }
        {
            let key_authorization = certificates.key_authorization(&name).await?;
            let config = managed::challenge_config(&name, &key_authorization)?;
            let answer = async { start.into_stream(config).await?.shutdown().await };
            Box::pin(answer).await.ok();
            return None;
        }
        let config = self.config_for(start.client_hello().named_groups().unwrap_or_default());
        Some(Stream::tls(start.into_stream(config.clone()).await.ok()?))
    }

    /// Post-quantum if the client has it. Else its first choice, which is the one that it sends a key for.
    fn config_for(&self, offered: &[NamedGroup]) -> &Arc<ServerConfig> {
        if offered.contains(&NamedGroup::X25519MLKEM768) {
            return &self.with_all_groups;
        }
        let first = offered
            .iter()
            .find_map(|offer| self.by_group.iter().find(|(group, _)| group == offer));
        first.map_or(&self.with_all_groups, |(_, config)| config)
    }
}

/// The section's own certificate, and then those under `certificates`.
fn read_identities(section: &Section) -> Vec<Arc<CertifiedKey>> {
    let mut identities = Vec::from_iter(material::identity(section));
    let listed = section.node("certificates").map(|list| list.items());
    for node in listed.unwrap_or_default() {
        let entry = Section::of("server.ssl.certificates", node, section.report());
        identities.extend(material::identity(&entry));
    }
    identities.into_iter().map(Arc::new).collect()
}

fn read_client_verifier(
    section: &Section,
    listen: &ListenSettings,
) -> Option<Arc<dyn ClientCertVerifier>> {
    let client_auth = section.or("client-auth", ClientAuth::None);
    if client_auth == ClientAuth::Need && listen.plain_port.is_some() {
        section
            .error(
                "client-auth",
                "`server.plain-port` would let clients in with no certificate",
            )
            .hint("remove one of the two");
    }
    let roots = material::authorities(section, "trust-certificate");
    let roots = roots.unwrap_or_else(rustls::RootCertStore::empty);
    let builder = WebPkiClientVerifier::builder_with_provider(roots.into(), provider());
    let verifier = match client_auth {
        ClientAuth::None => Ok(WebPkiClientVerifier::no_client_auth()),
        ClientAuth::Want => builder.allow_unauthenticated().build(),
        ClientAuth::Need => builder.build(),
    };
    if verifier.is_err() {
        section
            .error("client-auth", "no authority vouches for clients")
            .hint("give `trust-certificate` or `trust-store`");
    }
    verifier.ok()
}

/// The first certificate that is valid for the name that the client asks for, else the first of all.
struct ByName {
    files: Vec<Arc<CertifiedKey>>,
    managed: Option<Arc<dyn ManagedCertificates>>,
}

impl ByName {
    fn file_for(&self, name: &str) -> Option<&Arc<CertifiedKey>> {
        self.files.iter().find(|file| is_valid_for(file, name))
    }
}

impl std::fmt::Debug for ByName {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        out.debug_struct("ByName").finish_non_exhaustive()
    }
}

impl ResolvesServerCert for ByName {
    fn resolve(&self, hello: ClientHello) -> Option<Arc<CertifiedKey>> {
        let name = hello.server_name();
        let issued = || self.managed.as_ref()?.for_name(name?);
        let file = || self.file_for(name.filter(|_| self.files.len() > 1)?);
        issued()
            .or_else(|| file().or(self.files.first()).cloned())
            .or_else(|| self.managed.as_ref()?.first())
    }
}
