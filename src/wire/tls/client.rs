//! `httpclient.ssl`: how `https://` upstreams are verified, and what is shown to them.

use std::sync::{Arc, LazyLock, OnceLock};

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::{ClientConfig, DigitallySignedStruct, Error, RootCertStore, SignatureScheme};

use super::{HTTP_2, HTTP_11, material, provider};
use crate::config::Section;
use crate::wire::transport::{Stream, Tcp};

static SYSTEM_ROOTS: LazyLock<Arc<RootCertStore>> = LazyLock::new(|| {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
    Arc::new(roots)
});

pub struct ClientTls {
    /// Differs when the settings do, so that no connection made under the old ones is used again.
    pub fingerprint: u64,
    roots: Option<Arc<RootCertStore>>,
    /// The system's authorities count beside `roots`.
    keeps_system_roots: bool,
    identity: Option<Arc<CertifiedKey>>,
    trusts_anyone: bool,
    configs: OnceLock<Option<Configs>>,
}

/// They differ in the protocol that they ask for.
pub struct Configs {
    http1: Arc<ClientConfig>,
    http2: Arc<ClientConfig>,
}

impl ClientTls {
    pub fn read(section: &Section) -> Self {
        // Its keys have been copied into this section.
        section.optional::<String>("ssl-bundle");
        let roots = material::authorities(section, "trusted-x509-certificates");
        let identity = material::identity(section);
        let trusts_anyone = section.or("use-insecure-trust-manager", false);
        if trusts_anyone {
            section.report().warning(
                section.line_of("use-insecure-trust-manager"),
                "the certificates of upstreams are not checked",
            );
        }
        Self::new(roots, false, identity, trusts_anyone)
    }

    /// For a service that is not an upstream. It trusts the system's authorities, those for upstreams, and those under
    /// `key`. It shows no certificate, and always checks the server's.
    pub fn for_outside_service(&self, section: &Section, key: &str) -> Self {
        let mut roots = material::authorities(section, key).unwrap_or_else(RootCertStore::empty);
        if let Some(own) = &self.roots {
            roots.roots.extend_from_slice(&own.roots);
        }
        Self::new(Some(roots), true, None, false)
    }

    fn new(
        roots: Option<RootCertStore>,
        keeps_system_roots: bool,
        identity: Option<CertifiedKey>,
        trusts_anyone: bool,
    ) -> Self {
        let keys: Option<Vec<_>> = roots.as_ref().map(|store| {
            store
                .roots
                .iter()
                .map(|root| &*root.subject_public_key_info)
                .collect()
        });
        let chain = identity.as_ref().map(|identity| &identity.cert);
        let fingerprint = ahash::RandomState::with_seed(1).hash_one((
            keys,
            keeps_system_roots,
            chain,
            trusts_anyone,
        ));
        Self {
            fingerprint,
            roots: roots.map(Arc::new),
            keeps_system_roots,
            identity: identity.map(Arc::new),
            trusts_anyone,
            configs: OnceLock::new(),
        }
    }

    /// Reading the system's authorities takes a while, so it is done at load, and only if an upstream needs them.
    pub fn prepare(&self) -> Option<&Configs> {
        self.configs.get_or_init(|| self.build_configs()).as_ref()
    }

    fn build_configs(&self) -> Option<Configs> {
        let mut roots = self.roots.clone().unwrap_or_else(|| SYSTEM_ROOTS.clone());
        if self.keeps_system_roots {
            Arc::make_mut(&mut roots)
                .roots
                .extend_from_slice(&SYSTEM_ROOTS.roots);
        }
        let builder = ClientConfig::builder_with_provider(provider())
            .with_safe_default_protocol_versions()
            .ok()?
            .with_root_certificates(roots);
        let mut config = match &self.identity {
            Some(identity) => {
                let resolver = SingleCertAndKey::from(identity.clone());
                builder.with_client_cert_resolver(Arc::new(resolver))
            }
            None => builder.with_no_client_auth(),
        };
        if self.trusts_anyone {
            let verifier = AcceptAnyCertificate(provider().signature_verification_algorithms);
            config
                .dangerous()
                .set_certificate_verifier(Arc::new(verifier));
        }
        let asking_for = |protocol: &[u8]| {
            let mut config = config.clone();
            config.alpn_protocols = vec![protocol.into()];
            Arc::new(config)
        };
        Some(Configs {
            http1: asking_for(HTTP_11),
            http2: asking_for(HTTP_2),
        })
    }

    pub async fn connect(
        &self,
        name: ServerName<'static>,
        stream: Tcp,
        is_http2: bool,
    ) -> std::io::Result<Stream> {
        let configs = self.prepare().ok_or(std::io::ErrorKind::Unsupported)?;
        let config = if is_http2 {
            &configs.http2
        } else {
            &configs.http1
        };
        let connector = tokio_rustls::TlsConnector::from(config.clone());
        Ok(Stream::tls(connector.connect(name, stream).await?))
    }
}

#[derive(Debug)]
struct AcceptAnyCertificate(WebPkiSupportedAlgorithms);

impl ServerCertVerifier for AcceptAnyCertificate {
    fn verify_server_cert(
        &self,
        _: &CertificateDer,
        _: &[CertificateDer],
        _: &ServerName,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls12_signature(message, certificate, signed, &self.0)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls13_signature(message, certificate, signed, &self.0)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.0.supported_schemes()
    }
}
