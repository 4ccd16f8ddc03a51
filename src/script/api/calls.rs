//! `redis` and `http`: from a script's arguments to a call, and from its reply back to Lua.

use std::fmt;
use std::time::Duration;

use bytes::Bytes;
use http::{Method, StatusCode};
use mlua::{IntoLua, Lua, Table, Value, Variadic};

use super::response::header_table;
use super::tables::{self, Options};
use super::text::Text;
use super::{Exchange, Library, error, json};
use crate::message::Headers;

const DEFAULT_HTTP_TIMEOUT: Duration = Duration::from_secs(2);
const MAX_HTTP_TIMEOUT: Duration = Duration::from_mins(1);
const MAX_URL_LENGTH: usize = 32 << 10;

pub enum CallOut {
    Redis(redis::Cmd),
    Http(Box<HttpCall>),
}

pub struct HttpCall {
    pub method: Method,
    pub url: String,
    pub headers: Headers,
    pub body: Bytes,
    pub timeout: Duration,
    pub max_reply_size: usize,
}

pub struct HttpReply {
    pub status: StatusCode,
    pub headers: Headers,
    pub body: Bytes,
}

/// Without its keys or values, which may be secret.
impl fmt::Display for CallOut {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Redis(command) => {
                let name = crate::redis::argument(command, 0);
                write!(out, "Redis {}", String::from_utf8_lossy(name))
            }
            Self::Http(call) => call.fmt(out),
        }
    }
}

/// Only the method and the host, since the rest of a URL may hold a token.
impl fmt::Display for HttpCall {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let (scheme, rest) = self.url.split_once("://").unwrap_or_default();
        let authority = rest.split(['/', '?', '#']).next().unwrap_or_default();
        let host = authority.rsplit('@').next().unwrap_or_default();
        write!(out, "{} {scheme}://{host}", self.method)
    }
}

pub(super) fn install(host: &Library) -> mlua::Result<()> {
    host.add("prepare_redis", prepare_redis)?;
    host.add("prepare_http", prepare_http)
}

fn prepare_redis(_: &Lua, exchange: &mut Exchange, words: Variadic<Text>) -> mlua::Result<()> {
    let name = words
        .first()
        .ok_or_else(|| error("name a command"))?
        .to_str()?;
    if !crate::redis::can_share_connection(name) {
        return Err(error(format!(
            "`{name}` would block or change a connection that other requests share; for a transaction, use EVAL"
        )));
    }
    let size: usize = words.iter().map(|word| word.bytes().len()).sum();
    if size > exchange.limits.max_text_size() {
        return Err(error("the command is too large"));
    }
    let mut command = redis::Cmd::with_capacity(words.len(), size);
    for word in words {
        command.arg(word.bytes());
    }
    exchange.run.call = Some(CallOut::Redis(command));
    Ok(())
}

fn prepare_http(
    lua: &Lua,
    exchange: &mut Exchange,
    (method, url, options): (Text, Text, Option<Table>),
) -> mlua::Result<()> {
    let method = Method::from_bytes(&method.bytes().to_ascii_uppercase()).ok();
    let method = method.filter(|method| method != Method::CONNECT);
    let table = options.map_or_else(|| lua.create_table(), Ok)?;
    let options = Options::read(
        &table,
        &["headers", "query", "body", "json", "form", "timeout"],
    )?;
    let mut url = url.to_str()?.to_owned();
    if let Some(query) = options.get::<Table>("query")? {
        url.push(if url.contains('?') { '&' } else { '?' });
        url.push_str(&tables::form(lua, &query, MAX_URL_LENGTH)?);
    }
    if url.len() > MAX_URL_LENGTH {
        return Err(error("the URL is too long"));
    }
    let timeout = options
        .get("timeout")?
        .map_or(Ok(DEFAULT_HTTP_TIMEOUT), tables::seconds)?;
    if timeout > MAX_HTTP_TIMEOUT {
        return Err(error("`timeout` is in seconds, and at most 60"));
    }
    let (headers, body) = options.message(lua, &exchange.limits)?;
    exchange.run.call = Some(CallOut::Http(Box::new(HttpCall {
        method: method.ok_or_else(|| error("that is not a method"))?,
        url,
        headers,
        body: tables::within_budget(body).map_err(|failure| exchange.run.raise(failure))?,
        timeout,
        max_reply_size: exchange.limits.max_body_size,
    })));
    Ok(())
}

impl IntoLua for HttpReply {
    fn into_lua(self, lua: &Lua) -> mlua::Result<Value> {
        let table = lua.create_table()?;
        table.raw_set("status", self.status.as_u16())?;
        table.raw_set("headers", header_table(lua, &self.headers)?)?;
        table.raw_set("body", lua.create_string(self.body)?)?;
        Ok(Value::Table(table))
    }
}

/// The connection speaks RESP2, which has only these kinds.
pub fn redis_reply(lua: &Lua, reply: redis::Value) -> mlua::Result<Value> {
    match reply {
        redis::Value::Nil => Ok(Value::Nil),
        redis::Value::Int(number) => json::integer(lua, number.into()),
        redis::Value::BulkString(bytes) => lua.create_string(bytes).map(Value::String),
        redis::Value::SimpleString(text) => text.into_lua(lua),
        redis::Value::Okay => "OK".into_lua(lua),
        redis::Value::Array(items) => {
            let list = json::new_array(lua)?;
            for item in items {
                // A nil would end the list.
                match redis_reply(lua, item)? {
                    Value::Nil => list.raw_push(false)?,
                    item => list.raw_push(item)?,
                }
            }
            Ok(Value::Table(list))
        }
        _ => Err(error("Redis gave a reply of an unknown kind")),
    }
}
