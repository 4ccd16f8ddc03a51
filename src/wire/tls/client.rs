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
    identity: Option<Arc<CertifiedKey>>,
    trusts_anyone: bool,
    /// For HTTP/1.1 and HTTP/2.
    configs: OnceLock<Option<[Arc<ClientConfig>; 2]>>,
}

impl ClientTls {
    pub fn read(section: &Section) -> Self {
        let roots = material::authorities(section, "trusted-x509-certificates");
        let identity = material::identity(section);
        let trusts_anyone = section.or("use-insecure-trust-manager", false);
        if trusts_anyone {
            section.report().warning(
                section.line_of("use-insecure-trust-manager"),
                "the certificates of upstreams are not checked",
            );
        }
        let keys: Option<Vec<_>> = roots.as_ref().map(|store| {
            store
                .roots
                .iter()
                .map(|root| &*root.subject_public_key_info)
                .collect()
        });
        let chain = identity.as_ref().map(|identity| &identity.cert);
        let fingerprint = ahash::RandomState::with_seed(1).hash_one((keys, chain, trusts_anyone));
        Self {
            fingerprint,
            roots: roots.map(Arc::new),
            identity: identity.map(Arc::new),
            trusts_anyone,
            configs: OnceLock::new(),
        }
    }

    /// Reading the system's authorities takes a while, so it is done at load, and only if an upstream needs them.
    pub fn prepare(&self) -> Option<&[Arc<ClientConfig>; 2]> {
        let build = || {
            let builder = ClientConfig::builder_with_provider(provider())
                .with_safe_default_protocol_versions()
                .ok()?;
            let builder = builder
                .with_root_certificates(self.roots.clone().unwrap_or_else(|| SYSTEM_ROOTS.clone()));
            let mut config = match &self.identity {
                Some(identity) => builder
                    .with_client_cert_resolver(Arc::new(SingleCertAndKey::from(identity.clone()))),
                None => builder.with_no_client_auth(),
            };
            if self.trusts_anyone {
                config.dangerous().set_certificate_verifier(Arc::new(Anyone(
                    provider().signature_verification_algorithms,
                )));
            }
            Some([HTTP_11, HTTP_2].map(|protocol| {
                config.alpn_protocols = vec![protocol.into()];
                Arc::new(config.clone())
            }))
        };
        self.configs.get_or_init(build).as_ref()
    }

    pub async fn connect(
        &self,
        name: ServerName<'static>,
        stream: Tcp,
        is_http2: bool,
    ) -> std::io::Result<Stream> {
        let config =
            self.prepare().ok_or(std::io::ErrorKind::Unsupported)?[usize::from(is_http2)].clone();
        Ok(Stream::tls(
            tokio_rustls::TlsConnector::from(config)
                .connect(name, stream)
                .await?,
        ))
    }
}

#[derive(Debug)]
struct Anyone(WebPkiSupportedAlgorithms);

impl ServerCertVerifier for Anyone {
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
