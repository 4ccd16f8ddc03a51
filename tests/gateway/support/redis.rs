//! A real Redis server.

use std::process::{Child, Command, Stdio};

use redis::FromRedisValue;
use rustix::process::Signal;
use tempfile::TempDir;

use super::{free_port, until};

pub struct Redis {
    pub port: u16,
    directory: TempDir,
    child: Child,
}

impl Redis {
    pub fn start() -> Self {
        Self::with("")
    }

    /// `config` holds lines of redis.conf, in which `@PORT@` is the server's port.
    pub fn with(config: &str) -> Self {
        let port = free_port();
        let directory = tempfile::tempdir().unwrap();
        let config = format!(
            "port {port}\nbind 127.0.0.1\nsave \"\"\nrepl-diskless-sync-delay 0\n{}\n",
            config.replace("@PORT@", &port.to_string())
        );
        std::fs::write(directory.path().join("redis.conf"), config).unwrap();
        Self {
            port,
            child: spawn(&directory, port),
            directory,
        }
    }

    /// The `redis` section. Its timeout is long, so that a busy test machine is not taken for an outage.
    pub fn section(&self, more: &str) -> String {
        let timeout = if more.contains("timeout") {
            ""
        } else {
            "timeout: 10s,"
        };
        format!(
            "redis: {{host: 127.0.0.1, port: {}, {timeout} {more}}}\n",
            self.port
        )
    }

    pub fn try_call<T: FromRedisValue>(&self, command: &str) -> redis::RedisResult<T> {
        let mut call = redis::Cmd::new();
        call.arg(
            command
                .split(' ')
                .map(|word| word.trim_matches('"'))
                .collect::<Vec<_>>(),
        );
        call.query(&mut redis::Client::open(("127.0.0.1", self.port))?.get_connection()?)
    }

    #[track_caller]
    pub fn call<T: FromRedisValue>(&self, command: &str) -> T {
        self.try_call(command).unwrap()
    }

    /// How many times the limiters' scripts have run. Each makes one MGET, and no poll in the background does.
    pub fn limiter_calls(&self) -> usize {
        let stats: String = self.call("INFO commandstats");
        stats
            .split_once("cmdstat_mget:calls=")
            .map_or(0, |(_, rest)| {
                rest.split(',').next().unwrap().parse().unwrap()
            })
    }

    /// Every write so far, from a server with `appendonly yes` and `appendfsync always`.
    pub fn all_writes(&self) -> String {
        let files = std::fs::read_dir(self.directory.path().join("appendonlydir")).unwrap();
        let bytes: Vec<u8> = files
            .flat_map(|file| std::fs::read(file.unwrap().path()).unwrap())
            .collect();
        String::from_utf8_lossy(&bytes).into_owned()
    }

    pub fn freeze(&self) {
        super::signal(&self.child, Signal::STOP);
    }

    pub fn thaw(&self) {
        super::signal(&self.child, Signal::CONT);
    }

    pub fn kill(&mut self) {
        self.child.kill().ok();
        self.child.wait().ok();
    }

    /// On the same port, with no data.
    pub fn restart(&mut self) {
        self.kill();
        self.child = spawn(&self.directory, self.port);
    }
}

fn spawn(directory: &TempDir, port: u16) -> Child {
    let is_sentinel = std::fs::read_to_string(directory.path().join("redis.conf"))
        .unwrap()
        .contains("sentinel monitor");
    let mut command = Command::new("redis-server");
    command
        .arg("redis.conf")
        .args(is_sentinel.then_some("--sentinel"))
        .current_dir(directory)
        .stdout(Stdio::null());
    let child = command
        .spawn()
        .expect("redis-server is needed; `make test` installs it");
    until("Redis listens", || {
        std::net::TcpStream::connect(("127.0.0.1", port)).is_ok()
    });
    child
}

impl Drop for Redis {
    fn drop(&mut self) {
        self.kill();
    }
}
