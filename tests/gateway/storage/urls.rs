//! The parameters of a database's URL, and TLS against servers that have it.

use std::sync::LazyLock;

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use tempfile::TempDir;

use super::{create, refusal};
use crate::check::check;
use crate::cluster::fleet;
use crate::links::file;
use crate::support::*;

#[test]
fn a_parameter_that_would_be_ignored_is_an_error_with_our_spelling() {
    for (url, words) in [
        ("postgres://db/a?ssl=true", "`sslmode=verify-full`"),
        ("postgres://db/a?sslMode=require", "`sslmode=verify-full`"),
        (
            "postgres://db/a?currentSchema=gw",
            "`options=-csearch_path=NAME`",
        ),
        (
            "postgres://db/a?sslcrl=revoked.pem",
            "`sslcrl` is not a parameter",
        ),
        (
            "postgres://db/a?sslmode=verify_full",
            "verify-ca or verify-full",
        ),
        (
            "postgres://db/a?sslmode=verify-full&ssl-mode=disable",
            "given twice",
        ),
        (
            "mysql://db/a?sslMode=VERIFY_IDENTITY",
            "`ssl-mode=verify_identity`",
        ),
        ("mysql://db/a?useSSL=true", "`ssl-mode=verify_identity`"),
        ("mysql://db/a?user=me", "before the host"),
    ] {
        let output = check(format!("routes: []\ndatabase: {url}"));
        assert!(
            output.code == 2 && output.text.contains(words),
            "{url}: {}",
            output.text
        );
    }
}

#[test]
fn the_rest_of_a_password_is_not_shown_as_a_parameter() {
    let output = check("routes: []\ndatabase: postgres://db/a?password=one&hunter2");
    assert!(
        output.text.contains("percent-encode") && !output.text.contains("hunter2"),
        "{}",
        output.text
    );
}

#[test]
fn the_tables_go_in_the_schema_that_the_url_names() {
    let url = new_database(Sql::Postgres);
    query(&url, "CREATE SCHEMA gw");
    let [gateway] = fleet(&format!("{url}?options=-csearch_path=gw"), "");
    assert_eq!(
        [create(&gateway, "schema")],
        *query(&url, "SELECT code FROM gw.links")
    );
}

/// `ca.crt` has signed `server.crt` for localhost, and `other.crt` is another CA.
static FILES: LazyLock<TempDir> = LazyLock::new(|| {
    let authority = |name: &str| {
        let mut params = CertificateParams::default();
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.distinguished_name.push(DnType::CommonName, name);
        CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap()
    };
    let ca = authority("ca");
    let key = KeyPair::generate().unwrap();
    let server = CertificateParams::new(["localhost".to_owned()])
        .unwrap()
        .signed_by(&key, &ca)
        .unwrap();
    let directory = tempfile::tempdir().unwrap();
    for (name, pem) in [
        ("ca.crt", ca.pem()),
        ("other.crt", authority("other").pem()),
        ("server.crt", server.pem()),
        ("server.key", key.serialize_pem()),
    ] {
        std::fs::write(directory.path().join(name), pem).unwrap();
    }
    directory
});

fn path(name: &str) -> String {
    FILES.path().join(name).display().to_string()
}

fn give_certificate(server: &Server) {
    for name in ["ca.crt", "server.crt", "server.key"] {
        server.write(
            &format!("data/{name}"),
            &std::fs::read_to_string(path(name)).unwrap(),
        );
    }
}

/// The URL of a database that is reached only over TLS, by the name in its certificate.
static POSTGRES_URL: LazyLock<(Server, String)> = LazyLock::new(|| {
    let server = Server::start(Sql::Postgres, &[]);
    let url = server.create("tls");
    give_certificate(&server);
    server.write("data/pg_hba.conf", "hostssl all all all trust");
    query(&url, "ALTER SYSTEM SET ssl = on");
    query(&url, "SELECT pg_reload_conf()::text");
    until("TLS is on", || {
        try_query(&format!("{url}?sslmode=require"), "SELECT 1").is_ok()
    });
    (server, url.replace("127.0.0.1", "localhost"))
});

/// The same on MySQL.
static MYSQL_URL: LazyLock<String> = LazyLock::new(|| {
    let url = new_database(Sql::MySql8);
    give_certificate(&MYSQL);
    query(
        &url,
        "SET GLOBAL ssl_ca = 'ca.crt', GLOBAL ssl_cert = 'server.crt', GLOBAL ssl_key = 'server.key'",
    );
    query(&url, "ALTER INSTANCE RELOAD TLS");
    query(
        &url,
        "CREATE USER tls@localhost IDENTIFIED BY 'word' REQUIRE SSL; GRANT ALL ON *.* TO tls@localhost",
    );
    url.replace("root@127.0.0.1", "tls:word@localhost")
});

/// `@` in `parameters` stands for the folder of the certificates.
fn with(url: &str, parameters: &str) -> String {
    format!("{url}?{}", parameters.replace('@', &path("")))
}

fn by_address(url: &str) -> String {
    url.replace("localhost", "127.0.0.1")
}

#[track_caller]
fn assert_connects(url: &str) {
    let [gateway] = fleet(url, "");
    create(&gateway, "tls");
}

#[track_caller]
fn assert_refused(url: &str, environment: &[(&str, &str)], words: &str) {
    let text = refusal(url, environment);
    assert!(text.contains(words), "{url}: {text}");
}

