//! One worker's Lua state for one script: the sandbox, and the coroutines that are reused.
//!
//! Nothing can pass from one run to another. Every table that outlives a run is frozen, and the script's files are run
//! anew each time. So `request` and `response` can be the same two tables for all runs: their functions act on the
//! [`Exchange`], into which a run's request is swapped for the length of each slice.

use std::sync::{Arc, LazyLock, OnceLock};

use mlua::chunk::{ChunkMode, Compiler};
use mlua::{Function, Lua, LuaOptions, StdLib, Table, Thread, Value};
use parking_lot::Mutex;

use super::api::{self, Cache, Exchange, RunData};
use super::meter::{Exceeded, Limits, Meter, Usage};
use super::program::{Chunk, Program, ScriptError};
use crate::message::Request;

const PRELUDE_NAME: &str = "[gateway]";
const MAX_IDLE_COROUTINES: usize = 1024;

/// They load code, reach other functions' variables, catch errors unseen, or tell of other runs.
const REMOVED_GLOBALS: [&str; 8] = [
    "collectgarbage",
    "coroutine",
    "debug",
    "gcinfo",
    "getfenv",
    "loadstring",
    "newproxy",
    "setfenv",
];

static PRELUDE: LazyLock<mlua::Result<Vec<u8>>> =
    LazyLock::new(|| Compiler::new().compile(include_str!("prelude.lua")));

/// The number of a step, with the script's result if that is the last. There is none after an interrupt.
pub type Yielded = (Option<u8>, Value);

pub struct Sandbox {
    idle: Mutex<Vec<Thread>>,
    serve: Function,
    probe: Function,
    locate: Function,
    limits: Limits,
    meter: Arc<Meter>,
    exchange: Arc<Mutex<Exchange>>,
    /// The first global that the script names and that does not exist, with its file.
    unknown_global: Option<(String, String)>,
    lua: Lua,
}

impl Sandbox {
    pub fn new(program: &Program, limits: Limits, cache: Arc<Cache>) -> mlua::Result<Self> {
        let libraries = StdLib::BIT
            | StdLib::COROUTINE
            | StdLib::DEBUG
            | StdLib::MATH
            | StdLib::OS
            | StdLib::STRING
            | StdLib::TABLE
            | StdLib::UTF8;
        let lua = Lua::new_with(libraries, LuaOptions::new())?;
        let meter = Meter::attach(&lua, limits)?;
        let exchange = Arc::new(Mutex::new(Exchange::new(limits, cache)));
        let host = api::install(&lua, &exchange, &meter)?;
        let entries: Table = load(&lua, PRELUDE_NAME, &PRELUDE.clone()?)?.call(&host)?;
        freeze(&lua, &host)?;

        let mut unknown_global = None;
        let mut load_chunk = |chunk: &Chunk| {
            let (code, unknown) = load_and_check(&lua, chunk)?;
            if unknown_global.is_none() {
                unknown_global = unknown.map(|name| (name, chunk.file.clone()));
            }
            mlua::Result::Ok(code)
        };
        let main = load_chunk(&program.main)?;
        let modules = lua.create_table()?;
        for module in &program.modules {
            let code = load_chunk(module)?;
            for name in &module.names {
                modules.raw_set(name.as_str(), &code)?;
            }
        }
        lua.globals().set_readonly(true);
        entries
            .get::<Function>("install")?
            .call::<()>((main, modules))?;
        Ok(Self {
            idle: Mutex::default(),
            serve: entries.get("serve")?,
            probe: entries.get("probe")?,
            locate: entries.get("locate")?,
            limits,
            meter,
            exchange,
            unknown_global,
            lua,
        })
    }

    /// For whatever may allocate outside a slice.
    pub fn unmetered(&self) -> &Lua {
        self.meter.pause(&self.lua);
        &self.lua
    }

    pub fn take_coroutine(&self) -> mlua::Result<Thread> {
        match self.idle.lock().pop() {
            Some(thread) => Ok(thread),
            None => self.unmetered().create_thread(self.serve.clone()),
        }
    }

    /// Only for one whose run has come to its end.
    pub fn give_back(&self, thread: Thread) {
        let mut idle = self.idle.lock();
        if idle.len() < MAX_IDLE_COROUTINES {
            idle.push(thread);
        }
    }

