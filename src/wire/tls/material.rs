//! Certificates and keys, from PEM or PKCS#12, under Spring Boot's key names.

use p12_keystore::{KeyStore, KeyStoreEntry, Pkcs12ImportPolicy};
use rustls::RootCertStore;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::sign::CertifiedKey;

use crate::config::{Secret, Section};

type Chain = Vec<CertificateDer<'static>>;

/// The text itself if it is PEM, else the file that it names.
fn pem(section: &Section, key: &str, text: &str) -> Option<Vec<u8>> {
    if text.contains("-----BEGIN") {
        Some(text.into())
    } else {
        section.read_file(key, text)
    }
}

fn certificates(section: &Section, key: &str, text: &str) -> Chain {
    let Some(pem) = pem(section, key, text) else {
        return Vec::new();
    };
    let chain = CertificateDer::pem_slice_iter(&pem)
        .collect::<Result<Chain, _>>()
        .unwrap_or_default();
    if chain.is_empty() {
        section.error(key, format!("`{key}` holds no certificate in PEM"));
    }
    chain
}

fn store(section: &Section, key: &str) -> Option<KeyStore> {
    // The content says what it is.
    section.optional::<String>(&format!("{key}-type"));
    let password = section.or(&format!("{key}-password"), Secret(String::new()));
    let opened = KeyStore::from_pkcs12(
        &section.file(key)?,
        &password.0,
        Pkcs12ImportPolicy::Relaxed,
    );
    let hint = "check the password; convert a JKS file with `keytool -importkeystore -deststoretype pkcs12`";
    opened
        .map_err(|_| {
            section
                .error(key, format!("`{key}` cannot be opened as PKCS#12"))
                .hint(hint)
        })
        .ok()
}

/// A certificate chain with its key, if the section names one.
pub fn identity(section: &Section) -> Option<CertifiedKey> {
    section.optional::<Secret>("key-password");
    let alias = section.optional::<String>("key-alias");
    let private_key = section.optional::<Secret>("certificate-private-key");
    let (key, chain, private) = match (
        section.optional::<String>("certificate"),
        store(section, "key-store"),
    ) {
        (Some(certificate), _) => {
            let chain = Some(certificates(section, "certificate", &certificate))
                .filter(|chain| !chain.is_empty())?;
            let pem = pem(
                section,
                "certificate-private-key",
                &private_key.map_or(certificate, |secret| secret.0),
            )?;
            (
                "certificate-private-key",
                chain,
                PrivateKeyDer::from_pem_slice(&pem).ok(),
            )
        }
        (None, Some(store)) => {
            let mut entries = store.entries().filter(|(name, _)| {
                alias
                    .as_ref()
                    .is_none_or(|alias| alias.eq_ignore_ascii_case(name))
            });
            let found = entries.find_map(|(_, entry)| {
                if let KeyStoreEntry::PrivateKeyChain(found) = entry {
                    Some(found)
                } else {
                    None
                }
            });
            let chain = found
                .iter()
                .flat_map(|found| found.certs())
                .map(|certificate| certificate.as_der().to_vec().into());
            (
                "key-store",
                chain.collect(),
                found.and_then(|found| found.key().as_der().to_vec().try_into().ok()),
            )
        }
        (None, None) => return None,
    };
    let identity = private
        .ok_or_else(|| "there is none, or it is encrypted".to_owned())
        .and_then(|private| {
            CertifiedKey::from_der(chain, private, &super::provider()).map_err(
                |error| match error {
                    rustls::Error::InconsistentKeys(_) => {
                        "it does not belong to the certificate".to_owned()
                    }
                    other => other.to_string(),
                },
            )
        });
    identity
        .map_err(|why| {
            drop(section.error(
                key,
                format!("the private key of `{key}` cannot be used: {why}"),
            ))
        })
        .ok()
}

/// The certificates under `key` and in `trust-store`. `None` if neither is set.
pub fn authorities(section: &Section, key: &str) -> Option<RootCertStore> {
    let mut chain: Chain = section
        .or(key, Vec::<String>::new())
        .iter()
        .flat_map(|text| certificates(section, key, text))
        .collect();
    for (_, entry) in store(section, "trust-store")
        .iter()
        .flat_map(KeyStore::entries)
    {
        if let KeyStoreEntry::Certificate(certificate) = entry {
            chain.push(certificate.as_der().to_vec().into());
        }
    }
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(chain);
    (section.has(key) || section.has("trust-store")).then_some(roots)
}
