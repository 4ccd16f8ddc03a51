//! The real binary, in a directory of its own.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::process::{Child, Command};

use rustix::process::Signal;
use serde_json::Value;
use tempfile::TempDir;

use super::{Connection, Message, until};

/// Later documents are laid over it, so a test can add to these sections.
const BASE: &str = "server: {address: 127.0.0.1, port: 0, workers: 2}\nadmin: {port: 0, token: open-sesame}\n---\n";

/// The soak names the release build.
pub fn binary() -> PathBuf {
    std::env::var_os("TIDEGATE_BINARY")
        .unwrap_or(env!("CARGO_BIN_EXE_tidegate").into())
        .into()
}

pub struct Output {
    pub code: i32,
    /// Standard output, then standard error.
    pub text: String,
}

pub fn run(directory: &Path, arguments: &[&str]) -> Output {
    // A gateway that should have refused to start would never end.
    let output = Command::new("timeout")
        .arg("120")
        .arg(binary())
        .current_dir(directory)
        .args(arguments)
        .env("TEST_SECRET", "hunter2")
        .output()
        .unwrap();
    Output {
        code: output.status.code().unwrap(),
        text: String::from_utf8([output.stdout, output.stderr].concat()).unwrap(),
    }
}

pub struct Gateway {
    pub port: u16,
    pub admin_port: u16,
    pub directory: TempDir,
    child: Child,
}

impl Gateway {
    pub fn start(yaml: &str) -> Self {
        Self::start_with(|directory, _| {
            std::fs::write(directory.join("gateway.yaml"), Self::file(yaml)).unwrap()
        })
    }

    pub fn file(yaml: &str) -> String {
        format!("{BASE}{yaml}")
    }

    pub fn start_with(prepare: impl FnOnce(&Path, &mut Command)) -> Self {
        Self::start_program(&binary(), prepare)
    }

    pub fn start_program(program: &Path, prepare: impl FnOnce(&Path, &mut Command)) -> Self {
        let directory = tempfile::tempdir().unwrap();
        let mut gateway = Self {
            port: 0,
            admin_port: 0,
            child: spawn(program, directory.path(), prepare),
            directory,
        };
        gateway.await_ports();
        gateway
    }

    /// Starts again in the same directory, once it has exited.
    pub fn restart(&mut self) {
        self.exit_code();
        self.child = spawn(&binary(), self.directory.path(), |_, _| {});
        self.await_ports();
    }

    /// Has a new process take over, and returns the exit code of the old one.
    #[allow(dead_code, reason = "only `make upgrade` needs it")]
    pub fn hand_over(&mut self) -> Option<i32> {
        // The old process still writes to its log.
        std::fs::rename(self.path("log"), self.path("old-log")).unwrap();
        let successor = spawn(&binary(), self.directory.path(), |_, command| {
            command.arg("--takeover");
        });
        let code = self.exit_code();
        self.child = successor;
        self.await_ports();
        code
    }

    fn await_ports(&mut self) {
        until("the gateway serves", || {
            assert!(
                self.child.try_wait().unwrap().is_none(),
                "the gateway exited"
            );
            self.log().contains("; admin on") && self.log().ends_with('\n')
        });
        let port_after = |words: &str| {
            let log = self.log();
            log.split_once(words)
                .unwrap()
                .1
                .split_whitespace()
                .find_map(|word| word.split_once("://")?.1.rsplit(':').next()?.parse().ok())
        };
        let port = port_after("serving").unwrap();
        let admin_port = port_after("admin on").unwrap();
        self.port = port;
        self.admin_port = admin_port;
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.directory.path().join(name)
    }

    /// The URL at which a test reaches what the gateway knows as `url`.
    pub fn database_url(&self, url: &str) -> String {
        let folder = self.directory.path().display();
        url.replace("sqlite://", &format!("sqlite://{folder}/"))
    }

    pub fn log(&self) -> String {
        std::fs::read_to_string(self.path("log")).unwrap()
    }

    #[track_caller]
    pub fn await_log(&self, text: &str) {
        until(&format!("the log says `{text}`"), || {
            self.log().contains(text)
        });
    }

    /// The access log's first line that `is_wanted`, once there is one.
    #[track_caller]
    pub fn logged(&self, is_wanted: impl Fn(&Value) -> bool) -> Value {
        let find = || {
            std::fs::read_to_string(self.path("access"))
                .unwrap()
                .lines()
                .filter_map(|line| serde_json::from_str(line).ok())
                .find(&is_wanted)
        };
        until("the request is logged", || find().is_some());
        find().unwrap()
    }

