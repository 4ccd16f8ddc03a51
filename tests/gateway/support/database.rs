//! Real PostgreSQL and MariaDB servers.

use std::cell::Cell;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{LazyLock, Mutex};

use rustix::process::{Pid, Signal, kill_process};

use super::{free_port, run, until};

const NOBODY: u32 = 65534;
/// Stops the server and removes its files when the test closes its input, or dies.
const KEEPER: &str = r#""$@" </dev/null >>log 2>&1 & echo $! >pid; read -r word; kill -CONT $!; kill -"$STOP" $!; wait; [ -n "$word" ] || rm -rf "$PWD""#;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Sql {
    Sqlite,
    Postgres,
    MariaDb,
    /// MariaDB Spider over three data nodes.
    Spider,
}

thread_local! {
    /// Where this test's gateways keep their links.
    pub static ENGINE: Cell<Sql> = const { Cell::new(Sql::Sqlite) };
}

/// Makes a test of each function for each engine.
macro_rules! on_every_database {
    ($($test:ident),* $(,)?) => {
        on_every_database!(sqlite, Sqlite: $($test)*);
        on_every_database!(postgres, Postgres: $($test)*);
        on_every_database!(mariadb, MariaDb: $($test)*);
        on_every_database!(spider, Spider: $($test)*);
    };
    ($module:ident, $engine:ident: $($test:ident)*) => {
        mod $module {
            $(#[test]
            fn $test() {
                crate::support::ENGINE.set(crate::support::Sql::$engine);
                super::$test();
            })*
        }
    };
}
pub(crate) use on_every_database;

pub struct Server {
    engine: Sql,
    pub port: u16,
    directory: PathBuf,
    options: Vec<String>,
    keeper: Option<Child>,
}

fn postgres_program(name: &str) -> PathBuf {
    let versions = std::fs::read_dir("/usr/lib/postgresql").into_iter().flatten().flatten();
    versions
        .map(|version| version.path().join("bin").join(name))
        .filter(|path| path.exists())
        .max()
        .unwrap_or(name.into())
}

/// Neither server runs as root.
fn command(program: impl AsRef<std::ffi::OsStr>, directory: &Path) -> Command {
    let mut command = Command::new(program);
    command.current_dir(directory).env("PATH", format!("{}:/usr/sbin", std::env::var("PATH").unwrap()));
    if rustix::process::geteuid().is_root() {
        std::os::unix::fs::chown(directory, Some(NOBODY), Some(NOBODY)).unwrap();
        command.uid(NOBODY).gid(NOBODY);
    }
    command
}

#[track_caller]
fn succeed(command: &mut Command) {
    let output = command.output().expect("PostgreSQL and MariaDB are needed; `make test` installs them");
    assert!(output.status.success(), "{command:?}: {output:?}");
}

impl Server {
    pub fn start(engine: Sql, options: &[&str]) -> Self {
        let directory = tempfile::tempdir().unwrap().keep();
        if engine == Sql::Postgres {
            succeed(command(postgres_program("initdb"), &directory).args([
                "-D",
                "data",
                "-U",
                "root",
                "-A",
                "trust",
                "-E",
                "UTF8",
                "--no-sync",
            ]));
        } else {
            let data = format!("--datadir={}/data", directory.display());
            succeed(
                command("mariadb-install-db", &directory)
                    .args(["--no-defaults", &data, "--auth-root-authentication-method=normal", "--skip-test-db"])
                    .args(SMALL_INNODB)
                    .arg(format!("--tmpdir={}", directory.display())),
            );
        }
        Self::on(engine, directory, options)
    }

    /// A streaming replica of this PostgreSQL.
    pub fn standby(&self) -> Self {
        let directory = tempfile::tempdir().unwrap().keep();
        let source = format!("postgres://root@127.0.0.1:{}", self.port);
        succeed(command(postgres_program("pg_basebackup"), &directory).args([
            "-d",
            &source,
            "-D",
            "data",
            "-R",
            "-c",
            "fast",
            "--no-sync",
        ]));
        Self::on(self.engine, directory, &[])
    }

    fn on(engine: Sql, directory: PathBuf, options: &[&str]) -> Self {
        let options = options.iter().map(|option| option.to_string()).collect();
        let mut server = Self { engine, port: free_port(), directory, options, keeper: None };
        server.restart();
        server
    }

    /// On the same port and data, once it has been killed.
    pub fn restart(&mut self) {
        let (mut keeper, place) = (command("sh", &self.directory), self.directory.display());
        keeper.args(["-c", KEEPER, "keeper"]).stdin(Stdio::piped()).stderr(Stdio::null());
        // The tests kill servers and never the machine, so nothing needs to reach the disk.
        if self.engine == Sql::Postgres {
            let options = format!("-D data -h 127.0.0.1 -p {} -k {place} -F -N 200", self.port);
            keeper.env("STOP", "QUIT").arg(postgres_program("postgres")).args(options.split(' '));
        } else {
            let options = format!(
                "--no-defaults --datadir={place}/data --tmpdir={place} --bind-address=127.0.0.1 --port={} --socket={place}/socket --innodb-flush-log-at-trx-commit=2 --max-connections=400",
                self.port
            );
            keeper.env("STOP", "KILL").arg("mariadbd").args(options.split(' ')).args(SMALL_INNODB);
        }
        self.keeper = Some(keeper.args(&self.options).spawn().unwrap());
        until("the database answers", || try_query(&self.url(self.first_database()), "SELECT 1").is_ok());
    }

