mod backend;
mod client;
mod database;
mod gateway;
mod ledger;
mod oidc;
mod redis;
mod sql;

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, MutexGuard};
use std::time::{Duration, Instant};

pub use self::backend::{Backend, Gate};
pub use self::client::{Connection, Message};
pub(crate) use self::database::on_every_database;
pub use self::database::{ENGINE, MYSQL, POSTGRES, SPIDER, Server, Sql, new_database};
pub use self::gateway::{Gateway, Output, binary, run};
pub use self::ledger::{BROWSER, Ledger};
pub use self::oidc::{Browser, Provider, parameters};
pub use self::redis::Redis;
pub use self::sql::{dump, query, restore, try_query, waiting_for_locks, while_holding};

pub const TIMEOUT: Duration = Duration::from_secs(30);

#[track_caller]
pub fn until(what: &str, mut is_so: impl FnMut() -> bool) {
    let deadline = Instant::now() + TIMEOUT;
    while !is_so() {
        assert!(Instant::now() < deadline, "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(10));
    }
}

/// A port that nothing listens on. It is below the range that the kernel hands out, and each is used once.
pub fn free_port() -> u16 {
    static NEXT: std::sync::atomic::AtomicU32 = std::sync::atomic::AtomicU32::new(0);
    let candidates = std::iter::repeat_with(|| {
        10_000 + ((std::process::id() * 509 + NEXT.fetch_add(1, Ordering::Relaxed)) % 20_000) as u16
    });
    candidates.take(1000).find(|&port| can_bind(port)).unwrap()
}

/// The probe does not listen, since a child that another test starts meanwhile would hold the port until its exec.
fn can_bind(port: u16) -> bool {
    let probe = socket2::Socket::new(socket2::Domain::IPV4, socket2::Type::STREAM, None).unwrap();
    probe.set_reuse_address(true).unwrap();
    let address = std::net::SocketAddr::from(([127, 0, 0, 1], port));
    probe.bind(&address.into()).is_ok()
}

/// Tests that load the machine take turns.
pub fn alone() -> MutexGuard<'static, ()> {
    static TURN: Mutex<()> = Mutex::new(());
    TURN.lock()
        .unwrap_or_else(std::sync::PoisonError::into_inner)
}

/// Requests `path` from each gateway on two connections while `meanwhile` runs. Returns when each request was sent,
/// and its status.
pub fn under_load(
    gateways: &[&Gateway],
    path: &str,
    meanwhile: impl FnOnce(),
) -> Vec<(Instant, u16)> {
    let is_done = &AtomicBool::new(false);
    let deadline = Instant::now() + 2 * TIMEOUT;
    std::thread::scope(|scope| {
        let load = |mut connection: Connection| {
            let next = || {
                (!is_done.load(Ordering::Relaxed) && Instant::now() < deadline)
                    .then(|| (Instant::now(), connection.get(path).status))
            };
            std::iter::from_fn(next).collect::<Vec<_>>()
        };
        let connections = gateways
            .iter()
            .flat_map(|gateway| [gateway.connect(), gateway.connect()]);
        let threads: Vec<_> = connections
            .map(|connection| scope.spawn(move || load(connection)))
            .collect();
        meanwhile();
        is_done.store(true, Ordering::Relaxed);
        threads
            .into_iter()
            .flat_map(|thread| thread.join().unwrap())
            .collect()
    })
}

pub fn count(results: &[(Instant, u16)], status: u16) -> usize {
    results.iter().filter(|(_, seen)| *seen == status).count()
}

/// A file with one route, `api`, that takes every path.
pub fn route(uri: impl std::fmt::Display, filters: &str) -> String {
    format!("routes:\n- id: api\n  uri: {uri}\n  predicates: [Path=/**]\n  filters: [{filters}]\n")
}

pub fn signal(child: &std::process::Child, signal: rustix::process::Signal) {
    rustix::process::kill_process(rustix::process::Pid::from_child(child), signal).unwrap();
}

/// Runs a program with these words as its arguments, and returns its standard output.
pub fn tool(directory: &std::path::Path, program: &str, words: &str) -> String {
    let output = std::process::Command::new(program)
        .current_dir(directory)
        .args(words.split(' '))
        .output()
        .unwrap();
    String::from_utf8(output.stdout).unwrap()
}
