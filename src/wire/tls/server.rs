//! `server.ssl`

use std::sync::Arc;

use pingora::protocols::Stream;
use rustls::server::{ClientHello, ParsedCertificate, ResolvesServerCert, WebPkiClientVerifier};
use rustls::sign::CertifiedKey;
use rustls::{ServerConfig, SupportedProtocolVersion};

use super::{HTTP_2, HTTP_11, Transport, material, provider};
use crate::config::{FromText, ListenSettings, Section, choice};

pub struct ServerTls(tokio_rustls::TlsAcceptor);

#[derive(Clone, Copy, PartialEq)]
enum ClientAuth {
    None,
    Want,
    Need,
}

impl FromText for ClientAuth {
    const EXPECTED: &str = "none, want or need";

    fn parse(text: &str) -> Result<Self, Option<String>> {
        choice(text, &[("none", Self::None), ("want", Self::Want), ("need", Self::Need)])
    }
}

impl FromText for &'static SupportedProtocolVersion {
    const EXPECTED: &str = "TLSv1.2 or TLSv1.3";

    fn parse(text: &str) -> Result<Self, Option<String>> {
        choice(text, &[("TLSv1.2", &rustls::version::TLS12), ("TLSv1.3", &rustls::version::TLS13)])
    }
}

impl ServerTls {
    pub fn read(section: Section, listen: &ListenSettings) -> Option<Self> {
        if !section.or("enabled", listen.is_tls) {
            section.lenient();
            return None;
        }
        let listed = section.node("certificates").map(|list| list.items()).unwrap_or_default();
        let others = listed
            .iter()
            .map(|node| material::identity(&Section::of("server.ssl.certificates", node, section.report())));
        let identities: Vec<_> =
            std::iter::once(material::identity(&section)).chain(others).flatten().map(Arc::new).collect();
        if identities.is_empty() {
            section
                .error("certificate", "there is no certificate to serve")
                .hint("give `certificate` and `certificate-private-key`, or `key-store`");
        }
        let versions = section.or("enabled-protocols", rustls::DEFAULT_VERSIONS.to_vec());
        let (client_auth, roots) =
            (section.or("client-auth", ClientAuth::None), material::authorities(&section, "trust-certificate"));
        let verifier = WebPkiClientVerifier::builder_with_provider(
            roots.unwrap_or_else(rustls::RootCertStore::empty).into(),
            provider(),
        );
        let verifier = match client_auth {
            ClientAuth::None => Ok(WebPkiClientVerifier::no_client_auth()),
            ClientAuth::Want => verifier.allow_unauthenticated().build(),
            ClientAuth::Need => verifier.build(),
        };
        if client_auth == ClientAuth::Need && listen.plain_port.is_some() {
            section
                .error("client-auth", "`server.plain-port` would let clients in with no certificate")
                .hint("remove one of the two");
        }
        let no_roots = |_| {
            section
                .error("client-auth", "no authority vouches for clients")
                .hint("give `trust-certificate` or `trust-store`")
        };
        let no_versions = |_| drop(section.error("enabled-protocols", "`enabled-protocols` is empty"));
        let builder = ServerConfig::builder_with_provider(provider())
            .with_protocol_versions(&versions)
            .map_err(no_versions)
            .ok()?;
        let mut config = builder
            .with_client_cert_verifier(verifier.map_err(no_roots).ok()?)
            .with_cert_resolver(Arc::new(ByName(identities)));
        // Without tickets, only the last 256 clients could resume a session.
        config.ticketer = rustls::crypto::aws_lc_rs::Ticketer::new().unwrap_or(config.ticketer);
        config.alpn_protocols =
            listen.takes_http2.then_some(HTTP_2).into_iter().chain([HTTP_11]).map(Vec::from).collect();
        Some(Self(Arc::new(config).into()))
    }

    pub async fn accept(&self, stream: Stream) -> Option<Transport> {
        Some(Transport::Right(Box::new(self.0.accept(stream).await.ok()?.into())))
    }
}

/// The first certificate that is valid for the name that the client asks for, else the first of all.
#[derive(Debug)]
struct ByName(Vec<Arc<CertifiedKey>>);

impl ResolvesServerCert for ByName {
    fn resolve(&self, hello: ClientHello) -> Option<Arc<CertifiedKey>> {
        let name = hello.server_name().filter(|_| self.0.len() > 1).and_then(|name| name.try_into().ok());
        let fits = |identity: &Arc<CertifiedKey>| {
            let certificate = ParsedCertificate::try_from(identity.cert.first()?).ok()?;
            rustls::client::verify_server_name(&certificate, name.as_ref()?).ok().map(|()| identity.clone())
        };
        self.0.iter().find_map(fits).or_else(|| self.0.first().cloned())
    }
}