    pub fn run_slice(
        &self,
        request: &mut Request,
        data: &mut Box<RunData>,
        usage: &mut Usage,
        resume: impl FnOnce(&Lua) -> mlua::Result<Yielded>,
    ) -> mlua::Result<Yielded> {
        self.exchange.lock().swap(request, data);
        let yielded = self.meter.measure(&self.lua, usage, || resume(&self.lua));
        self.exchange.lock().swap(request, data);
        match usage.exceeded {
            None => yielded,
            Some(Exceeded::CpuTime) => Err(mlua::Error::runtime(format!(
                "it has used more than its {:?} of CPU time (`timeout`)",
                self.limits.cpu_time
            ))),
            Some(Exceeded::Memory) => Err(mlua::Error::runtime(format!(
                "it has used more than its {} bytes (`memory`)",
                self.limits.memory
            ))),
        }
    }

    /// Runs the file with no request, to see that it returns a function.
    pub fn check(&self, program: &Program) -> Result<(), ScriptError> {
        if let Some((name, file)) = &self.unknown_global {
            return Err(ScriptError {
                file: file.clone(),
                line: program.first_line_with(file, name),
                message: format!("`{name}` is not defined"),
            });
        }
        let thread = self
            .lua
            .create_thread(self.probe.clone())
            .map_err(|error| program.error(error.to_string()))?;
        let mut request = api::no_request();
        let mut data = Box::default();
        let mut usage = Usage::default();
        let message = loop {
            match self.run_slice(&mut request, &mut data, &mut usage, |_| thread.resume(())) {
                Ok((None, _)) => {}
                Ok((Some(_), Value::Function(_))) => return Ok(()),
                Ok(_) if data.call.is_some() => {
                    break "Redis and HTTP can be called only inside the function".to_owned();
                }
                Ok(_) => {
                    break "it must end with `return function(request, chain, args)`".to_owned();
                }
                Err(error) => break api::message_of(&error),
            }
        };
        Err(self.error_at(&thread, program, &message))
    }

    /// Adds the line at which `thread` has stopped.
    pub fn error_at(&self, thread: &Thread, program: &Program, message: &str) -> ScriptError {
        self.meter.pause(&self.lua);
        let (file, line) = self
            .locate
            .call(thread)
            .unwrap_or_else(|_| (program.main.file.clone(), 0));
        // Lua's own prefix either says the same, or names a line of the prelude.
        let message = match message.strip_prefix(PRELUDE_NAME) {
            Some(rest) => rest.split_once(": ").map(|(_, rest)| rest),
            None => message.strip_prefix(&format!("{file}:{line}: ")),
        }
        .unwrap_or(message);
        let hint = match message {
            "attempt to modify a readonly table" => {
                "; globals, `args` and the fields of a message cannot be set: use `local`, or a `set_` method"
            }
            _ => "",
        };
        ScriptError {
            file,
            line,
            message: format!("{message}{hint}"),
        }
    }
}

fn load(lua: &Lua, file: &str, bytecode: &[u8]) -> mlua::Result<Function> {
    lua.load(bytecode)
        .set_name(format!("={file}"))
        .set_mode(ChunkMode::Binary)
        .into_function()
}

/// Luau looks a chunk's globals up as it loads it, since they are declared fixed. Also returns one that it did not find.
fn load_and_check(lua: &Lua, chunk: &Chunk) -> mlua::Result<(Function, Option<String>)> {
    let unknown = Arc::new(OnceLock::new());
    let first = unknown.clone();
    let on_unknown = lua.create_function(move |_, (_, name): (Table, String)| {
        first.get_or_init(|| name);
        Ok(())
    })?;
    let globals = lua.globals();
    globals.set_metatable(Some(lua.create_table_from([("__index", on_unknown)])?))?;
    let code = load(lua, &chunk.file, &chunk.bytecode)?;
    globals.set_metatable(None)?;
    Ok((code, unknown.get().cloned()))
}

/// All but the table of globals itself, which is frozen once the script is loaded.
fn freeze(lua: &Lua, host: &Table) -> mlua::Result<()> {
    let globals = lua.globals();
    for name in REMOVED_GLOBALS {
        globals.raw_remove(name)?;
    }
    for table in [&globals, host] {
        table.for_each(|_: Value, value: Value| {
            if let Value::Table(library) = value
                && library != globals
            {
                library.set_readonly(true);
            }
            Ok(())
        })?;
    }
    if let Some(metatable) = lua.type_metatable::<mlua::LuaString>() {
        metatable.set_readonly(true);
    }
    globals.set_safeenv(true);
    Ok(())
}
