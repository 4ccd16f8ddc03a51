//! The `scripts` section.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Weak};
use std::time::Duration;

use http::HeaderName;
use parking_lot::Mutex;

use super::meter::Limits;
use super::program::{Program, ScriptError};
use super::{Args, Script};
use crate::config::{Node, Report, Section, Size};
use crate::message::Name;
use crate::redis::{CommandClient, RedisSettings};
use crate::retained::Retained;

/// CPU time is sampled, so a run may be charged up to 10 ms of other work.
const MIN_CPU_TIME: Duration = Duration::from_millis(25);
const MAX_CPU_TIME: Duration = Duration::from_secs(10);
const MIN_MEMORY: usize = 1 << 20;

/// Headers that a script may write for other reasons than to name the caller, and that clients must be able to send.
#[rustfmt::skip]
const STANDARD_HEADER_PREFIXES: &[&str] = &[
    "accept", "access-control-", "authorization", "cache-control", "content-", "cookie", "forwarded", "grpc-", "host", "idempotency-key",
    "if-", "origin", "pragma", "range", "referer", "sec-", "trace", "user-agent", "x-b3-", "x-forwarded-", "x-real-ip", "x-request-id",
];

/// What outlives a reload: unchanged scripts with their caches, and connections to Redis.
pub struct ScriptStore {
    gateway_redis: Option<RedisSettings>,
    scripts: Retained<u64, Script>,
    redis_clients: Mutex<Vec<Weak<CommandClient>>>,
}

impl ScriptStore {
    pub fn new(gateway_redis: Option<RedisSettings>) -> Self {
        Self {
            gateway_redis,
            scripts: Retained::default(),
            redis_clients: Mutex::default(),
        }
    }

    fn redis_client(&self, own: Option<RedisSettings>) -> Option<Arc<CommandClient>> {
        let settings = own.or_else(|| self.gateway_redis.clone())?;
        let mut clients = self.redis_clients.lock();
        clients.retain(|client| client.strong_count() > 0);
        let mut in_use = clients.iter().filter_map(Weak::upgrade);
        if let Some(client) = in_use.find(|client| *client.settings() == settings) {
            return Some(client);
        }
        let client = Arc::new(CommandClient::new(settings));
        clients.push(Arc::downgrade(&client));
        Some(client)
    }
}

/// One entry of `scripts`.
pub struct Definition {
    pub name: String,
    pub authenticates: bool,
    /// No client may send these.
    pub identity_headers: Vec<HeaderName>,
    /// A route's own arguments are laid over them.
    pub args: Args,
    pub redis: Option<Arc<CommandClient>>,
    /// `None` if it has a mistake, which has been reported.
    pub script: Option<Arc<Script>>,
}

impl Definition {
    pub fn read(name: &str, node: &Node, report: &Report, store: &ScriptStore) -> Self {
        let title = format!("scripts.{name}");
        let mut section;
        if node.entries().is_some() {
            section = Section::of(title, node, report);
        } else {
            section = Section::empty(title, node.line, report);
            section.set("file", node);
        }
        let authenticates = section.or("authenticates", false);
        let listed_headers = section.optional("identity-headers");
        let args = Args::read(&section.section("args"));
        let redis = store.redis_client(RedisSettings::read(&section));
        let limits = read_limits(&section);

        let script = read_program(&section).and_then(|program| {
            // What a script has cached may depend on any of these.
            let mut hasher = DefaultHasher::new();
            let redis_identity = redis.as_ref().map(|client| client.settings().identity());
            (name, &program, limits, &args.named, redis_identity).hash(&mut hasher);
            let make = || Script::new(program, limits);
            let script = store.scripts.get_or_insert_with(hasher.finish(), make);
            let checked = script.check().map_err(|error| report_error(report, error));
            checked.ok().map(|()| script)
        });
        let mut identity_headers = listed_headers;
        if let Some(script) = &script
            && authenticates
            && !section.has("identity-headers")
        {
            match written_identity_headers(script) {
                Ok(found) => identity_headers = Some(found),
                Err(doubt) => section.error("identity-headers", doubt).hint(
                    "list the headers that name the caller, as in `identity-headers: [X-User-Id]`, or write `[]`",
                ),
            }
        }
        Self {
            name: name.to_owned(),
            authenticates,
            identity_headers: identity_headers.unwrap_or_default(),
            args,
            redis,
            script,
        }
    }
}

