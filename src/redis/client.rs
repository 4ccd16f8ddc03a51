//! Sends each call to the master of its key, within the timeout. A call that may have been applied is never repeated.

use std::io::ErrorKind::TimedOut;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};
use std::time::Duration;

use arc_swap::ArcSwap;
use futures_util::future::select_ok;
use parking_lot::Mutex;
use rand::seq::IndexedRandom;
use redis::aio::ConnectionLike;
use redis::{
    Arg, Cmd, ErrorKind, FromRedisValue, RedisError, RedisResult, ServerErrorKind, ToRedisArgs,
    Value,
};

use super::cluster::{Layout, SlotRange, slot_of};
use super::connection::{self, Connection};
use super::settings::{Node, Topology};
use super::{Health, OnFailure, RedisSettings, Script, Server};
use crate::telemetry::metrics::{REDIS_CALLS, REDIS_ERRORS, REDIS_UP};

/// Redirections, and a script that must be loaded again.
const MAX_HOPS: usize = 5;

pub struct Redis {
    pub settings: RedisSettings,
    layout: ArcSwap<Layout>,
    layout_is_stale: AtomicBool,
    /// Nodes that a redirection named, and that the layout does not have yet.
    redirect_targets: Mutex<Vec<Arc<Server>>>,
    /// Every master is [`Health::Up`], so a request need not find out which is its own.
    is_steady: AtomicBool,
    /// Held while `is_steady` is worked out.
    summing_up: Mutex<()>,
    is_sharded: AtomicBool,
    nodes: AtomicU32,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum CallError {
    /// The call may have been applied, or not.
    Failed,
    /// Nothing was applied, since the keys are on different shards.
    CrossSlot,
}

enum Call<'a> {
    Command(&'a Cmd),
    /// The function adds the number of keys, the keys and the arguments.
    Script(&'a Script, &'a (dyn Fn(&mut Cmd) + Sync)),
}

impl Redis {
    /// Opens no socket.
    pub fn new(settings: RedisSettings) -> Self {
        Self {
            layout: ArcSwap::from_pointee(Layout::of_one_server()),
            layout_is_stale: AtomicBool::new(false),
            redirect_targets: Mutex::default(),
            is_steady: AtomicBool::new(false),
            summing_up: Mutex::default(),
            is_sharded: AtomicBool::new(settings.sharded || settings.topology == Topology::Cluster),
            nodes: AtomicU32::new(1),
            settings,
        }
    }

    /// Whether every master answers.
    pub fn is_up(&self) -> bool {
        self.layout
            .load()
            .masters
            .iter()
            .all(|server| server.is_up())
    }

    pub fn is_steady(&self) -> bool {
        self.is_steady.load(Ordering::Relaxed)
    }

    /// Whether a script may touch one key only.
    pub fn is_sharded(&self) -> bool {
        self.is_sharded.load(Ordering::Relaxed)
    }

    /// How many gateways it listed at the last heartbeat.
    pub fn nodes(&self) -> u32 {
        self.nodes.load(Ordering::Relaxed).max(1)
    }

    pub fn count_nodes(&self, nodes: u32) {
        self.nodes.store(nodes, Ordering::Relaxed);
    }

    /// The latest error of a master that is down.
    pub fn outage(&self) -> Option<String> {
        self.layout.load().masters.iter().find_map(|server| {
            let error = server.outage()?;
            Some(if server.address.is_some() {
                format!("{}: {error}", self.place_of(server))
            } else {
                error
            })
        })
    }

    pub fn place_of(&self, server: &Server) -> String {
        server
            .address
            .as_ref()
            .map_or_else(|| self.settings.place(), Node::to_string)
    }

    /// None until a Cluster has told its layout.
    pub fn masters(&self) -> Vec<Arc<Server>> {
        let is_found = |server: &&Arc<Server>| {
            server.address.is_some() || self.settings.topology != Topology::Cluster
        };
        self.layout
            .load()
            .masters
            .iter()
            .filter(is_found)
            .cloned()
            .collect()
    }

    /// `key` is called only where there is a choice.
    pub fn master_of<K: AsRef<[u8]>>(&self, key: impl FnOnce() -> K) -> Arc<Server> {
        let layout = self.layout.load();
        match layout.masters.as_slice() {
            [only] => only.clone(),
            _ => layout.master_of_slot(slot_of(key().as_ref())).clone(),
        }
    }

