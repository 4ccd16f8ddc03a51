//! The functions that scripts call, a file for each library. Those that wait only prepare their call here; prelude.lua
//! then yields, and the run makes it.

mod args;
mod cache;
mod calls;
mod crypto;
mod encoding;
mod json;
mod jwt;
mod request;
mod response;
mod tables;
mod text;

use std::sync::Arc;

use ahash::AHashMap;
use bytes::Bytes;
use compact_str::CompactString;
use http::Method;
use log::Level;
use mlua::{FromLuaMulti, IntoLuaMulti, Lua, Table, Value, Variadic};
use parking_lot::Mutex;

pub use self::args::Args;
pub use self::cache::Cache;
pub use self::calls::{CallOut, HttpCall, HttpReply, redis_reply};
pub use self::response::own_answer;
use super::meter::{Limits, Meter, is_out_of_memory};
use crate::message::{Failure, Headers, PathAndQuery, Request, Response};
use crate::predicate::path::PathPattern;

/// What a run writes into heads and variables is outside Lua's heap, so it has a limit of its own.
const MAX_WRITTEN_BYTES: usize = 256 << 10;
const MAX_LOG_LINES: u32 = 100;
const MAX_MESSAGE_LENGTH: usize = 2048;

/// What the functions of one state act on.
pub struct Exchange {
    request: Request,
    run: Box<RunData>,
    limits: Limits,
    cache: Arc<Cache>,
    patterns: AHashMap<String, PathPattern>,
}

/// What belongs to one run, besides its request.
#[derive(Default)]
pub struct RunData {
    pub has_chained: bool,
    pub response: Option<Response>,
    /// The script has read or replaced it.
    pub uses_response_body: bool,
    /// Once the script has read or replaced it.
    pub request_body: Option<Bytes>,
    pub call: Option<CallOut>,
    /// The latest failure that was raised in the script, under its reason.
    pub failure: Option<Failure>,
    pub log: Vec<(Level, String)>,
    route: CompactString,
    fixed_time: Option<f64>,
    written_bytes: usize,
    log_lines: u32,
}

impl RunData {
    pub fn new(route: CompactString, fixed_time: Option<f64>) -> Self {
        Self {
            route,
            fixed_time,
            ..Self::default()
        }
    }

    /// In seconds since 1970.
    fn now(&self) -> f64 {
        self.fixed_time
            .unwrap_or_else(|| jiff::Timestamp::now().as_duration().as_secs_f64())
    }

    fn raise(&mut self, failure: Failure) -> mlua::Error {
        self.failure = Some(failure);
        error(failure.reason())
    }

    fn count_written(&mut self, bytes: usize) -> mlua::Result<()> {
        self.written_bytes += bytes;
        if self.written_bytes > MAX_WRITTEN_BYTES {
            return Err(error(
                "it has written more than 256KB of headers, paths and variables",
            ));
        }
        Ok(())
    }
}

impl Exchange {
    pub fn new(limits: Limits, cache: Arc<Cache>) -> Self {
        Self {
            request: no_request(),
            run: Box::default(),
            limits,
            cache,
            patterns: AHashMap::new(),
        }
    }

    pub fn swap(&mut self, request: &mut Request, run: &mut Box<RunData>) {
        std::mem::swap(&mut self.request, request);
        std::mem::swap(&mut self.run, run);
    }
}

pub fn no_request() -> Request {
    Request::of_our_own(Method::GET, PathAndQuery::root(), Headers::default())
}

/// A table that is being filled with functions.
struct Library<'a> {
    lua: &'a Lua,
    exchange: &'a Arc<Mutex<Exchange>>,
    table: Table,
}

