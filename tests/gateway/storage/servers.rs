//! Servers with other defaults, poolers, failovers and roles with few rights.

use std::net::{Shutdown, TcpListener, TcpStream};
use std::path::Path;
use std::sync::atomic::{AtomicU16, Ordering};
use std::sync::{Arc, Mutex};

use serde_json::json;

use super::{create, ids, refusal, stop};
use crate::cluster::{fleet, leads_to, retarget, to};
use crate::links::{file, start_on};
use crate::support::*;

fn name_of(url: &str) -> &str {
    url.rsplit('/').next().unwrap()
}

/// Two gateways create and edit links at once, and a third, started afterwards, finds all that they answered.
fn keeps_what_it_answers(url: &str) {
    let gateways: [_; 2] = fleet(url, "");
    std::thread::scope(|scope| {
        for (client, gateway) in gateways.iter().cycle().take(6).enumerate() {
            scope.spawn(move || {
                for round in 0..8 {
                    let code = format!("link-{client}-{round}");
                    gateway.link(to(&code, "first"));
                    retarget(gateway, &code, "second");
                }
            });
        }
    });
    let last = ids(&gateways[0], "segment/get/order")[0];
    drop(gateways);
    let [later] = fleet(url, "");
    let codes = later.codes("limit=100");
    assert_eq!(codes.len(), 48);
    assert!(codes.iter().all(|code| leads_to(&later, code) == "second"));
    assert!(ids(&later, "segment/get/order")[0] > last);
}

#[test]
fn mariadb_with_other_defaults_keeps_what_was_answered() {
    let defaults = [
        "--autocommit=0",
        "--completion-type=CHAIN",
        "--transaction-isolation=SERIALIZABLE",
        "--sql-mode=ANSI,EMPTY_STRING_IS_NULL,NO_BACKSLASH_ESCAPES",
        "--init-connect=SET sql_select_limit = 1, sql_safe_updates = 1",
    ];
    let server = Server::start(Sql::MariaDb, &defaults);
    let url = server.create("other");
    // `init-connect` does not apply to root.
    query(
        &url,
        "CREATE USER plain@localhost; GRANT ALL ON other.* TO plain@localhost",
    );
    keeps_what_it_answers(&url.replace("root", "plain"));
}

fn set_other_defaults(url: &str) {
    for setting in [
        "default_transaction_isolation = serializable",
        "standard_conforming_strings = off",
    ] {
        query(
            url,
            &format!("ALTER DATABASE {} SET {setting}", name_of(url)),
        );
    }
}

#[test]
fn postgres_with_other_defaults_keeps_what_was_answered() {
    let url = new_database(Sql::Postgres);
    set_other_defaults(&url);
    keeps_what_it_answers(&url);
}

#[test]
fn pgbouncer_in_transaction_mode_keeps_what_was_answered_under_other_defaults() {
    let url = new_database(Sql::PgBouncer);
    set_other_defaults(&POSTGRES.url(name_of(&url)));
    keeps_what_it_answers(&url);
}

#[test]
fn pgbouncer_on_its_defaults_keeps_what_was_answered() {
    let pooler = POSTGRES.pooler("");
    keeps_what_it_answers(&pooler.url(name_of(&new_database(Sql::Postgres))));
}

#[test]
fn no_setting_or_statement_stays_on_a_pooled_connection() {
    let pooler = POSTGRES
        .pooler("pool_mode = transaction\ndefault_pool_size = 1\nignore_startup_parameters = extra_float_digits");
    let url = pooler.url(name_of(&new_database(Sql::Postgres)));
    let [gateway] = fleet(&url, "");
    create(&gateway, "pooled");
    let left = "SELECT name FROM pg_settings WHERE source = 'session' \
                AND name NOT IN ('application_name', 'client_encoding', 'DateStyle', 'TimeZone') \
                UNION SELECT statement FROM pg_prepared_statements";
    assert_eq!(query(&url, left), [""; 0]);
}

#[test]
fn a_write_waits_for_the_disk_where_the_servers_default_does_not() {
    for engine in [Sql::Postgres, Sql::PgBouncer] {
        let url = new_database(engine);
        let direct = POSTGRES.url(name_of(&url));
        query(
            &direct,
            &format!(
                "ALTER DATABASE {} SET synchronous_commit = off",
                name_of(&url)
            ),
        );
        let [gateway] = fleet(&url, "");
        query(
            &direct,
            "ALTER TABLE links ADD committed TEXT DEFAULT current_setting('synchronous_commit')",
        );
        create(&gateway, "durable");
        assert_eq!(
            query(&direct, "SELECT committed FROM links"),
            ["on"],
            "{engine:?}"
        );
    }
}

/// One name for a database. When it moves, open connections stay where they are.
struct Name {
    port: u16,
    target: Arc<AtomicU16>,
    clients: Arc<Mutex<Vec<TcpStream>>>,
}

impl Name {
    fn of(server: &Server) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let port = listener.local_addr().unwrap().port();
        let name = Self {
            port,
            target: Arc::new(server.port.into()),
            clients: Arc::default(),
        };
        let target = name.target.clone();
        let clients = name.clients.clone();
        std::thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let Ok(server) = TcpStream::connect(("127.0.0.1", target.load(Ordering::SeqCst)))
                else {
                    continue;
                };
                relay(&client, &server);
                relay(&server, &client);
                clients.lock().unwrap().push(client);
            }
        });
        name
    }

    fn move_to(&self, server: &Server) {
        self.target.store(server.port, Ordering::SeqCst);
    }

    fn cut_connections(&self) {
        for client in self.clients.lock().unwrap().drain(..) {
            client.shutdown(Shutdown::Both).ok();
        }
    }
}

