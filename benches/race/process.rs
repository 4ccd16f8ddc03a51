//! Servers that are pinned to a core, and what the kernel knows about them.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use tempfile::TempDir;

pub const CONTENDER_CORE: &str = "0";
pub const LOAD_CORE: &str = "1";

pub fn pinned(core: &str, program: &str) -> Command {
    let mut command = Command::new("taskset");
    command.args(["-c", core, program]);
    command
}

pub fn free_port() -> Result<u16> {
    Ok(TcpListener::bind("127.0.0.1:0")?.local_addr()?.port())
}

/// Sends one request and returns the whole answer.
pub fn call(port: u16, method_and_path: &str, body: &[u8]) -> Result<String> {
    let mut stream = TcpStream::connect(("127.0.0.1", port))?;
    let headers = "Host: bench\r\nX-Api-Key: key-0\r\nAuthorization: Bearer bench\r\nUser-Agent: Mozilla/5.0 (X11; Linux) Firefox/140.0";
    let content_type = if body.starts_with(b"{") {
        "Content-Type: application/json\r\n"
    } else {
        ""
    };
    write!(
        stream,
        "{method_and_path} HTTP/1.1\r\n{headers}\r\n{content_type}Content-Length: {}\r\nConnection: close\r\n\r\n",
        body.len()
    )?;
    stream.write_all(body)?;
    let mut answer = String::new();
    stream.read_to_string(&mut answer)?;
    Ok(answer)
}

pub fn status_of(port: u16, path: &str) -> Result<u16> {
    Ok(call(port, &format!("GET {path}"), b"")?
        .split(' ')
        .nth(1)
        .context("no status line")?
        .parse()?)
}

/// The time that all the threads of a process, and of its children, have spent on a CPU.
pub fn cpu_of_family(pid: u32) -> Duration {
    let mut living = Duration::ZERO;
    let mut children = Duration::ZERO;
    for thread in std::fs::read_dir(format!("/proc/{pid}/task"))
        .into_iter()
        .flatten()
        .flatten()
    {
        let read = |name| std::fs::read_to_string(thread.path().join(name)).unwrap_or_default();
        living += Duration::from_nanos(
            read("schedstat")
                .split(' ')
                .take(1)
                .flat_map(str::parse::<u64>)
                .sum(),
        );
        children += read("children")
            .split_whitespace()
            .flat_map(str::parse)
            .map(cpu_of_family)
            .sum::<Duration>();
    }
    // Threads and children that have ended, such as PostgreSQL's vacuum workers, are counted in hundredths of a second.
    let stat = std::fs::read_to_string(format!("/proc/{pid}/stat")).unwrap_or_default();
    let user_and_system = |first: usize| {
        let fields = stat
            .rsplit(") ")
            .take(1)
            .flat_map(|fields| fields.split(' ').skip(first).take(2));
        Duration::from_millis(10 * fields.flat_map(str::parse::<u64>).sum::<u64>())
    };
    let all_threads = user_and_system(11);
    let ended_children = user_and_system(13);
    living.max(all_threads) + children + ended_children
}

pub struct Server {
    pub port: u16,
    child: Child,
    command: Command,
    pub directory: TempDir,
}

impl Server {
    /// Runs `command` in `directory`, and waits for it to listen on `port`.
    pub fn start(mut command: Command, directory: TempDir, port: u16) -> Result<Self> {
        let log = std::fs::File::create(directory.path().join("log"))?;
        let child = command
            .current_dir(&directory)
            .stdin(Stdio::null())
            .stdout(log.try_clone()?)
            .stderr(log)
            .spawn()?;
        let mut server = Self {
            port,
            child,
            command,
            directory,
        };
        server.await_port()?;
        Ok(server)
    }

    /// Kills it, and starts it again on its data.
    pub fn restart(&mut self) -> Result<()> {
        self.child.kill()?;
        self.child.wait()?;
        self.child = self.command.spawn()?;
        self.await_port()
    }

    fn await_port(&mut self) -> Result<()> {
        let deadline = Instant::now() + Duration::from_mins(1);
        while TcpStream::connect(("127.0.0.1", self.port)).is_err() {
            let log = std::fs::read_to_string(self.directory.path().join("log"))?;
            ensure!(
                self.child.try_wait()?.is_none() && Instant::now() < deadline,
                "{:?} did not start:\n{log}",
                self.command
            );
            std::thread::sleep(Duration::from_millis(5));
        }
        Ok(())
    }

    pub fn cpu(&self) -> Duration {
        cpu_of_family(self.child.id())
    }

    /// `VmRSS:` for now, or `VmHWM:` for the peak.
    pub fn resident_mib(&self, field: &str) -> f64 {
        let status = std::fs::read_to_string(format!("/proc/{}/status", self.child.id()))
            .unwrap_or_default();
        status
            .lines()
            .find_map(|line| {
                line.strip_prefix(field)?
                    .trim()
                    .strip_suffix(" kB")?
                    .parse::<f64>()
                    .ok()
            })
            .unwrap_or(0.0)
            / 1024.0
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.child.kill().ok();
        self.child.wait().ok();
    }
}
