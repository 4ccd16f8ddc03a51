//! Certificates that change while the gateway runs, and the handshake that proves a domain to their issuer (RFC 8737).

use std::sync::Arc;

use rustls::ServerConfig;
use rustls::pki_types::PrivateKeyDer;
use rustls::server::ClientHello;
use rustls::sign::{CertifiedKey, SingleCertAndKey};

use super::provider;
use crate::message::BoxFuture;

const ACME_PROTOCOL: &[u8] = b"acme-tls/1";

pub trait ManagedCertificates: Send + Sync {
    fn for_name(&self, name: &str) -> Option<Arc<CertifiedKey>>;

    /// For a client that names none of them.
    fn first(&self) -> Option<Arc<CertifiedKey>>;

    /// What the issuer expects, while a certificate for `name` is being ordered.
    fn key_authorization<'a>(&'a self, name: &'a str) -> BoxFuture<'a, Option<String>>;
}

/// The domain to prove, if the client is an issuer.
pub(super) fn challenged_name(hello: &ClientHello) -> Option<String> {
    let is_issuer = hello.alpn()?.eq([ACME_PROTOCOL]);
    hello.server_name().filter(|_| is_issuer).map(str::to_owned)
}

/// It shows a self-signed certificate that holds the hash of `key_authorization`.
pub(super) fn challenge_config(name: &str, key_authorization: &str) -> Option<Arc<ServerConfig>> {
    let digest =
        aws_lc_rs::digest::digest(&aws_lc_rs::digest::SHA256, key_authorization.as_bytes());
    let mut params = rcgen::CertificateParams::new([name.to_owned()]).ok()?;
    params.custom_extensions = vec![rcgen::CustomExtension::new_acme_identifier(digest.as_ref())];
    let key = rcgen::KeyPair::generate().ok()?;
    let chain = vec![params.self_signed(&key).ok()?.der().clone()];
    // `CertifiedKey::from_der` would refuse the certificate for its critical extension.
    let key = PrivateKeyDer::Pkcs8(key.serialize_der().into());
    let identity = CertifiedKey::new(chain, provider().key_provider.load_private_key(key).ok()?);
    let mut config = ServerConfig::builder_with_provider(provider())
        .with_safe_default_protocol_versions()
        .ok()?
        .with_no_client_auth()
        .with_cert_resolver(Arc::new(SingleCertAndKey::from(identity)));
    config.alpn_protocols = vec![ACME_PROTOCOL.into()];
    Some(Arc::new(config))
}