    /// Stops it at once, as a crash does.
    pub fn kill(&mut self) {
        let mut keeper = self.keeper.take().unwrap();
        std::io::Write::write_all(&mut keeper.stdin.take().unwrap(), b"keep\n").unwrap();
        keeper.wait().unwrap();
    }

    pub fn pid(&self) -> i32 {
        std::fs::read_to_string(self.directory.join("pid")).unwrap().trim().parse().unwrap()
    }

    /// MariaDB is one process, so this reaches all of it.
    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_raw(self.pid()).unwrap(), signal).unwrap();
    }

    fn first_database(&self) -> &str {
        if self.engine == Sql::Postgres { "postgres" } else { "mysql" }
    }

    pub fn url(&self, name: &str) -> String {
        format!(
            "{}://root@127.0.0.1:{}/{name}",
            if self.engine == Sql::Postgres { "postgres" } else { "mysql" },
            self.port
        )
    }

    /// Makes an empty database, and returns its URL.
    pub fn create(&self, name: &str) -> String {
        query(&self.url(self.first_database()), &format!("CREATE DATABASE {name}"));
        self.url(name)
    }
}

const SMALL_INNODB: [&str; 3] = ["--innodb-log-file-size=8M", "--innodb-buffer-pool-size=64M", "--debug-no-sync"];

impl Drop for Server {
    fn drop(&mut self) {
        if self.keeper.is_some() {
            self.kill();
        }
        std::fs::remove_dir_all(&self.directory).ok();
    }
}

/// The head, then the data nodes.
pub static SPIDER: LazyLock<[Server; 4]> = LazyLock::new(|| {
    let head = ["--plugin-load-add=ha_spider.so", "--spider-direct-dup-insert=1"];
    std::thread::scope(|scope| {
        [&head[..], &[], &[], &[]]
            .map(|options| scope.spawn(|| Server::start(Sql::MariaDb, options)))
            .map(|starting| starting.join().unwrap())
    })
});

/// The URL of an empty database, on a server that the tests share.
pub fn new_database(engine: Sql) -> String {
    static POSTGRES: LazyLock<Server> = LazyLock::new(|| Server::start(Sql::Postgres, &[]));
    static COUNT: AtomicU32 = AtomicU32::new(0);
    static ONE_AT_A_TIME: Mutex<()> = Mutex::new(());
    let name = format!("t{}", COUNT.fetch_add(1, Ordering::Relaxed));
    match engine {
        Sql::Sqlite => "sqlite://data/tidegate.db".to_owned(),
        Sql::Postgres => POSTGRES.create(&name),
        Sql::MariaDb => SPIDER[1].create(&name),
        Sql::Spider => {
            let (_turn, url) = (ONE_AT_A_TIME.lock(), SPIDER[0].create(&name));
            let schema =
                |arguments: &[&str]| run(Path::new("."), &[&["db", "schema", "mysql"], arguments].concat()).text;
            for (number, node) in (1..).zip(&SPIDER[1..]) {
                query(&node.create(&name), &schema(&[]));
                let options = format!("HOST '127.0.0.1', PORT {}, DATABASE '{name}', USER 'root'", node.port);
                query(&url, &format!("CREATE SERVER {name}_{number} FOREIGN DATA WRAPPER mysql OPTIONS ({options})"));
            }
            query(&url, &schema(&["--spider", &format!("{name}_1,{name}_2,{name}_3")]));
            url
        }
    }
}

/// Runs statements, and returns the first column as text.
pub fn try_query(url: &str, statements: &str) -> sqlx::Result<Vec<String>> {
    use sqlx::{Connection, Row};
    tidegate::cli::install_crypto();
    let statements = sqlx::raw_sql(sqlx::AssertSqlSafe(statements.to_owned()));
    macro_rules! through {
        ($connection:ty) => {
            statements
                .fetch_all(&mut <$connection>::connect(url).await?)
                .await?
                .iter()
                .map(|row| row.try_get_unchecked(0))
                .collect()
        };
    }
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
        match &url[..5] {
            "sqlit" => through!(sqlx::SqliteConnection),
            "mysql" => through!(sqlx::MySqlConnection),
            _ => through!(sqlx::PgConnection),
        }
    })
}

#[track_caller]
pub fn query(url: &str, statements: &str) -> Vec<String> {
    try_query(url, statements).unwrap()
}

/// Keeps the locks that `statement` takes on PostgreSQL for as long as `meanwhile` runs.
pub fn while_holding(url: &str, statement: &str, meanwhile: impl FnOnce()) {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let mut connection = runtime.block_on(<sqlx::PgConnection as sqlx::Connection>::connect(url)).unwrap();
    let mut run = |text: String| runtime.block_on(sqlx::raw_sql(sqlx::AssertSqlSafe(text)).execute(&mut connection));
    run(format!("BEGIN; {statement}")).unwrap();
    meanwhile();
    run("COMMIT".to_owned()).unwrap();
}

pub fn waiting_for_locks(url: &str) -> usize {
    query(url, "SELECT 'x' FROM pg_stat_activity WHERE wait_event_type = 'Lock' AND datname = current_database()").len()
}