    /// A key of this name that is on `server`. `None` once that is no longer a master.
    pub fn key_on(&self, server: &Arc<Server>, name: &str) -> Option<String> {
        let tag = self.layout.load().tag_on(server)?;
        Some(format!("{}:{{{tag}}}:{name}", self.settings.key_prefix))
    }

    /// A key that all gateways share. These are in one slot, so that a script can use several.
    pub fn fleet_key(&self, name: &str) -> String {
        format!("{}:{{fleet}}:{name}", self.settings.key_prefix)
    }

    /// Runs a command whose first argument is its key. `None` if it fails, or while that key's master is down.
    pub async fn command<T: FromRedisValue>(&self, command: &Cmd) -> Option<T> {
        let server = self.live_master_of(first_key(command))?;
        self.call(
            &server,
            Call::Command(command),
            self.settings.timeout,
            |_| true,
        )
        .await
        .ok()
    }

    /// For what can be done without: a refusal, such as that of a full Redis, is no outage.
    pub async fn try_command<T: FromRedisValue>(&self, command: &Cmd) -> Option<T> {
        let server = self.live_master_of(first_key(command))?;
        self.call::<Option<T>>(
            &server,
            Call::Command(command),
            self.settings.timeout,
            RedisError::is_io_error,
        )
        .await
        .ok()?
    }

    /// Runs a script on keys of one slot. `None` if it fails, or while their master is down.
    pub async fn eval<T: FromRedisValue>(
        &self,
        script: &Script,
        keys: &[String],
        arguments: impl ToRedisArgs + Sync,
    ) -> Option<T> {
        let server = self.live_master_of(keys.first()?.as_bytes())?;
        let add_arguments = |command: &mut Cmd| {
            command.arg(keys.len()).arg(keys).arg(&arguments);
        };
        self.eval_on(&server, script, &add_arguments).await.ok()
    }

    /// The same, but a master that counts as down is tried too, and given time to connect.
    pub async fn eval_even_if_slow<T: FromRedisValue>(
        &self,
        script: &Script,
        keys: &[String],
        arguments: impl ToRedisArgs + Sync,
    ) -> Option<T> {
        let key = keys.first()?;
        let server = self.master_of(|| key);
        if server.is_up() {
            return self.eval(script, keys, arguments).await;
        }
        let add_arguments = |command: &mut Cmd| {
            command.arg(keys.len()).arg(keys).arg(&arguments);
        };
        let timeout = self.settings.connect_timeout + self.settings.timeout;
        self.call(
            &server,
            Call::Script(script, &add_arguments),
            timeout,
            |_| false,
        )
        .await
        .ok()
    }

    /// Runs a script, also on a master that counts as down.
    pub async fn eval_on<T: FromRedisValue>(
        &self,
        server: &Arc<Server>,
        script: &Script,
        add_arguments: &(dyn Fn(&mut Cmd) + Sync),
    ) -> Result<T, CallError> {
        // TRYAGAIN means that the slot is half way to another master, and concerns no other key.
        let is_outage =
            |error: &RedisError| error.kind() != ErrorKind::Server(ServerErrorKind::TryAgain);
        self.call(
            server,
            Call::Script(script, add_arguments),
            self.settings.timeout,
            is_outage,
        )
        .await
    }

    fn live_master_of(&self, key: &[u8]) -> Option<Arc<Server>> {
        Some(self.master_of(|| key)).filter(|server| server.is_up())
    }

    async fn call<T: FromRedisValue>(
        &self,
        server: &Arc<Server>,
        call: Call<'_>,
        timeout: Duration,
        is_outage: fn(&RedisError) -> bool,
    ) -> Result<T, CallError> {
        REDIS_CALLS.inc();
        let generation = server.generation();
        let reply = within(timeout, self.follow_redirections(server.clone(), call)).await;
        match reply.and_then(|value| Ok(T::from_redis_value(value)?)) {
            Ok(value) => Ok(value),
            Err(error) if is_cross_slot(&error) => {
                if !self.is_sharded.swap(true, Ordering::Relaxed) {
                    log::info!(
                        "Redis at {} is sharded, so each key gets a call of its own",
                        self.settings.place()
                    );
                }
                Err(CallError::CrossSlot)
            }
            Err(error) => {
                if is_outage(&error) {
                    self.fail(server, generation, &error);
                }
                Err(CallError::Failed)
            }
        }
    }