fn relay(from: &TcpStream, to: &TcpStream) {
    let mut from = from.try_clone().unwrap();
    let mut to = to.try_clone().unwrap();
    to.set_nodelay(true).unwrap();
    std::thread::spawn(move || {
        std::io::copy(&mut from, &mut to).ok();
        to.shutdown(Shutdown::Both).ok();
    });
}

#[test]
fn connections_to_a_standby_are_dropped_and_health_says_so_until_the_name_leads_to_the_primary() {
    let primary = Server::start(Sql::Postgres, &[]);
    primary.create("moving");
    let name = Name::of(&primary);
    let [gateway] = fleet(
        &format!("postgres://root@127.0.0.1:{}/moving", name.port),
        "",
    );
    let standby = primary.standby();
    let try_create = || gateway.shorten(json!({"longUrl": "https://example.com/", "reuse": false}));
    let health =
        || gateway.admin("GET /actuator/health", "").json()["components"]["db"]["status"].clone();

    name.move_to(&standby);
    name.cut_connections();
    until("creates reach the standby", || {
        try_create().text().contains("read-only")
    });
    let health_on_standby = health();
    name.move_to(&primary);
    until("creates work again", || try_create().status == 200);
    assert_eq!(health_on_standby, "DOWN");
    until("health is up", || health() == "UP");
}

#[test]
fn counts_that_the_database_cannot_take_at_a_stop_are_written_once_after_the_next_start() {
    let url = new_database(Sql::Postgres);
    let [mut gateway] = fleet(&url, "");
    let code = create(&gateway, "counted");
    // The clicks are written first, so the failed batch is stored in part.
    query(
        &url,
        "ALTER TABLE link_days ADD CONSTRAINT failing CHECK (false)",
    );
    gateway.visit(&code);
    let stats = |gateway: &Gateway, call: &str| {
        gateway
            .admin(&format!("GET /api/stats/{code}{call}"), "")
            .json()
    };
    stats(&gateway, "");
    gateway.visit(&code);
    stop(&mut gateway);
    query(&url, "ALTER TABLE link_days DROP CONSTRAINT failing");
    gateway.restart();
    until("both visits are counted", || {
        stats(&gateway, "")["total"]["pv"] == 2
    });
    assert_eq!(
        stats(&gateway, "/clicks")["clicks"]
            .as_array()
            .unwrap()
            .len(),
        2
    );
}

/// Makes a role that may only read and write, and returns its URL.
fn few_rights(url: &str) -> String {
    let name = name_of(url);
    let rights = "SELECT, INSERT, UPDATE, DELETE";
    let grant = if url.starts_with("postgres") {
        format!("CREATE ROLE {name} LOGIN; GRANT {rights} ON ALL TABLES IN SCHEMA public TO {name}")
    } else {
        format!("CREATE USER {name}@localhost; GRANT {rights} ON {name}.* TO {name}@localhost")
    };
    query(url, &grant);
    url.replace("root", name)
}

#[test]
fn a_role_that_cannot_create_starts_on_tables_that_were_made_for_it() {
    for (engine, dialect) in [
        (Sql::Postgres, "postgres"),
        (Sql::MariaDb, "mysql"),
        (Sql::MySql8, "mysql"),
    ] {
        let url = new_database(engine);
        query(&url, &run(Path::new("."), &["db", "schema", dialect]).text);
        let [gateway] = fleet(&few_rights(&url), "");
        assert_eq!(
            leads_to(&gateway, &create(&gateway, "few")),
            "few",
            "{engine:?}"
        );
        assert_eq!(ids(&gateway, "segment/get/order"), [1], "{engine:?}");
    }
}

#[test]
fn a_role_that_cannot_create_is_told_how_to_get_its_tables() {
    for engine in [Sql::Postgres, Sql::MariaDb] {
        let text = refusal(&few_rights(&new_database(engine)), &[]);
        assert!(text.contains("tidegate db schema"), "{text}");
    }
}

#[test]
fn a_schema_whose_version_cannot_be_read_is_left_alone() {
    let url = new_database(Sql::MariaDb);
    stop(&mut start_on(&url, &file("")));
    query(
        &url,
        "ALTER TABLE gateway_settings RENAME COLUMN version TO revision; DROP TABLE link_clicks",
    );
    assert!(refusal(&url, &[]).contains("version"));
    assert!(
        try_query(&url, "SELECT 1 FROM link_clicks").is_err(),
        "the first migration was run again"
    );
}

#[test]
fn counting_on_a_new_postgres_database_reads_no_more_rows_than_it_writes() {
    const LINKS: usize = 3000;
    let url = new_database(Sql::Postgres);
    let mut gateway = start_on(&url, &file(""));
    query(&url, "ALTER TABLE link_days SET (autovacuum_enabled = off)");
    let links: Vec<_> = (0..LINKS)
        .map(|number| to(&format!("link{number}"), ""))
        .collect();
    assert_eq!(
        gateway
            .admin("POST /api/shorten/batch", json!(links).to_string())
            .status,
        200
    );
    let mut client = gateway.connect();
    for number in 0..LINKS {
        assert_eq!(
            client
                .begin(&format!("GET /s/link{number}"), &[BROWSER], "")
                .read()
                .status,
            302
        );
    }
    stop(&mut gateway);
    let statistic = |sum: &str| -> usize {
        query(
            &url,
            &format!("SELECT ({sum})::text FROM pg_stat_user_tables WHERE relname = 'link_days'"),
        )[0]
        .parse()
        .unwrap()
    };
    until("the server has its statistics", || {
        statistic("n_tup_ins") == LINKS
    });
    let read = statistic("seq_tup_read + idx_tup_fetch");
    assert!(read <= LINKS, "{read} rows were read");
}