#[test]
fn a_wrong_ca_ends_the_start() {
    assert_refused(
        &with(
            &POSTGRES_URL.1,
            "sslmode=verify-full&sslrootcert=@other.crt",
        ),
        &[],
        "UnknownIssuer",
    );
    assert_refused(
        &with(&MYSQL_URL, "ssl-mode=verify_identity&ssl-ca=@other.crt"),
        &[],
        "UnknownIssuer",
    );
}

#[test]
fn a_ca_file_that_is_missing_ends_the_start() {
    assert_refused(
        &with(&POSTGRES_URL.1, "sslmode=verify-full&sslrootcert=@none.crt"),
        &[],
        "`sslrootcert`",
    );
    assert_refused(
        &with(&MYSQL_URL, "ssl-mode=verify_identity&ssl-ca=@none.crt"),
        &[],
        "`ssl-ca`",
    );
}

#[test]
fn a_ca_is_used_whenever_it_is_given() {
    let postgres = &POSTGRES_URL.1;
    assert_refused(
        &with(postgres, "sslmode=require&sslrootcert=@other.crt"),
        &[],
        "UnknownIssuer",
    );
    assert_refused(
        &with(postgres, "sslrootcert=@other.crt"),
        &[],
        "UnknownIssuer",
    );
    assert_refused(
        &with(postgres, "sslmode=require"),
        &[("PGSSLROOTCERT", &path("other.crt"))],
        "UnknownIssuer",
    );
    assert_refused(
        &with(postgres, "sslmode=prefer&sslrootcert=@ca.crt"),
        &[],
        "would not use `sslrootcert`",
    );
    assert_refused(&with(&MYSQL_URL, "ssl-ca=@other.crt"), &[], "UnknownIssuer");
    assert_refused(
        &with(&MYSQL_URL, "ssl-mode=required&ssl-ca=@other.crt"),
        &[],
        "UnknownIssuer",
    );
}

#[test]
fn a_ca_that_is_given_takes_the_place_of_the_systems() {
    let system = [("SSL_CERT_FILE", &*path("ca.crt"))];
    assert_refused(
        &with(&POSTGRES_URL.1, "sslmode=verify-ca&sslrootcert=@other.crt"),
        &system,
        "UnknownIssuer",
    );
    assert_refused(
        &with(&MYSQL_URL, "ssl-mode=verify_ca&ssl-ca=@other.crt"),
        &system,
        "UnknownIssuer",
    );
}

#[test]
fn the_systems_cas_are_trusted_when_none_is_given() {
    let postgres = &POSTGRES_URL.1;
    for url in [
        with(postgres, "sslmode=verify-full"),
        with(postgres, "sslrootcert=system"),
        with(&MYSQL_URL, "ssl-mode=verify_identity"),
    ] {
        let gateway = Gateway::start_with(|directory, command| {
            std::fs::write(
                directory.join("gateway.yaml"),
                Gateway::file(&format!("database: {url}\n{}", file(""))),
            )
            .unwrap();
            command.env("SSL_CERT_FILE", path("ca.crt"));
        });
        create(&gateway, "tls");
    }
}

#[test]
fn a_mode_that_cannot_be_honoured_ends_the_start() {
    assert_refused(
        &POSTGRES_URL.1,
        &[("PGSSLMODE", "verify_full")],
        "verify_full",
    );
    assert_refused(
        &with(&POSTGRES_URL.1, "sslmode=verify-ca"),
        &[],
        "needs `sslrootcert`",
    );
    assert_refused(
        &POSTGRES_URL.1,
        &[("PGCHANNELBINDING", "require")],
        "`PGCHANNELBINDING`",
    );
    assert_refused(
        &with(&MYSQL_URL, "ssl-mode=verify_ca"),
        &[],
        "needs `ssl-ca`",
    );
    assert_refused(
        &with(&new_database(Sql::Postgres), "sslmode=require"),
        &[],
        "does not support TLS",
    );
}

#[test]
fn only_the_strictest_mode_checks_the_name() {
    let postgres = by_address(&POSTGRES_URL.1);
    assert_refused(
        &with(&postgres, "sslmode=verify-full&sslrootcert=@ca.crt"),
        &[],
        "not valid for name",
    );
    assert_connects(&with(&postgres, "sslmode=require&sslrootcert=@ca.crt"));
    let mysql = by_address(&MYSQL_URL);
    assert_refused(
        &with(&mysql, "ssl-mode=verify_identity&ssl-ca=@ca.crt"),
        &[],
        "not valid for name",
    );
    assert_connects(&with(&mysql, "ssl-mode=verify_ca&ssl-ca=@ca.crt"));
}

#[test]
fn every_mode_but_the_first_reaches_a_server_that_demands_tls() {
    assert_refused(
        &with(&POSTGRES_URL.1, "sslmode=disable"),
        &[],
        "no encryption",
    );
    for mode in [
        "allow",
        "prefer",
        "require",
        "verify-full&sslrootcert=@ca.crt",
    ] {
        assert_connects(&with(&POSTGRES_URL.1, &format!("sslmode={mode}")));
    }
    assert_refused(&with(&MYSQL_URL, "ssl-mode=disabled"), &[], "Access denied");
    for mode in ["preferred", "REQUIRED", "VERIFY_IDENTITY&ssl-ca=@ca.crt"] {
        assert_connects(&with(&MYSQL_URL, &format!("ssl-mode={mode}")));
    }
}