    pub fn connect(&self) -> Connection {
        Connection::to(self.port)
    }

    #[track_caller]
    pub fn get(&self, target: &str) -> Message {
        self.get_with(target, &[])
    }

    #[track_caller]
    pub fn get_with(&self, target: &str, headers: &[&str]) -> Message {
        self.connect()
            .begin(&format!("GET {target}"), headers, "")
            .read()
    }

    pub fn statuses(&self, target: &str, count: usize) -> Vec<u16> {
        let mut connection = self.connect();
        (0..count).map(|_| connection.get(target).status).collect()
    }

    #[track_caller]
    pub fn admin(&self, method_and_target: &str, body: impl AsRef<[u8]>) -> Message {
        self.begin_admin(method_and_target, body).read()
    }

    /// Sends a call, and leaves its answer to be read.
    #[track_caller]
    pub fn begin_admin(&self, method_and_target: &str, body: impl AsRef<[u8]>) -> Connection {
        let headers = [
            "Authorization: Bearer open-sesame",
            "Content-Type: application/json",
        ];
        let mut connection = Connection::to(self.admin_port);
        connection.begin(method_and_target, &headers, body);
        connection
    }

    /// The sum of the series that start with `name` and hold every one of `labels`.
    pub fn metric(&self, name: &str, labels: &[&str]) -> f64 {
        let text = self.admin("GET /metrics", "").text();
        let lines = text.lines().filter(|line| {
            line.split([' ', '{']).next() == Some(name)
                && labels.iter().all(|label| line.contains(label))
        });
        lines
            .map(|line| line.rsplit(' ').next().unwrap().parse::<f64>().unwrap())
            .sum()
    }

    #[track_caller]
    pub fn await_metric(&self, name: &str, value: f64) {
        until(&format!("{name} is {value}"), || {
            self.metric(name, &[]) == value
        });
    }

    /// Runs a command that calls this gateway.
    pub fn command(&self, arguments: &[&str]) -> Output {
        run(
            self.directory.path(),
            &[
                arguments,
                &["--admin", &format!("http://127.0.0.1:{}", self.admin_port)],
            ]
            .concat(),
        )
    }

    #[track_caller]
    pub fn reload(&self, yaml: &str) {
        std::fs::write(self.path("next.yaml"), Self::file(yaml)).unwrap();
        std::fs::rename(self.path("next.yaml"), self.path("gateway.yaml")).unwrap();
        let verdict = self.admin("POST /api/reload", "");
        assert_eq!(verdict.status, 200, "{}", verdict.text());
    }

    pub fn signal(&self, signal: Signal) {
        super::signal(&self.child, signal);
    }

    #[track_caller]
    pub fn exit_code(&mut self) -> Option<i32> {
        until("the gateway exits", || {
            self.child.try_wait().unwrap().is_some()
        });
        self.child.wait().unwrap().code()
    }

    pub fn pid(&self) -> rustix::process::Pid {
        rustix::process::Pid::from_child(&self.child)
    }

    /// `VmRSS:` for now, or `VmHWM:` for the peak.
    pub fn resident_mib(&self, field: &str) -> u64 {
        let status = std::fs::read_to_string(format!("/proc/{}/status", self.child.id())).unwrap();
        status
            .lines()
            .find_map(|line| {
                line.strip_prefix(field)?
                    .trim()
                    .strip_suffix(" kB")?
                    .parse::<u64>()
                    .ok()
            })
            .unwrap()
            / 1024
    }
}

fn spawn(program: &Path, directory: &Path, prepare: impl FnOnce(&Path, &mut Command)) -> Child {
    let mut command = Command::new(program);
    let file = |name| File::create(directory.join(name)).unwrap();
    command
        .arg("run")
        .current_dir(directory)
        .env("TEST_SECRET", "hunter2")
        .stdout(file("access"))
        .stderr(file("log"));
    prepare(directory, &mut command);
    command.spawn().unwrap()
}

impl Drop for Gateway {
    fn drop(&mut self) {
        self.child.kill().ok();
        self.child.wait().ok();
        if std::thread::panicking() {
            eprintln!("--- the gateway's log ---\n{}", self.log());
        } else {
            assert!(!self.log().contains("panicked"), "{}", self.log());
        }
    }
}
