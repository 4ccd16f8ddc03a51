//! Certificates and keys, from PEM or PKCS#12, under Spring Boot's key names.

use p12_keystore::{KeyStore, KeyStoreEntry, Pkcs12ImportPolicy, PrivateKeyChain};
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
    let certificate = section.optional::<String>("certificate");
    let key_store = store(section, "key-store");

    if let Some(certificate) = certificate {
        let chain = certificates(section, "certificate", &certificate);
        if chain.is_empty() {
            return None;
        }
        // One file may hold both.
        let key_text = private_key.map_or(certificate, |secret| secret.0);
        let pem = pem(section, "certificate-private-key", &key_text)?;
        let private = PrivateKeyDer::from_pem_slice(&pem).ok();
        return pair(section, "certificate-private-key", chain, private);
    }
    let key_store = key_store?;
    let Some(entry) = key_entry(&key_store, alias.as_deref()) else {
        return pair(section, "key-store", Chain::new(), None);
    };
    let chain = entry
        .certs()
        .iter()
        .map(|certificate| certificate.as_der().to_vec().into());
    let private = entry.key().as_der().to_vec().try_into().ok();
    pair(section, "key-store", chain.collect(), private)
}

/// The one with that alias, or else the first.
fn key_entry<'a>(store: &'a KeyStore, alias: Option<&str>) -> Option<&'a PrivateKeyChain> {
    for (name, entry) in store.entries() {
        if let KeyStoreEntry::PrivateKeyChain(found) = entry
            && alias.is_none_or(|alias| alias.eq_ignore_ascii_case(name))
        {
            return Some(found);
        }
    }
    None
}

/// Reports under `key` why the two do not go together.
fn pair(
    section: &Section,
    key: &str,
    chain: Chain,
    private: Option<PrivateKeyDer<'static>>,
) -> Option<CertifiedKey> {
    let paired = private.map(|private| CertifiedKey::from_der(chain, private, &super::provider()));
    let cause = match paired {
        Some(Ok(identity)) => return Some(identity),
        Some(Err(rustls::Error::InconsistentKeys(_))) => {
            "it does not belong to the certificate".to_owned()
        }
        Some(Err(other)) => other.to_string(),
        None => "there is none, or it is encrypted".to_owned(),
    };
    section.error(
        key,
        format!("the private key of `{key}` cannot be used: {cause}"),
    );
    None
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
