//! What a script reaches beyond its request: Redis, other services and the log.

use std::sync::Arc;

use log::Level;

use super::api::{HttpCall, HttpReply};
use crate::config::Redactor;
use crate::message::{BoxFuture, Failure};
use crate::redis::CommandClient;
use crate::upstream::{Outbound, UrlClient};

/// The error is the text that the script gets.
pub type Reply<'a, T> = BoxFuture<'a, Result<T, String>>;

pub trait Outside: Send + Sync {
    fn redis<'a>(&'a self, command: &'a redis::Cmd) -> Reply<'a, redis::Value>;

    fn http(&self, call: HttpCall) -> Reply<'_, HttpReply>;

    fn log(&self, level: Level, line: &str);

    /// False in a dry run, which then shows `note`.
    fn allows_calls(&self, _note: &dyn Fn() -> String) -> bool {
        true
    }

    /// The seconds since 1970 at which a test holds the clock.
    fn fixed_time(&self) -> Option<f64> {
        None
    }
}

pub struct Network {
    pub redis: Option<Arc<CommandClient>>,
    /// `None` for a script that never names `http`.
    pub http: Option<Arc<UrlClient>>,
    pub outbound: Outbound,
    pub redactor: Arc<Redactor>,
}

impl Outside for Network {
    fn redis<'a>(&'a self, command: &'a redis::Cmd) -> Reply<'a, redis::Value> {
        Box::pin(async move {
            let client = self
                .redis
                .as_ref()
                .ok_or("there is no Redis: add a `redis` section, to the file or to the script")?;
            let reply = client.call(command).await;
            reply.map_err(|error| format!("Redis: {error}"))
        })
    }

    fn http(&self, call: HttpCall) -> Reply<'_, HttpReply> {
        Box::pin(async move {
            let client = self
                .http
                .as_ref()
                .ok_or("`http` must be used by that name")?;
            let target = call.to_string();
            let exchange = async {
                let mut response = client
                    .call(call.method, &call.url, call.headers, call.body.into())
                    .await
                    .map_err(|error| error.to_string())?;
                let body = response.body.collect(call.max_reply_size).await;
                let body = body.map_err(|failure| match failure {
                    Failure::BodyTooLarge => "the reply is larger than `max-body-size`",
                    other => other.reason(),
                })?;
                Ok(HttpReply {
                    status: response.status,
                    headers: response.headers,
                    body,
                })
            };
            tokio::time::timeout(call.timeout, exchange)
                .await
                .unwrap_or_else(|_| Err(format!("no reply in {:?}", call.timeout)))
                .map_err(|cause: String| format!("{target}: {cause}"))
        })
    }

    fn log(&self, level: Level, line: &str) {
        // The text may be a client's, and must not start a line of its own.
        let line = self.redactor.redact(line).replace(char::is_control, " ");
        if self.outbound.allows(|| line.clone()) {
            log::log!(level, "{line}");
        }
    }

    fn allows_calls(&self, note: &dyn Fn() -> String) -> bool {
        self.outbound.allows(note)
    }
}