pub(super) fn read_limits(section: &Section) -> Limits {
    let defaults = Limits::default();
    let size = |key, default| section.or(key, Size(default)).0;
    let limits = Limits {
        cpu_time: section.or("timeout", defaults.cpu_time),
        memory: size("memory", defaults.memory),
        max_body_size: size("max-body-size", defaults.max_body_size),
        cache_size: size("cache-size", defaults.cache_size),
    };
    if !(MIN_CPU_TIME..=MAX_CPU_TIME).contains(&limits.cpu_time) {
        section.error("timeout", "`timeout` is CPU time, from 25ms to 10s");
        return defaults;
    }
    if limits.memory < MIN_MEMORY {
        section.error("memory", "`memory` must be at least 1MB");
        return defaults;
    }
    if section.has("max-body-size") && limits.max_body_size > limits.max_text_size() {
        section
            .error(
                "max-body-size",
                "`max-body-size` can be at most a quarter of `memory`",
            )
            .hint("raise `memory`: a body takes several times its size once it is decoded");
    }
    limits
}

fn read_program(section: &Section) -> Option<Program> {
    let location: String = section.required("file")?;
    if location.contains(['\n', '(']) && !location.ends_with(".lua") {
        section
            .error("file", "this must be the name of a file, not code")
            .hint("put the code in a .lua file");
        return None;
    }
    let report = section.report();
    let path = locate(&location, section.line_of("file"), report);
    let source = match report.files.read(&path) {
        Ok(source) => source,
        Err(error) => {
            section.error("file", format!("cannot read {}: {error}", path.display()));
            return None;
        }
    };
    Program::compile(&path, &source, &report.files)
        .map_err(|error| report_error(report, error))
        .ok()
}

/// From the folder of the file that names it, so that a team's scripts can lie beside its included routes.
fn locate(location: &str, line: u32, report: &Report) -> PathBuf {
    if location.starts_with("classpath:") || location.starts_with("file:") {
        return report.locate(location);
    }
    let naming_file = report.file_name(line);
    let is_local = report.files.read(Path::new(&naming_file)).is_ok();
    let beside = if is_local {
        Path::new(&naming_file)
    } else {
        report.path()
    };
    beside.with_file_name(location)
}

fn report_error(report: &Report, error: ScriptError) {
    let mut problem = report.error(0, error.message);
    problem.file = error.file;
    problem.line = error.line;
}

/// A backend believes the headers that a guard writes, also on a path where the guard writes none.
/// Fails where the script's text does not tell which those are.
pub(super) fn written_identity_headers(script: &Script) -> Result<Vec<HeaderName>, String> {
    let mentions = &script.program.mentions;
    if mentions.writes_any_header {
        return Err(
            "it computes the name of a header that it sets, which a client could then forge"
                .to_owned(),
        );
    }
    let mut found = Vec::new();
    for written in &mentions.written_headers {
        let Ok(header) = written.parse::<HeaderName>() else {
            continue;
        };
        let name = Name::from(&header);
        if STANDARD_HEADER_PREFIXES
            .iter()
            .any(|prefix| name.starts_with(prefix))
        {
            continue;
        }
        if mentions.read_headers.iter().any(|read| name.is_like(read)) {
            return Err(format!(
                "it both reads and sets `{written}`, so it is not clear whether clients may send that"
            ));
        }
        found.push(header);
    }
    Ok(found)
}
