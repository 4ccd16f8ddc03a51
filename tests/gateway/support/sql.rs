//! Reads and changes a database behind the gateway's back.

use std::process::Command;

use super::database::{postgres_program, succeed};

/// Runs statements, and returns the first column as text.
pub fn try_query(url: &str, statements: &str) -> sqlx::Result<Vec<String>> {
    use sqlx::{ConnectOptions, Row};
    tidegate::internals::cli::install_crypto();
    let statements = sqlx::raw_sql(sqlx::AssertSqlSafe(statements.to_owned()));
    macro_rules! through {
        ($options:expr) => {
            statements
                .fetch_all(&mut $options.connect().await?)
                .await?
                .iter()
                .map(|row| row.try_get_unchecked(0))
                .collect()
        };
    }
    tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()?
        .block_on(async {
            match &url[..5] {
                "sqlit" => through!(url.parse::<sqlx::sqlite::SqliteConnectOptions>()?),
                "mysql" => through!(url.parse::<sqlx::mysql::MySqlConnectOptions>()?),
                _ => through!(
                    url.parse::<sqlx::postgres::PgConnectOptions>()?
                        .extra_float_digits(None)
                ),
            }
        })
}

#[track_caller]
pub fn query(url: &str, statements: &str) -> Vec<String> {
    try_query(url, statements).unwrap()
}

/// Keeps the locks that `statement` takes on PostgreSQL or SQLite for as long as `meanwhile` runs.
pub fn while_holding(url: &str, statement: &str, meanwhile: impl FnOnce()) {
    if url.starts_with("sqlite") {
        hold::<sqlx::SqliteConnection>(url, statement, meanwhile);
    } else {
        hold::<sqlx::PgConnection>(url, statement, meanwhile);
    }
}

fn hold<C: sqlx::Connection>(url: &str, statement: &str, meanwhile: impl FnOnce())
where
    for<'c> &'c mut C: sqlx::Executor<'c>,
{
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()
        .unwrap();
    let mut connection = runtime.block_on(C::connect(url)).unwrap();
    let mut run = |text: String| {
        let running = sqlx::raw_sql(sqlx::AssertSqlSafe(text)).execute(&mut connection);
        runtime.block_on(running).unwrap();
    };
    run(format!("BEGIN; {statement}"));
    meanwhile();
    run("COMMIT".to_owned());
}

pub fn waiting_for_locks(url: &str) -> usize {
    query(url, "SELECT 'x' FROM pg_stat_activity WHERE wait_event_type = 'Lock' AND datname = current_database()").len()
}

/// All that a PostgreSQL or MariaDB database holds, as the server's own tool writes it.
pub fn dump(url: &str) -> String {
    let mut command = if url.starts_with("postgres") {
        let mut command = Command::new(postgres_program("pg_dump"));
        command.args(["--clean", "--if-exists", url]);
        command
    } else {
        let mut command = mariadb_client("mariadb-dump", url);
        command.arg("--hex-blob");
        command
    };
    let output = command.output().unwrap();
    assert!(output.status.success(), "{output:?}");
    String::from_utf8(output.stdout).unwrap()
}

/// Loads a [`dump`] with the server's own client, in the place of any tables that are there.
pub fn restore(url: &str, dump: &str) {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, dump).unwrap();
    let mut command = if url.starts_with("postgres") {
        let mut command = Command::new(postgres_program("psql"));
        command.args([
            "--no-psqlrc",
            "--single-transaction",
            "--set=ON_ERROR_STOP=1",
            "--file=-",
            url,
        ]);
        command
    } else {
        mariadb_client("mariadb", url)
    };
    succeed(command.stdin(file.reopen().unwrap()));
}

fn mariadb_client(program: &str, url: &str) -> Command {
    let url = url::Url::parse(url).unwrap();
    let mut command = Command::new(program);
    command.args([
        "--no-defaults",
        "--user=root",
        "--host=127.0.0.1",
        &format!("--port={}", url.port().unwrap()),
    ]);
    command.arg(&url.path()[1..]);
    command
}
