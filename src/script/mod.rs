//! A team's own filters, written in Lua and run by Luau.
//!
//! | File | Holds |
//! |---|---|
//! | `settings` | the `scripts` section |
//! | `program`, `mentions` | a script's compiled files, and what their text says it will use |
//! | `state`, `meter`, `prelude.lua` | a worker's sandbox for a script, and its limits |
//! | `run` | one request's way through a script |
//! | `api` | the functions that scripts call |
//! | `outside` | Redis, HTTP and the log, as a serving gateway has them |
//! | `testing` | `tidegate script test`, with stand-ins for those |

mod api;
mod mentions;
mod meter;
mod outside;
mod program;
mod run;
mod settings;
mod state;
pub mod testing;

use std::sync::Arc;
use std::time::Duration;

use compact_str::CompactString;
use log::Level;
use mlua::Table;
use thread_local::ThreadLocal;

pub use self::api::Args;
use self::api::Cache;
use self::meter::Limits;
pub use self::outside::{Network, Outside};
use self::program::Program;
pub use self::program::ScriptError;
use self::run::Run;
pub use self::settings::{Definition, ScriptStore};
use self::state::Sandbox;
use crate::message::{Around, BoxFuture, Failure, Next, Outcome, Request};

/// Type definitions of the interface, for editors.
pub const TYPE_DEFINITIONS: &str = include_str!("tidegate.d.lua");

/// A program with its cache and its states. A reload that leaves it unchanged keeps them.
pub struct Script {
    pub program: Program,
    limits: Limits,
    cache: Arc<Cache>,
    states: ThreadLocal<Sandbox>,
}

impl Script {
    fn new(program: Program, limits: Limits) -> Self {
        Self {
            program,
            limits,
            cache: Arc::new(Cache::new(limits.cache_size)),
            states: ThreadLocal::new(),
        }
    }

    /// Runs the file, though not the function that it returns, in a state that is then thrown away.
    fn check(&self) -> Result<(), ScriptError> {
        let cache = Arc::new(Cache::new(self.limits.cache_size));
        Sandbox::new(&self.program, self.limits, cache)
            .map_err(|error| self.program.error(error.to_string()))?
            .check(&self.program)
    }
}

/// A script at one place in one route.
pub struct ScriptFilter {
    name: String,
    script: Arc<Script>,
    authenticates: bool,
    route: CompactString,
    response_timeout: Option<Duration>,
    args: Args,
    /// `args` in each worker's state.
    args_tables: ThreadLocal<Table>,
    outside: Arc<dyn Outside>,
}

impl ScriptFilter {
    /// `None` if the script has a mistake.
    pub fn new(
        definition: &Definition,
        route: &str,
        response_timeout: Option<Duration>,
        args: Args,
        outside: Arc<dyn Outside>,
    ) -> Option<Self> {
        Some(Self {
            name: definition.name.clone(),
            script: definition.script.clone()?,
            authenticates: definition.authenticates,
            route: route.into(),
            response_timeout,
            args: args.over(&definition.args),
            args_tables: ThreadLocal::new(),
            outside,
        })
    }

    fn limits(&self) -> &Limits {
        &self.script.limits
    }

    fn start(&self) -> mlua::Result<(Run<'_>, &Table)> {
        let script = &self.script;
        let state = script
            .states
            .get_or_try(|| Sandbox::new(&script.program, script.limits, script.cache.clone()))?;
        let args = self
            .args_tables
            .get_or_try(|| self.args.to_table(state.unmetered()))?;
        Ok((Run::new(self, state)?, args))
    }

    fn log(&self, level: Level, text: &str) {
        self.outside.log(level, &self.describe(text));
    }

    fn describe(&self, text: &str) -> String {
        format!("script {} on route `{}`: {text}", self.name, self.route)
    }

    fn fail(&self, error: &ScriptError) -> Failure {
        self.log(Level::Error, &error.to_string());
        Failure::ScriptFailed
    }
}

impl Around for ScriptFilter {
    fn call<'a>(&'a self, request: &'a mut Request, next: Next<'a>) -> BoxFuture<'a, Outcome> {
        Box::pin(async move {
            request.ctx.is_private |= self.authenticates;
            let (run, args) = self
                .start()
                .map_err(|error| self.fail(&self.script.program.error(error.to_string())))?;
            run.run_to_end(args, request, next).await
        })
    }
}
