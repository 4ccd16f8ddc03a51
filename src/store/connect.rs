//! Turns a URL into a driver's options, with TLS as psql and mysql read it.
//!
//! The drivers differ from those programs in that they pass over a CA unless the mode is to verify, and over a mode
//! in the environment that they cannot read. They are built with no CAs of their own (see `no_roots/`).

use std::path::PathBuf;

use base64::prelude::{BASE64_STANDARD, Engine};
use sqlx::ConnectOptions;
use sqlx::mysql::{MySqlConnectOptions, MySqlSslMode};
use sqlx::postgres::{PgConnectOptions, PgSslMode};
use url::Url;

use super::{Dialect, Error, Result, parameters};

const CACHE_CAPACITY: &str = "statement-cache-capacity";

/// `statements` is how many prepared statements a connection keeps, unless the URL says.
pub fn postgres(url: &Url, statements: usize) -> Result<PgConnectOptions> {
    let parameter = |name| parameters::value(Dialect::Postgres, url, name);
    let setting = |name, variable| parameter(name).or_else(|| std::env::var(variable).ok());
    check_postgres_environment()?;
    let mut options = PgConnectOptions::from_url(url)?.disable_statement_logging();
    // The driver reads a `+` there as a space, and psql does not.
    if let Some(password) = url
        .query()
        .unwrap_or_default()
        .split('&')
        .find_map(|pair| pair.strip_prefix("password="))
    {
        options =
            options.password(&percent_encoding::percent_decode_str(password).decode_utf8_lossy());
    }
    if parameter(CACHE_CAPACITY).is_none() {
        options = options.statement_cache_capacity(statements);
    }
    if options.get_application_name().is_none() {
        options = options.application_name("tidegate");
    }
    // No float is stored, and PgBouncer refuses a client that sends this.
    options = options.extra_float_digits(None);

    let given_mode = setting("sslmode", "PGSSLMODE")
        .map(|mode| mode.parse::<PgSslMode>())
        .transpose()?;
    let ca = setting("sslrootcert", "PGSSLROOTCERT").or_else(default_postgres_ca);
    let is_ca_in_url = parameter("sslrootcert").is_some();
    let mode = match (given_mode, ca.as_deref()) {
        (None | Some(PgSslMode::VerifyFull), Some("system")) => PgSslMode::VerifyFull,
        (Some(_), Some("system")) => {
            return Err(refusal("`sslrootcert=system` needs `sslmode=verify-full`"));
        }
        (Some(PgSslMode::VerifyCa), None) => {
            return Err(refusal("`sslmode=verify-ca` needs `sslrootcert`"));
        }
        (Some(PgSslMode::Require), Some(_)) => PgSslMode::VerifyCa,
        (None, _) if is_ca_in_url => PgSslMode::VerifyCa,
        (Some(PgSslMode::Disable | PgSslMode::Allow | PgSslMode::Prefer), _) if is_ca_in_url => {
            return Err(refusal(
                "this `sslmode` would not use `sslrootcert`; write `sslmode=verify-full`",
            ));
        }
        // The driver's `allow` never tries TLS, so a server that demands it would refuse us.
        (None | Some(PgSslMode::Allow), _) => PgSslMode::Prefer,
        (Some(mode), _) => mode,
    };
    if matches!(mode, PgSslMode::VerifyCa) {
        check_no_built_in_cas()?;
    }
    if matches!(mode, PgSslMode::VerifyCa | PgSslMode::VerifyFull) {
        options =
            options.ssl_root_cert_from_pem(trusted("sslrootcert", ca.filter(|ca| ca != "system"))?);
    }
    for name in ["sslcert", "sslkey"] {
        if let Some(path) = parameter(name) {
            read(name, &path)?;
        }
    }
    Ok(options.ssl_mode(mode))
}

