//! What a certificate says of itself.

use jiff::Timestamp;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName};
use rustls::server::ParsedCertificate;
use rustls::sign::CertifiedKey;
use x509_parser::extensions::GeneralName;

#[derive(Clone)]
pub struct CertificateFacts {
    /// The first that it is for.
    pub name: String,
    pub not_before: Timestamp,
    pub not_after: Timestamp,
}

impl CertificateFacts {
    pub fn of(identity: &CertifiedKey) -> Option<Self> {
        let (_, certificate) = x509_parser::parse_x509_certificate(identity.cert.first()?).ok()?;
        let extension = certificate.subject_alternative_name().ok().flatten();
        let mut names = extension
            .iter()
            .flat_map(|names| &names.value.general_names);
        let dns_name = names.find_map(|name| match name {
            GeneralName::DNSName(name) => Some((*name).to_owned()),
            _ => None,
        });
        let validity = certificate.validity();
        // The year 9999, which stands for no end, is past the last `Timestamp`.
        let time = |seconds| Timestamp::from_second(seconds).unwrap_or(Timestamp::MAX);
        Some(Self {
            name: dns_name.unwrap_or_else(|| certificate.subject().to_string()),
            not_before: time(validity.not_before.timestamp()),
            not_after: time(validity.not_after.timestamp()),
        })
    }
}

/// `None` unless both are sound and belong together.
pub fn identity_from_pem(chain: &str, key: &str) -> Option<CertifiedKey> {
    let chain: Result<_, _> = CertificateDer::pem_slice_iter(chain.as_bytes()).collect();
    let key = PrivateKeyDer::from_pem_slice(key.as_bytes()).ok()?;
    CertifiedKey::from_der(chain.ok()?, key, &super::provider()).ok()
}

pub fn is_valid_for(identity: &CertifiedKey, name: &str) -> bool {
    let check = || {
        let certificate = ParsedCertificate::try_from(identity.cert.first()?).ok()?;
        rustls::client::verify_server_name(&certificate, &ServerName::try_from(name).ok()?).ok()
    };
    check().is_some()
}
