//! Real PostgreSQL, PgBouncer, MariaDB and MySQL servers.

use std::cell::Cell;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{LazyLock, Mutex};

use rustix::process::{Pid, Signal, kill_process};

use super::sql::{query, try_query};
use super::{free_port, run, until};

const NOBODY: u32 = 65534;
/// Stops the server and removes its files when the test closes its input, or dies.
const KEEPER: &str = r#""$@" </dev/null >>log 2>&1 & echo $! >pid; read -r word; kill -CONT $!; kill -"$STOP" $!; wait; [ -n "$word" ] || rm -rf "$PWD""#;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Sql {
    Sqlite,
    Postgres,
    /// PostgreSQL behind PgBouncer in transaction mode.
    PgBouncer,
    MariaDb,
    MySql8,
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
        on_every_database!(pgbouncer, PgBouncer: $($test)*);
        on_every_database!(mysql, MySql8: $($test)*);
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

pub(super) fn postgres_program(name: &str) -> PathBuf {
    let versions = std::fs::read_dir("/usr/lib/postgresql")
        .into_iter()
        .flatten()
        .flatten();
    versions
        .map(|version| version.path().join("bin").join(name))
        .filter(|path| path.exists())
        .max()
        .unwrap_or(name.into())
}

/// Where MySQL is installed may be closed to other users, so it runs as this one.
fn mysqld(directory: &Path) -> Vec<String> {
    let program = concat!(env!("CARGO_MANIFEST_DIR"), "/target/registries/bin/mysqld");
    let place = directory.display();
    let mut words = vec![program.to_owned(), "--no-defaults".to_owned()];
    words.extend([
        format!("--datadir={place}/data"),
        format!("--tmpdir={place}"),
    ]);
    words.extend(SMALL_MYSQL.map(str::to_owned));
    words.extend(
        rustix::process::geteuid()
            .is_root()
            .then(|| "--user=root".to_owned()),
    );
    words
}

/// These servers do not run as root.
fn command(program: impl AsRef<std::ffi::OsStr>, directory: &Path) -> Command {
    let mut command = Command::new(program);
    command.current_dir(directory).env(
        "PATH",
        format!("{}:/usr/sbin", std::env::var("PATH").unwrap()),
    );
    if rustix::process::geteuid().is_root() {
        std::os::unix::fs::chown(directory, Some(NOBODY), Some(NOBODY)).unwrap();
        command.uid(NOBODY).gid(NOBODY);
    }
    command
}

#[track_caller]
pub(super) fn succeed(command: &mut Command) {
    let output = command
        .output()
        .expect("PostgreSQL, MariaDB and MySQL are needed; `make test` installs them");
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
        } else if engine == Sql::MySql8 {
            let words = mysqld(&directory);
            succeed(
                Command::new(&words[0])
                    .args(&words[1..])
                    .arg("--initialize-insecure"),
            );
        } else {
            let data = format!("--datadir={}/data", directory.display());
            succeed(
                command("mariadb-install-db", &directory)
                    .args([
                        "--no-defaults",
                        &data,
                        "--auth-root-authentication-method=normal",
                        "--skip-test-db",
                    ])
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
        succeed(
            command(postgres_program("pg_basebackup"), &directory).args([
                "-d",
                &source,
                "-D",
                "data",
                "-R",
                "-c",
                "fast",
                "--no-sync",
            ]),
        );
        Self::on(self.engine, directory, &[])
    }

    /// PgBouncer in front of this PostgreSQL, on its defaults but for these lines.
    pub fn pooler(&self, settings: &str) -> Self {
        let directory = tempfile::tempdir().unwrap().keep();
        let port = free_port();
        let config = format!(
            "[databases]\n* = host=127.0.0.1 port={}\n[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\n\
             unix_socket_dir =\nauth_type = trust\nauth_file = users\n{settings}\n",
            self.port
        );
        let mut server = Self {
            engine: Sql::PgBouncer,
            port,
            directory,
            options: Vec::new(),
            keeper: None,
        };
        server.write("pgbouncer.ini", &config);
        server.write("users", "\"root\" \"\"\n");
        server.restart();
        server
    }

    /// Puts a file in the server's folder, for it alone to read.
    pub fn write(&self, name: &str, text: &str) {
        let path = self.directory.join(name);
        std::fs::write(&path, text).unwrap();
        std::fs::set_permissions(&path, std::fs::Permissions::from_mode(0o600)).unwrap();
        if rustix::process::geteuid().is_root() {
            std::os::unix::fs::chown(path, Some(NOBODY), Some(NOBODY)).unwrap();
        }
    }

    fn on(engine: Sql, directory: PathBuf, options: &[&str]) -> Self {
        let options = options.iter().map(|option| option.to_string()).collect();
        let mut server = Self {
            engine,
            port: free_port(),
            directory,
            options,
            keeper: None,
        };
        server.restart();
        server
    }

    /// On the same port and data, once it has been killed.
    pub fn restart(&mut self) {
        let place = self.directory.display();
        let mut keeper = if self.engine == Sql::MySql8 {
            Command::new("sh")
        } else {
            command("sh", &self.directory)
        };
        keeper.current_dir(&self.directory);
        keeper
            .args(["-c", KEEPER, "keeper"])
            .stdin(Stdio::piped())
            .stderr(Stdio::null());
        // The tests kill servers and never the machine, so nothing needs to reach the disk.
        if self.engine == Sql::Postgres {
            let options = format!("-D data -h 127.0.0.1 -p {} -k {place} -F -N 200", self.port);
            keeper
                .env("STOP", "QUIT")
                .arg(postgres_program("postgres"))
                .args(options.split(' '));
        } else if self.engine == Sql::PgBouncer {
            keeper
                .env("STOP", "KILL")
                .args(["pgbouncer", "pgbouncer.ini"]);
        } else if self.engine == Sql::MySql8 {
            let options = format!(
                "--bind-address=127.0.0.1 --port={} --socket={place}/socket",
                self.port
            );
            keeper
                .env("STOP", "KILL")
                .args(mysqld(&self.directory))
                .args(options.split(' '));
        } else {
            let options = format!(
                "--no-defaults --datadir={place}/data --tmpdir={place} --bind-address=127.0.0.1 --port={} --socket={place}/socket --innodb-flush-log-at-trx-commit=2 --max-connections=400",
                self.port
            );
            keeper
                .env("STOP", "KILL")
                .arg("mariadbd")
                .args(options.split(' '))
                .args(SMALL_INNODB);
        }
        self.keeper = Some(keeper.args(&self.options).spawn().unwrap());
        until("the database answers", || {
            try_query(&self.url(self.first_database()), "SELECT 1").is_ok()
        });
    }

    /// Stops it at once, as a crash does.
    pub fn kill(&mut self) {
        let mut keeper = self.keeper.take().unwrap();
        std::io::Write::write_all(&mut keeper.stdin.take().unwrap(), b"keep\n").unwrap();
        keeper.wait().unwrap();
    }

    /// Stops PostgreSQL cleanly, runs a shell command in its folder, and starts it again.
    pub fn while_stopped(&mut self, script: &str) {
        self.signal(Signal::INT);
        until("it has stopped", || {
            !self.directory.join("data/postmaster.pid").exists()
        });
        self.kill();
        succeed(command("sh", &self.directory).args(["-c", script]));
        self.restart();
    }

    pub fn pid(&self) -> i32 {
        std::fs::read_to_string(self.directory.join("pid"))
            .unwrap()
            .trim()
            .parse()
            .unwrap()
    }

    /// MariaDB is one process, so this reaches all of it.
    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_raw(self.pid()).unwrap(), signal).unwrap();
    }

    fn is_postgres(&self) -> bool {
        matches!(self.engine, Sql::Postgres | Sql::PgBouncer)
    }

    fn first_database(&self) -> &str {
        if self.is_postgres() {
            "postgres"
        } else {
            "mysql"
        }
    }

    pub fn url(&self, name: &str) -> String {
        format!(
            "{}://root@127.0.0.1:{}/{name}",
            if self.is_postgres() {
                "postgres"
            } else {
                "mysql"
            },
            self.port
        )
    }

    /// Makes an empty database, and returns its URL.
    pub fn create(&self, name: &str) -> String {
        query(
            &self.url(self.first_database()),
            &format!("CREATE DATABASE {name}"),
        );
        self.url(name)
    }
}