impl Library<'_> {
    /// `function` must run no Lua, so it reads tables raw.
    fn add<A: FromLuaMulti, R: IntoLuaMulti>(
        &self,
        name: &str,
        function: impl Fn(&Lua, &mut Exchange, A) -> mlua::Result<R> + Send + 'static,
    ) -> mlua::Result<()> {
        let exchange = self.exchange.clone();
        let function = self.lua.create_function(move |lua, arguments| {
            let mut exchange = exchange
                .try_lock()
                .ok_or(mlua::Error::RecursiveMutCallback)?;
            function(lua, &mut exchange, arguments)
        })?;
        self.table.raw_set(name, function)
    }

    /// Makes an empty table, under `name` in `parent`.
    fn nested(&self, parent: &Table, name: &str) -> mlua::Result<Self> {
        let table = self.lua.create_table()?;
        parent.raw_set(name, &table)?;
        Ok(Self { table, ..*self })
    }

    /// Gives the table the fields that `read` works out.
    fn add_fields(
        &self,
        read: fn(&Lua, &mut Exchange, &str) -> mlua::Result<Value>,
    ) -> mlua::Result<()> {
        let metatable = Self {
            table: self.lua.create_table()?,
            ..*self
        };
        metatable.add(
            "__index",
            move |lua, exchange, (_, name): (Table, mlua::BorrowedStr)| read(lua, exchange, &name),
        )?;
        metatable.table.set_readonly(true);
        self.table.set_metatable(Some(metatable.table))
    }
}

/// Adds the libraries to the globals. Returns what is for the prelude alone.
pub fn install(
    lua: &Lua,
    exchange: &Arc<Mutex<Exchange>>,
    meter: &Arc<Meter>,
) -> mlua::Result<Table> {
    let globals = lua.globals();
    let host = Library {
        lua,
        exchange,
        table: lua.create_table()?,
    };
    let global = |name| host.nested(&globals, name);
    request::install(&host.nested(&host.table, "request")?)?;
    response::install(&host.nested(&host.table, "response")?)?;
    host.add("refuse_compressed_request", request::refuse_compressed)?;
    calls::install(&host)?;
    global("redis")?;
    global("http")?;
    cache::install(&global("cache")?)?;
    crypto::install(&global("crypto")?)?;
    json::install(&global("json")?)?;
    jwt::install(&global("jwt")?)?;
    encoding::install_base64(&global("base64")?)?;
    encoding::install_hex(&global("hex")?)?;
    encoding::install_url(&global("url")?)?;
    install_log(&global("log")?)?;
    global("time")?.add("now", |_, exchange, ()| Ok(exchange.run.now()))?;

    let meter = meter.clone();
    host.add("caught", move |lua, _, caught: Value| {
        meter.check_caught(match &caught {
            Value::Error(error) => is_out_of_memory(error),
            Value::String(text) => *text == "not enough memory",
            _ => false,
        })?;
        match caught {
            Value::Error(error) => lua.create_string(message_of(&error)).map(Value::String),
            other => Ok(other),
        }
    })?;
    Ok(host.table)
}

fn install_log(library: &Library) -> mlua::Result<()> {
    for (name, level) in [
        ("info", Level::Info),
        ("warn", Level::Warn),
        ("error", Level::Error),
    ] {
        library.add(name, move |lua, exchange, values: Variadic<Value>| {
            let run = &mut exchange.run;
            run.log_lines += 1;
            if run.log_lines > MAX_LOG_LINES {
                return Ok(());
            }
            let mut line = String::new();
            for value in values {
                line.push_str(&tables::describe(lua, value));
                line.push(' ');
                if line.len() > MAX_MESSAGE_LENGTH {
                    break;
                }
            }
            run.log.push((level, shorten(line.trim_end())));
            Ok(())
        })?;
    }
    Ok(())
}

fn error(message: impl std::fmt::Display) -> mlua::Error {
    mlua::Error::runtime(message)
}

/// An error's own words, without mlua's wrapping and the stack.
pub fn message_of(error: &mlua::Error) -> String {
    match error {
        mlua::Error::CallbackError { cause, .. } => message_of(cause),
        mlua::Error::BadArgument { cause, .. } => format!("bad argument: {}", message_of(cause)),
        mlua::Error::RuntimeError(text) => {
            shorten(text.split("\nstack traceback:").next().unwrap_or_default())
        }
        other => shorten(&other.to_string()),
    }
}

fn shorten(text: &str) -> String {
    text[..text.floor_char_boundary(MAX_MESSAGE_LENGTH)].to_owned()
}
