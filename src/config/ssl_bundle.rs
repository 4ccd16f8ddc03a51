//! `spring.ssl.bundle`: certificates and keys that `server.ssl.bundle` or the client's `ssl-bundle` names.

use super::section::Section;

/// The kind of a bundle, one of its keys, and the key of `server.ssl` that means the same.
const SERVER_KEYS: [(&str, &str, &str); 10] = [
    ("pem", "keystore.certificate", "certificate"),
    ("pem", "keystore.private-key", "certificate-private-key"),
    ("pem", "truststore.certificate", "trust-certificate"),
    ("pem", "options.enabled-protocols", "enabled-protocols"),
    ("jks", "keystore.location", "key-store"),
    ("jks", "keystore.password", "key-store-password"),
    ("jks", "key.alias", "key-alias"),
    ("jks", "truststore.location", "trust-store"),
    ("jks", "truststore.password", "trust-store-password"),
    ("jks", "options.enabled-protocols", "enabled-protocols"),
];

/// The same for the gateway's section.
#[rustfmt::skip]
const CLIENT_KEYS: [(&str, &str, &str); 8] = [
    ("pem", "keystore.certificate", "httpclient.ssl.certificate"),
    ("pem", "keystore.private-key", "httpclient.ssl.certificate-private-key"),
    ("pem", "truststore.certificate", "httpclient.ssl.trusted-x509-certificates"),
    ("jks", "keystore.location", "httpclient.ssl.key-store"),
    ("jks", "keystore.password", "httpclient.ssl.key-store-password"),
    ("jks", "key.alias", "httpclient.ssl.key-alias"),
    ("jks", "truststore.location", "httpclient.ssl.trust-store"),
    ("jks", "truststore.password", "httpclient.ssl.trust-store-password"),
];

/// `server.ssl`, with the keys of its bundle.
pub fn with_server_bundle<'a>(mut ssl: Section<'a>, root: &Section<'a>) -> Section<'a> {
    if ssl.or("enabled", true)
        && let Some(name) = ssl.optional::<String>("bundle")
    {
        let line = ssl.line_of("bundle");
        copy_keys(&name, line, &SERVER_KEYS, root, &mut ssl);
    }
    ssl
}

pub(super) fn add_client_bundle<'a>(gateway: &mut Section<'a>, root: &Section<'a>) {
    let ssl = gateway.section("httpclient").lenient().section("ssl");
    if let Some(name) = ssl.optional::<String>("ssl-bundle") {
        copy_keys(
            &name,
            ssl.line_of("ssl-bundle"),
            &CLIENT_KEYS,
            root,
            gateway,
        );
    }
}

fn copy_keys<'a>(
    bundle: &str,
    line: u32,
    keys: &[(&str, &str, &'static str)],
    root: &Section<'a>,
    target: &mut Section<'a>,
) {
    let mut is_found = false;
    for (kind, theirs, ours) in keys {
        if let Some(value) =
            root.borrow_value(&format!("spring.ssl.bundle.{kind}.{bundle}.{theirs}"))
        {
            target.set(ours, value);
            is_found = true;
        }
    }
    if !is_found {
        root.report()
            .error(line, format!("there is no SSL bundle `{bundle}`"))
            .hint(format!(
                "give its `keystore` or `truststore` under `spring.ssl.bundle.pem.{bundle}`"
            ));
    }
}