const SMALL_INNODB: [&str; 3] = [
    "--innodb-log-file-size=8M",
    "--innodb-buffer-pool-size=64M",
    "--debug-no-sync",
];

const SMALL_MYSQL: [&str; 8] = [
    "--innodb-redo-log-capacity=16M",
    "--innodb-buffer-pool-size=64M",
    "--innodb-flush-method=nosync",
    "--innodb-doublewrite=off",
    "--innodb-flush-log-at-trx-commit=2",
    "--performance-schema=off",
    "--skip-log-bin",
    "--mysqlx=off",
];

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
    let head = [
        "--plugin-load-add=ha_spider.so",
        "--spider-direct-dup-insert=1",
    ];
    std::thread::scope(|scope| {
        [&head[..], &[], &[], &[]]
            .map(|options| scope.spawn(|| Server::start(Sql::MariaDb, options)))
            .map(|starting| starting.join().unwrap())
    })
});

pub static POSTGRES: LazyLock<Server> = LazyLock::new(|| Server::start(Sql::Postgres, &[]));
pub static MYSQL: LazyLock<Server> = LazyLock::new(|| Server::start(Sql::MySql8, &[]));

/// The URL of an empty database, on a server that the tests share.
pub fn new_database(engine: Sql) -> String {
    // Few connections, taken in turn, so that a client seldom gets the same one twice.
    const POOLING: &str = "pool_mode = transaction\ndefault_pool_size = 4\nserver_round_robin = 1\nserver_idle_timeout = 2";
    static PGBOUNCER: LazyLock<Server> = LazyLock::new(|| POSTGRES.pooler(POOLING));
    static COUNT: AtomicU32 = AtomicU32::new(0);
    static ONE_AT_A_TIME: Mutex<()> = Mutex::new(());
    let name = format!("t{}", COUNT.fetch_add(1, Ordering::Relaxed));
    match engine {
        Sql::Sqlite => "sqlite://data/tidegate.db".to_owned(),
        Sql::Postgres => POSTGRES.create(&name),
        Sql::PgBouncer => PGBOUNCER.create(&name),
        Sql::MySql8 => MYSQL.create(&name),
        Sql::MariaDb => SPIDER[1].create(&name),
        Sql::Spider => {
            let _turn = ONE_AT_A_TIME.lock();
            let url = SPIDER[0].create(&name);
            let schema = |arguments: &[&str]| {
                run(
                    Path::new("."),
                    &[&["db", "schema", "mysql"], arguments].concat(),
                )
                .text
            };
            for (number, node) in (1..).zip(&SPIDER[1..]) {
                query(&node.create(&name), &schema(&[]));
                let options = format!(
                    "HOST '127.0.0.1', PORT {}, DATABASE '{name}', USER 'root'",
                    node.port
                );
                query(
                    &url,
                    &format!(
                        "CREATE SERVER {name}_{number} FOREIGN DATA WRAPPER mysql OPTIONS ({options})"
                    ),
                );
            }
            query(
                &url,
                &schema(&["--spider", &format!("{name}_1,{name}_2,{name}_3")]),
            );
            url
        }
    }
}
