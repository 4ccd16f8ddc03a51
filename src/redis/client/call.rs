//! Sends each call to the master of its key, within the timeout. A call that may have been applied is never repeated.

use std::io::ErrorKind::TimedOut;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use redis::aio::ConnectionLike;
use redis::{
    Cmd, ErrorKind, FromRedisValue, RedisError, RedisResult, ServerErrorKind, ToRedisArgs, Value,
};

use super::Redis;
use crate::redis::argument;
use crate::redis::connection::Connection;
use crate::redis::settings::{Node, Topology};
use crate::redis::{Script, Server};
use crate::telemetry::metrics::REDIS_CALLS;

/// Redirections, and a script that must be loaded again.
const MAX_HOPS: usize = 5;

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

/// Which errors open the master's breaker.
#[derive(Clone, Copy)]
enum OutageOn {
    AnyError,
    /// TRYAGAIN means that a slot is half way to another master, and concerns no other key.
    AnyButTryAgain,
    IoError,
    Nothing,
}

impl OutageOn {
    fn includes(self, error: &RedisError) -> bool {
        match self {
            Self::AnyError => true,
            Self::AnyButTryAgain => error.kind() != ErrorKind::Server(ServerErrorKind::TryAgain),
            Self::IoError => error.is_io_error(),
            Self::Nothing => false,
        }
    }
}

impl Redis {
    /// Runs a command whose first argument is its key. `None` if it fails, or while that key's master is down.
    pub async fn command<T: FromRedisValue>(&self, command: &Cmd) -> Option<T> {
        let server = self.live_master_of(argument(command, 1))?;
        let call = Call::Command(command);
        let timeout = self.settings.timeout;
        let reply = self.call(&server, call, timeout, OutageOn::AnyError).await;
        reply.ok()
    }

    /// For what can be done without: a refusal, such as that of a full Redis, is no outage.
    pub async fn try_command<T: FromRedisValue>(&self, command: &Cmd) -> Option<T> {
        let server = self.live_master_of(argument(command, 1))?;
        let call = Call::Command(command);
        let timeout = self.settings.timeout;
        let reply = self.call::<Option<T>>(&server, call, timeout, OutageOn::IoError);
        reply.await.ok().flatten()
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
        let call = Call::Script(script, &add_arguments);
        let reply = self.call(&server, call, timeout, OutageOn::Nothing).await;
        reply.ok()
    }

    /// Runs a script, also on a master that counts as down.
    pub async fn eval_on<T: FromRedisValue>(
        &self,
        server: &Arc<Server>,
        script: &Script,
        add_arguments: &(dyn Fn(&mut Cmd) + Sync),
    ) -> Result<T, CallError> {
        let call = Call::Script(script, add_arguments);
        let timeout = self.settings.timeout;
        self.call(server, call, timeout, OutageOn::AnyButTryAgain)
            .await
    }

    fn live_master_of(&self, key: &[u8]) -> Option<Arc<Server>> {
        let server = self.master_of(|| key);
        server.is_up().then_some(server)
    }

    async fn call<T: FromRedisValue>(
        &self,
        server: &Arc<Server>,
        call: Call<'_>,
        timeout: Duration,
        outage_on: OutageOn,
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
                if outage_on.includes(&error) {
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
                    // ASK holds for this call only, and MOVED for good.
                    if !is_asking {
                        self.layout_is_stale.store(true, Ordering::Relaxed);
                    }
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

    fn redirect_target(&self, from: &Server, address: &str) -> Option<Arc<Server>> {
        let node = Node::redirected(from.address.as_ref()?, address)?;
        if let Some(master) = self.layout.load().master_at(&node) {
            return Some(master);
        }
        let mut targets = self.redirect_targets.lock();
        let is_at_node = |server: &&Arc<Server>| server.address.as_ref() == Some(&node);
        if let Some(known) = targets.iter().find(is_at_node) {
            return Some(known.clone());
        }
        let target = Arc::new(Server::new(Some(node)));
        targets.push(target.clone());
        Some(target)
    }
}

pub async fn within<T>(
    timeout: Duration,
    work: impl Future<Output = RedisResult<T>>,
) -> RedisResult<T> {
    match tokio::time::timeout(timeout, work).await {
        Ok(result) => result,
        Err(_) => Err(std::io::Error::new(TimedOut, format!("no answer in {timeout:?}")).into()),
    }
}

/// ASKING holds for the next command on the connection only, so the two go as one pipeline.
pub async fn send(
    mut connection: Connection,
    command: &Cmd,
    is_asking: bool,
) -> RedisResult<Value> {
    if !is_asking {
        return command.query_async(&mut connection).await;
    }
    let mut pipeline = redis::pipe();
    pipeline.cmd("ASKING").add_command(command.clone());
    // The reply to ASKING is skipped.
    let mut replies = connection.req_packed_commands(&pipeline, 1, 1).await?;
    replies.pop().unwrap_or(Value::Nil).extract_error()
}

/// Proxies say it under other codes too.
fn is_cross_slot(error: &RedisError) -> bool {
    error.kind() == ErrorKind::Server(ServerErrorKind::CrossSlot)
        || error
            .detail()
            .is_some_and(|detail| detail.contains("same slot"))
}
