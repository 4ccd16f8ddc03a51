//! Runs the commands of a team's scripts.
//!
//! It has connections of its own and no breaker, so that a script's slow or wrong command cannot look like an outage to
//! the limiters. Each thread has one connection to each server, on which its calls are pipelined.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use ahash::AHashMap;
use parking_lot::Mutex;
use redis::{Arg, Cmd, ErrorKind, RedisError, RedisResult, ServerErrorKind, Value};
use thread_local::ThreadLocal;
use tokio::sync::OnceCell;

use super::RedisSettings;
use super::client::{send, within};
use super::cluster::slot_of;
use super::connection::{self, Connection};
use super::settings::{Node, Topology};

/// Redis or a firewall may have closed a connection that has been idle for longer.
const MAX_IDLE: Duration = Duration::from_secs(20);
const MAX_REDIRECTIONS: usize = 5;

/// They wait, or change what the connection means for the commands after them.
#[rustfmt::skip]
const UNSHAREABLE: &[&str] = &[
    "ASKING", "AUTH", "BLMOVE", "BLMOVEM", "BLMPOP", "BLPOP", "BRPOP", "BRPOPLPUSH", "BZMPOP", "BZPOPMAX", "BZPOPMIN", "CLIENT",
    "DISCARD", "EXEC", "HELLO", "MONITOR", "MULTI", "PSUBSCRIBE", "PSYNC", "PUNSUBSCRIBE", "QUIT", "READONLY", "READWRITE",
    "REPLCONF", "RESET", "SELECT", "SSUBSCRIBE", "SUBSCRIBE", "SUNSUBSCRIBE", "SYNC", "UNSUBSCRIBE", "UNWATCH", "WAIT",
    "WAITAOF", "WATCH", "XREAD", "XREADGROUP",
];

/// Common commands that change nothing, and so may be sent again when a connection turns out to be closed.
#[rustfmt::skip]
const READS: &[&str] = &[
    "EXISTS", "GET", "GETRANGE", "HEXISTS", "HGET", "HGETALL", "HMGET", "LRANGE", "MGET", "PTTL", "SISMEMBER", "SMEMBERS", "TTL",
    "ZSCORE",
];

pub fn can_share_connection(command: &str) -> bool {
    !is_any(command.as_bytes(), UNSHAREABLE)
}

fn is_any(command: &[u8], names: &[&str]) -> bool {
    names
        .iter()
        .any(|name| command.eq_ignore_ascii_case(name.as_bytes()))
}

/// The command's name is argument 0. One that is missing is empty.
pub fn argument(command: &Cmd, position: usize) -> &[u8] {
    match command.args_iter().nth(position) {
        Some(Arg::Simple(bytes)) => bytes,
        _ => b"",
    }
}

pub struct CommandClient {
    settings: RedisSettings,
    connections: ThreadLocal<Mutex<Vec<Pooled>>>,
    /// What a Cluster's redirections have told so far.
    masters: Mutex<AHashMap<u16, Node>>,
    /// Each failure moves on to the next sentinel, or the next node of a Cluster.
    failures: AtomicU64,
}

struct Pooled {
    /// A node of a Cluster. With `None`, the settings say where the server is.
    node: Option<Node>,
    connection: Arc<OnceCell<Connection>>,
    used_at: Instant,
}

impl CommandClient {
    /// Opens no socket.
    pub fn new(settings: RedisSettings) -> Self {
        Self {
            settings,
            connections: ThreadLocal::new(),
            masters: Mutex::default(),
            failures: AtomicU64::new(0),
        }
    }

    pub fn settings(&self) -> &RedisSettings {
        &self.settings
    }

    pub async fn call(&self, command: &Cmd) -> RedisResult<Value> {
        let mut node = self.node_for(command);
        let mut is_asking = false;
        let mut may_repeat = true;
        for _ in 0..MAX_REDIRECTIONS {
            let error = match self.call_node(&node, command, is_asking).await {
                Ok(value) => return Ok(value),
                Err(error) => error,
            };
            if let (Some(from), Some((address, slot))) = (&node, error.redirect_node()) {
                let target = Node::redirected(from, address).ok_or_else(|| error.clone())?;
                is_asking = error.kind() == ErrorKind::Server(ServerErrorKind::Ask);
                if !is_asking {
                    self.masters.lock().insert(slot, target.clone());
                }
                node = Some(target);
            } else if may_repeat
                && error.is_connection_dropped()
                && is_any(argument(command, 0), READS)
            {
                may_repeat = false;
                node = self.node_for(command);
            } else {
                return Err(error);
            }
        }
        Err(std::io::Error::other("too many redirections").into())
    }

    fn node_for(&self, command: &Cmd) -> Option<Node> {
        if self.settings.topology != Topology::Cluster {
            return None;
        }
        let is_script = is_any(argument(command, 0), &["EVAL", "EVALSHA", "FCALL"]);
        let key = argument(command, if is_script { 3 } else { 1 });
        let known = self.masters.lock().get(&slot_of(key)).cloned();
        let seeds = &self.settings.nodes;
        let turn = self.failures.load(Relaxed) as usize % seeds.len().max(1);
        known.or_else(|| seeds.get(turn).cloned())
    }

    async fn call_node(
        &self,
        node: &Option<Node>,
        command: &Cmd,
        is_asking: bool,
    ) -> RedisResult<Value> {
        let cell = self.pooled(node);
        let call = async {
            let connection = match cell.get() {
                Some(connection) => connection,
                None => {
                    let connect = cell.get_or_try_init(|| self.connect(node));
                    Box::pin(within(self.settings.connect_timeout, connect)).await?
                }
            };
            within(
                self.settings.timeout,
                send(connection.clone(), command, is_asking),
            )
            .await
        };
        let reply = call.await;
        if reply.as_ref().is_err_and(spoils_connection) {
            self.discard(&cell, node);
        }
        reply
    }

    fn pooled(&self, node: &Option<Node>) -> Arc<OnceCell<Connection>> {
        let now = Instant::now();
        let mut pool = self.connections.get_or_default().lock();
        pool.retain(|pooled| now - pooled.used_at < MAX_IDLE);
        if let Some(pooled) = pool.iter_mut().find(|pooled| pooled.node == *node) {
            pooled.used_at = now;
            return pooled.connection.clone();
        }
        let connection = Arc::<OnceCell<_>>::default();
        pool.push(Pooled {
            node: node.clone(),
            connection: connection.clone(),
            used_at: now,
        });
        connection
    }

    async fn connect(&self, node: &Option<Node>) -> RedisResult<Connection> {
        let client = match node {
            Some(node) => self.settings.client_of(node)?,
            None => {
                self.settings
                    .find_master(self.failures.load(Relaxed))
                    .await?
            }
        };
        connection::open(&client).await
    }

    /// Calls that are still waiting on the connection keep it open until they end.
    fn discard(&self, connection: &Arc<OnceCell<Connection>>, node: &Option<Node>) {
        let mut pool = self.connections.get_or_default().lock();
        let is_it = |pooled: &Pooled| Arc::ptr_eq(&pooled.connection, connection);
        if let Some(position) = pool.iter().position(is_it) {
            pool.swap_remove(position);
            self.failures.fetch_add(1, Relaxed);
            self.masters
                .lock()
                .retain(|_, master| Some(&*master) != node.as_ref());
        }
    }
}

/// A server's error concerns one command, unless it says that the server is no longer the master.
fn spoils_connection(error: &RedisError) -> bool {
    error.code().is_none() || error.kind() == ErrorKind::Server(ServerErrorKind::ReadOnly)
}
