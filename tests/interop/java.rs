//! A Spring Boot application that `make interop` has built.

use std::fs::File;
use std::process::{Child, Command};
use std::time::{Duration, Instant};

use tempfile::TempDir;

use crate::oracle::in_repository;

const START_TIMEOUT: Duration = Duration::from_secs(300);
/// For a quick start and little memory.
const JVM_OPTIONS: [&str; 3] = ["-Xmx256m", "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC"];

pub struct Java {
    child: Child,
    directory: TempDir,
}

impl Java {
    /// Runs `target/JAR` on a loopback port, and returns once it has started.
    pub fn start(jar: &str, port: u16, arguments: &[&str]) -> Self {
        let directory = tempfile::tempdir().unwrap();
        let log = File::create(directory.path().join("log")).unwrap();
        let child = Command::new("java")
            .args(JVM_OPTIONS)
            .arg("-jar")
            .arg(in_repository("target").join(jar))
            .arg("--server.address=127.0.0.1")
            .arg(format!("--server.port={port}"))
            .args(arguments)
            .current_dir(directory.path())
            .stdout(log.try_clone().unwrap())
            .stderr(log)
            .spawn()
            .unwrap();
        let mut java = Self { child, directory };
        let deadline = Instant::now() + START_TIMEOUT;
        while !java.log().contains("(process running for") {
            let is_running = java.child.try_wait().unwrap().is_none();
            assert!(
                is_running && Instant::now() < deadline,
                "{jar} did not start:\n{}",
                java.log()
            );
            std::thread::sleep(Duration::from_millis(100));
        }
        java
    }

    fn log(&self) -> String {
        let bytes = std::fs::read(self.directory.path().join("log")).unwrap();
        String::from_utf8_lossy(&bytes).into_owned()
    }
}

impl Drop for Java {
    fn drop(&mut self) {
        self.child.kill().ok();
        self.child.wait().ok();
    }
}