    async fn follow_redirections(
        &self,
        mut server: Arc<Server>,
        call: Call<'_>,
    ) -> RedisResult<Value> {
        let mut is_asking = false;
        let mut script_is_missing = false;
        for _ in 0..MAX_HOPS {
            let connection = server.connection(&self.settings).await?;
            let reply = match call {
                Call::Command(command) => send(connection, command, is_asking).await,
                Call::Script(script, add_arguments) => {
                    let is_loaded = !script_is_missing && server.has_loaded(script);
                    let mut command = script.command(is_loaded);
                    add_arguments(&mut command);
                    let reply = send(connection, &command, is_asking).await;
                    if reply.is_ok() && !is_loaded {
                        server.mark_loaded(script);
                    }
                    reply
                }
            };
            let Err(error) = &reply else { return reply };
            match (error.kind(), error.redirect_node()) {
                (ErrorKind::Server(ServerErrorKind::NoScript), _) => script_is_missing = true,
                (kind, Some((address, _))) if self.settings.topology == Topology::Cluster => {
                    is_asking = kind == ErrorKind::Server(ServerErrorKind::Ask);
                    self.layout_is_stale.fetch_or(!is_asking, Ordering::Relaxed);
                    let Some(target) = self.redirect_target(&server, address) else {
                        return reply;
                    };
                    server = target;
                }
                _ => return reply,
            }
        }
        Err(std::io::Error::other("too many redirections").into())
    }

    /// An address with no host is on that of the server that named it.
    fn redirect_target(&self, from: &Server, address: &str) -> Option<Arc<Server>> {
        let (host, port) = address.rsplit_once(':')?;
        let host = if host.is_empty() {
            &from.address.as_ref()?.0
        } else {
            host.trim_matches(['[', ']'])
        };
        let node = Node(host.to_owned(), port.parse().ok()?);
        if let Some(master) = self.layout.load().master_at(&node) {
            return Some(master);
        }
        let mut targets = self.redirect_targets.lock();
        let known = targets
            .iter()
            .find(|server| server.address.as_ref() == Some(&node))
            .cloned();
        Some(known.unwrap_or_else(|| targets.push_mut(Arc::new(Server::new(Some(node)))).clone()))
    }

    /// For the heartbeat, before each of its calls. Returns the generation of the connection.
    pub async fn connect(&self, server: &Arc<Server>) -> Option<u64> {
        let generation = server.generation();
        let connected = within(
            self.settings.connect_timeout,
            server.connect_spare(&self.settings),
        )
        .await;
        connected
            .map(|()| generation)
            .map_err(|error| self.fail(server, generation, &error))
            .ok()
    }

    /// Asks a Cluster where its slots are, while a master is down or after one has redirected a call.
    pub async fn refresh_layout(&self) {
        if self.settings.topology != Topology::Cluster {
            return;
        }
        if !self.layout_is_stale.swap(false, Ordering::Relaxed) && self.is_up() {
            return;
        }
        let layout = self.layout.load_full();
        match within(self.settings.connect_timeout, self.fetch_slots(&layout)).await {
            Ok(ranges) => {
                self.layout.store(Arc::new(layout.updated(ranges)));
                self.sum_up();
            }
            Err(error) => {
                // Masters that are known report their own outages.
                if let Some(unknown) = layout
                    .masters
                    .iter()
                    .find(|server| server.address.is_none())
                {
                    self.fail(unknown, unknown.generation(), &error);
                }
            }
        }
    }

    /// After a planned failover the old master goes on answering for some seconds, while other gateways use the new one.
    /// A Sentinel that does not answer is no outage.
    pub async fn follow_sentinel(&self) {
        if !matches!(self.settings.topology, Topology::Sentinel { .. }) {
            return;
        }
        let server = self.master_of(|| "");
        let generation = server.generation();
        let Some(connected) = server.connected_to() else {
            return;
        };
        let named = within(
            self.settings.connect_timeout,
            self.settings.find_master(rand::random::<u32>().into()),
        )
        .await;
        if let Some(named) = named
            .ok()
            .filter(|named| *named.get_connection_info().addr() != connected)
        {
            let cause = format!(
                "Sentinel has moved the master to {}",
                named.get_connection_info().addr()
            );
            self.fail(&server, generation, &std::io::Error::other(cause).into());
        }
    }

