//! TLS on both sides. The settings are read at each load, so new certificates need no restart.

mod certificate;
mod client;
mod managed;
mod material;
mod server;

pub use certificate::{CertificateFacts, identity_from_pem, is_valid_for};
pub use client::ClientTls;
pub use managed::ManagedCertificates;
pub use server::ServerTls;

const HTTP_10: &[u8] = b"http/1.0";
const HTTP_11: &[u8] = b"http/1.1";
pub(super) const HTTP_2: &[u8] = b"h2";

fn provider() -> std::sync::Arc<rustls::crypto::CryptoProvider> {
    crypto_provider().into()
}

/// Unlike ring, it has post-quantum key exchange.
pub fn crypto_provider() -> rustls::crypto::CryptoProvider {
    rustls::crypto::aws_lc_rs::default_provider()
}
