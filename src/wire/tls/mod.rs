//! TLS on both sides. The settings are read at each load, so new certificates need no restart.

mod client;
mod material;
mod server;

use pingora::protocols::Stream;
use tokio_util::either::Either;

pub use client::ClientTls;
pub use server::ServerTls;

pub type Transport = Either<Stream, Box<tokio_rustls::TlsStream<Stream>>>;

const HTTP_11: &[u8] = b"http/1.1";
const HTTP_2: &[u8] = b"h2";

fn provider() -> std::sync::Arc<rustls::crypto::CryptoProvider> {
    crypto_provider().into()
}

/// Unlike ring, it has post-quantum key exchange, and a fast P-384, which rustls prefers to X25519.
pub fn crypto_provider() -> rustls::crypto::CryptoProvider {
    rustls::crypto::aws_lc_rs::default_provider()
}