    async fn fetch_slots(&self, layout: &Layout) -> RedisResult<Vec<SlotRange>> {
        let ask = async |connection: Connection, node: &Node| {
            SlotRange::parse_all(
                send(connection, redis::cmd("CLUSTER").arg("SLOTS"), false).await?,
                node,
            )
        };
        let live: Vec<_> = layout
            .masters
            .iter()
            .filter(|server| server.is_up())
            .collect();
        let chosen = live.choose(&mut rand::rng());
        if let Some(server) = chosen
            && let Some(node) = &server.address
        {
            return ask(server.connection(&self.settings).await?, node).await;
        }
        let seeds = self
            .settings
            .nodes
            .iter()
            .filter(|seed| !layout.nodes.contains(seed));
        let attempts = seeds.chain(&layout.nodes).map(|node| {
            Box::pin(async move {
                ask(
                    connection::open(&self.settings.client_of(node)?).await?,
                    node,
                )
                .await
            })
        });
        Ok(select_ok(attempts).await?.0)
    }

    fn fail(&self, server: &Server, generation: u64, error: &RedisError) {
        let kind = match error {
            _ if error.is_timeout() => "timeout",
            _ if error.is_io_error() => "connection",
            _ => "refused",
        };
        REDIS_ERRORS.with_label_values(&[kind]).inc();
        self.redirect_targets.lock().clear();
        let hint = if error.redirect_node().is_some() {
            "; it is a Cluster, so set `redis.cluster.nodes`"
        } else {
            ""
        };
        let cause = format!("{error}{hint}");
        if server.fail(generation, cause.clone()) {
            let meanwhile = match self.settings.on_failure {
                OnFailure::Local => "this node enforces its share of each limit",
                OnFailure::Allow => "limits are not enforced",
                OnFailure::Deny => "limited routes answer 503",
            };
            let scope = if server.address.is_some() {
                " for that master's keys"
            } else {
                ""
            };
            let place = self.place_of(server);
            log::warn!(
                "Redis at {place} is unavailable ({cause}); until it is back, {meanwhile}{scope}"
            );
        }
        self.sum_up();
    }

    /// For the heartbeat, when a master has answered on a connection of `generation`.
    pub fn recover(&self, server: &Server, generation: u64, health: Health) {
        let was_down = server.recover(generation, health);
        self.sum_up();
        if was_down {
            log::info!("Redis at {} is back", self.place_of(server));
        }
    }

    fn sum_up(&self) {
        let _turn = self.summing_up.lock();
        let is_steady = self
            .layout
            .load()
            .masters
            .iter()
            .all(|server| server.health() == Health::Up);
        self.is_steady.store(is_steady, Ordering::Relaxed);
        REDIS_UP.set(self.is_up().into());
    }
}

async fn within<T>(
    timeout: Duration,
    work: impl Future<Output = RedisResult<T>>,
) -> RedisResult<T> {
    match tokio::time::timeout(timeout, work).await {
        Ok(result) => result,
        Err(_) => Err(std::io::Error::new(TimedOut, format!("no answer in {timeout:?}")).into()),
    }
}

/// ASKING holds for the next command on the connection only, so the two go as one pipeline.
async fn send(mut connection: Connection, command: &Cmd, is_asking: bool) -> RedisResult<Value> {
    if !is_asking {
        return command.query_async(&mut connection).await;
    }
    let mut pipeline = redis::pipe();
    pipeline.cmd("ASKING").add_command(command.clone());
    connection
        .req_packed_commands(&pipeline, 1, 1)
        .await?
        .pop()
        .unwrap_or(Value::Nil)
        .extract_error()
}

fn first_key(command: &Cmd) -> &[u8] {
    match command.args_iter().nth(1) {
        Some(Arg::Simple(key)) => key,
        _ => b"",
    }
}

/// Proxies say it under other codes too.
fn is_cross_slot(error: &RedisError) -> bool {
    error.kind() == ErrorKind::Server(ServerErrorKind::CrossSlot)
        || error
            .detail()
            .is_some_and(|detail| detail.contains("same slot"))
}