/// With these, psql would check more or go elsewhere, and the driver does not read them.
fn check_postgres_environment() -> Result<()> {
    let unread = [
        "PGCHANNELBINDING",
        "PGGSSENCMODE",
        "PGREQUIREAUTH",
        "PGREQUIRESSL",
        "PGSERVICE",
        "PGSSLCRL",
        "PGSSLCRLDIR",
    ];
    let demands_something = |value: String| !["", "0", "disable", "prefer"].contains(&&*value);
    match unread
        .into_iter()
        .find(|name| std::env::var(name).is_ok_and(demands_something))
    {
        Some(name) => Err(refusal(format!(
            "`{name}` is set, and is not supported; unset it for the gateway"
        ))),
        None => Ok(()),
    }
}

/// Where psql looks for a CA.
fn default_postgres_ca() -> Option<String> {
    let path: PathBuf = std::env::home_dir()?.join(".postgresql/root.crt");
    path.exists().then(|| path.display().to_string())
}

pub fn mysql(url: &Url, statements: usize) -> Result<MySqlConnectOptions> {
    let parameter = |name| parameters::value(Dialect::MySql, url, name);
    let mut options = MySqlConnectOptions::from_url(url)?.disable_statement_logging();
    if parameter(CACHE_CAPACITY).is_none() {
        options = options.statement_cache_capacity(statements);
    }

    let given_mode = parameter("ssl-mode").map(|_| options.get_ssl_mode());
    let ca = parameter("ssl-ca");
    let mode = match (given_mode, &ca) {
        (Some(MySqlSslMode::VerifyCa), None) => {
            return Err(refusal("`ssl-mode=verify_ca` needs `ssl-ca`"));
        }
        (None | Some(MySqlSslMode::Required), Some(_)) => MySqlSslMode::VerifyCa,
        (Some(MySqlSslMode::Disabled | MySqlSslMode::Preferred), Some(_)) => {
            return Err(refusal(
                "this `ssl-mode` would not use `ssl-ca`; write `ssl-mode=verify_identity`",
            ));
        }
        _ => options.get_ssl_mode(),
    };
    if matches!(mode, MySqlSslMode::VerifyCa) {
        check_no_built_in_cas()?;
    }
    if matches!(mode, MySqlSslMode::VerifyCa | MySqlSslMode::VerifyIdentity) {
        options = options.ssl_ca_from_pem(trusted("ssl-ca", ca)?);
    }
    for name in ["ssl-cert", "ssl-key"] {
        if let Some(path) = parameter(name) {
            read(name, &path)?;
        }
    }
    Ok(options.ssl_mode(mode))
}

/// Cargo drops our patch from a packaged crate. With no name checked, any public certificate would then pass.
fn check_no_built_in_cas() -> Result<()> {
    if webpki_roots::TLS_SERVER_ROOTS.is_empty() {
        return Ok(());
    }
    Err(refusal(
        "this build also trusts public CAs, so it must check the name: use `verify-full` or `verify_identity`",
    ))
}

/// The CAs in the file of `parameter`, or else the system's, as PEM.
fn trusted(parameter: &str, path: Option<String>) -> Result<Vec<u8>> {
    if let Some(path) = path {
        return read(parameter, &path);
    }
    let mut pem = String::new();
    for certificate in rustls_native_certs::load_native_certs().certs {
        // One that the driver cannot use would fail them all.
        if rustls::RootCertStore::empty()
            .add(certificate.clone())
            .is_ok()
        {
            let encoded = BASE64_STANDARD.encode(certificate);
            pem.push_str(&format!(
                "-----BEGIN CERTIFICATE-----\n{encoded}\n-----END CERTIFICATE-----\n"
            ));
        }
    }
    Ok(pem.into_bytes())
}

/// Left to the driver, a missing file would look like a server that is out of reach.
fn read(parameter: &str, path: &str) -> Result<Vec<u8>> {
    std::fs::read(path)
        .map_err(|error| refusal(format!("cannot read the file of `{parameter}`: {error}")))
}

fn refusal(message: impl Into<String>) -> Error {
    Error::Configuration(message.into().into())
}
