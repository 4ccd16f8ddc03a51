//! The parameters of a database's URL. The drivers pass over those that they do not know, so we refuse them.

use url::Url;

use super::Dialect;

/// Each parameter's spellings, with the one that the manual uses first.
const POSTGRES: &[&[&str]] = &[
    &["sslmode", "ssl-mode"],
    &["sslrootcert", "ssl-root-cert", "ssl-ca"],
    &["sslcert", "ssl-cert"],
    &["sslkey", "ssl-key"],
    &["host"],
    &["hostaddr"],
    &["port"],
    &["dbname"],
    &["user"],
    &["password"],
    &["application_name"],
    &["options"],
    &["statement-cache-capacity"],
];
const MYSQL: &[&[&str]] = &[
    &["ssl-mode", "sslmode"],
    &["ssl-ca", "sslca"],
    &["ssl-cert", "sslcert"],
    &["ssl-key", "sslkey"],
    &["tls-sni-servername"],
    &["socket"],
    &["charset"],
    &["collation"],
    &["timezone", "time-zone"],
    &["statement-cache-capacity"],
];

fn known(dialect: Dialect) -> &'static [&'static [&'static str]] {
    if dialect == Dialect::Postgres {
        POSTGRES
    } else {
        MYSQL
    }
}

/// The manual's spelling of a parameter.
fn canonical(dialect: Dialect, name: &str) -> Option<&'static str> {
    if dialect == Dialect::Postgres && name.starts_with("options[") && name.ends_with(']') {
        return Some("options");
    }
    known(dialect)
        .iter()
        .find(|spellings| spellings.contains(&name))
        .map(|spellings| spellings[0])
}

/// The value of the parameter that the manual calls `name`, however it is for_dialect.
pub fn value(dialect: Dialect, url: &Url, name: &str) -> Option<String> {
    let mut pairs = url.query_pairs();
    pairs
        .find(|(given, _)| canonical(dialect, given) == Some(name))
        .map(|(_, value)| value.into_owned())
}

/// The error says what to write instead, and repeats no value.
pub fn check(dialect: Dialect, url: &Url) -> Result<(), String> {
    let mut seen = Vec::new();
    for (given, value) in url.query_pairs() {
        let Some(name) = canonical(dialect, &given) else {
            // With a bare `&` or `?` in a password, the rest of it looks like a parameter.
            let may_be_secret = seen.contains(&"password") || given.contains('@');
            return Err(unknown(dialect, &given, may_be_secret));
        };
        if name != "options" && seen.contains(&name) {
            return Err(format!("`{name}` is given twice"));
        }
        if let Some(expected) = expected_instead(name, &value) {
            return Err(format!("`{name}` must be {expected}"));
        }
        seen.push(name);
    }
    Ok(())
}

fn expected_instead(name: &str, value: &str) -> Option<&'static str> {
    let (is_valid, expected) = match name {
        "sslmode" => (
            value.parse::<sqlx::postgres::PgSslMode>().is_ok(),
            "disable, allow, prefer, require, verify-ca or verify-full",
        ),
        "ssl-mode" => (
            value.parse::<sqlx::mysql::MySqlSslMode>().is_ok(),
            "disabled, preferred, required, verify_ca or verify_identity",
        ),
        "port" => (value.parse::<u16>().is_ok(), "a port number"),
        "hostaddr" => (value.parse::<std::net::IpAddr>().is_ok(), "an IP address"),
        "statement-cache-capacity" => (value.parse::<usize>().is_ok(), "a whole number"),
        _ => return None,
    };
    (!is_valid).then_some(expected)
}

fn unknown(dialect: Dialect, name: &str, may_be_secret: bool) -> String {
    if let Some(advice) = advice(dialect, name) {
        return format!("`{name}` is not a parameter here: {advice}");
    }
    let names: Vec<_> = known(dialect)
        .iter()
        .map(|spellings| spellings[0])
        .collect();
    let names = names.join(", ");
    if may_be_secret {
        format!("percent-encode any `&` or `?` in the password; the parameters are {names}")
    } else {
        format!("`{name}` is not a parameter here: leave it out, or use one of {names}")
    }
}

/// Our spelling of what JDBC and other drivers call `name`.
fn advice(dialect: Dialect, name: &str) -> Option<&'static str> {
    let name = name.to_ascii_lowercase().replace(['-', '_'], "");
    let is_about_tls = [
        "ssl",
        "tls",
        "sslmode",
        "usessl",
        "requiressl",
        "sslaccept",
        "verifyservercertificate",
        "channelbinding",
    ]
    .contains(&&*name);
    Some(match (dialect, &*name) {
        (Dialect::Postgres, _) if is_about_tls => {
            "for TLS write `sslmode=verify-full`, and for none `sslmode=disable`"
        }
        (Dialect::Postgres, "currentschema" | "schema" | "searchpath") => {
            "to use a schema write `options=-csearch_path=NAME`"
        }
        (Dialect::Postgres, "applicationname") => "write `application_name`",
        (Dialect::Postgres, "pgbouncer" | "preparethreshold") => {
            "leave it out, since a pooler is noticed"
        }
        (Dialect::Postgres, _) => return None,
        _ if is_about_tls => {
            "for TLS write `ssl-mode=verify_identity`, and for none `ssl-mode=disabled`"
        }
        (_, "sslrootcert" | "serversslcert" | "trustcertificatekeystoreurl") => {
            "write `ssl-ca`, with a PEM file"
        }
        (_, "user" | "password") => "put the user and password before the host",
        _ => return None,
    })
}
