//! What a reload does not change: the settings that take a restart, and the state that outlives each table.

use std::path::PathBuf;
use std::sync::Arc;

use crate::acme::Certificates;
use crate::config::{AdminSettings, ListenSettings, Report, Section};
use crate::consumers::Consumers;
use crate::filter::Verifiers;
use crate::ids::{IdSettings, Ids};
use crate::limit::LimitSettings;
use crate::links::{CacheSize, LinkService};
use crate::login::Sessions;
use crate::protection::{LiveState, Protection};
use crate::redis::RedisSettings;
use crate::retained::{Retained, RetainedByType};
use crate::script::ScriptStore;
use crate::store::{Database, DatabaseSettings};
use crate::telemetry::{RouteMeter, TraceSettings};
use crate::upstream::{DryRun, Outbound, UpstreamState};
use crate::usage::{Usage, UsageSettings};

#[derive(Clone, PartialEq)]
pub struct Startup {
    pub listen: ListenSettings,
    pub admin: AdminSettings,
    pub access_log_file: Option<PathBuf>,
    pub tracing: Option<TraceSettings>,
    pub takes_shared_routes: bool,
    pub(super) state: StateSettings,
}

#[derive(Clone, PartialEq)]
pub(super) struct StateSettings {
    redis: Option<RedisSettings>,
    limits: LimitSettings,
    database: DatabaseSettings,
    ids: IdSettings,
    usage: UsageSettings,
    link_cache: CacheSize,
}

impl StateSettings {
    pub fn read(root: &Section, shortlinks: &Section) -> Self {
        Self {
            redis: RedisSettings::read(root),
            limits: LimitSettings::read(root),
            database: DatabaseSettings::read(root),
            ids: IdSettings::read(&root.section("ids")),
            usage: UsageSettings::read(&root.section("usage")),
            link_cache: CacheSize::read(shortlinks),
        }
    }
}

impl Startup {
    /// The sections in which `other` differs.
    pub fn changes(&self, other: &Self) -> Vec<&'static str> {
        let sections = [
            ("server", self.listen != other.listen),
            ("admin", self.admin != other.admin),
            ("access-log", self.access_log_file != other.access_log_file),
            ("tracing", self.tracing != other.tracing),
            ("redis", self.state.redis != other.state.redis),
            ("limits", self.state.limits != other.state.limits),
            ("database", self.state.database != other.state.database),
            (
                "shared-routes",
                self.takes_shared_routes != other.takes_shared_routes,
            ),
            ("ids", self.state.ids != other.state.ids),
            ("usage", self.state.usage != other.state.usage),
            (
                "shortlinks",
                self.state.link_cache != other.state.link_cache,
            ),
        ];
        sections
            .into_iter()
            .filter_map(|(name, changed)| changed.then_some(name))
            .collect()
    }
}

pub struct Runtime {
    pub protection: Arc<Protection>,
    pub instances: Arc<UpstreamState>,
    pub database: Arc<Database>,
    pub certificates: Arc<Certificates>,
    pub ids: Arc<Ids>,
    pub links: Arc<LinkService>,
    pub sessions: Arc<Sessions>,
    /// In a dry run of a running gateway, that one's. It is only read.
    pub(super) live: Option<Arc<Runtime>>,
    pub consumers: Arc<Consumers>,
    pub usage: Arc<Usage>,
    pub(super) outbound: Outbound,

    pub(super) verifiers: Verifiers,
    pub(super) filter_state: RetainedByType,
    pub(super) scripts: ScriptStore,
    meters: Retained<String, RouteMeter>,
}

impl Runtime {
    /// Opens no file and no socket.
    pub(super) fn new(settings: StateSettings) -> Self {
        let protection = Protection::new(settings.limits, settings.redis.clone());
        Self::with_protection(settings, protection)
    }

    fn with_protection(settings: StateSettings, protection: Protection) -> Self {
        let scripts = ScriptStore::new(settings.redis);
        let protection = Arc::new(protection);
        let database = Arc::new(Database::new(
            settings.database,
            protection.limits.redis.clone(),
        ));
        let ids = Arc::new(Ids::new(settings.ids, database.clone()));
        let links = Arc::new(LinkService::new(
            settings.link_cache,
            database.clone(),
            ids.clone(),
        ));
        let timezone = settings.usage.timezone.clone();
        let consumers = Arc::new(Consumers::new(database.clone(), timezone));
        let usage = Arc::new(Usage::new(settings.usage, database.clone()));

        Self {
            protection,
            instances: Arc::default(),
            sessions: Arc::new(Sessions::new(database.clone())),
            certificates: Arc::new(Certificates::new(database.clone())),
            database,
            ids,
            links,
            live: None,
            consumers,
            usage,
            outbound: Outbound::default(),

            verifiers: Verifiers::default(),
            filter_state: RetainedByType::default(),
            scripts,
            meters: Retained::default(),
        }
    }

    /// One that reaches nothing outside the process, and writes down the calls that it would make.
    pub fn for_dry_run(dry_run: Arc<DryRun>) -> Self {
        let report = Report::new("");
        let nothing = Section::empty("", 0, &report);
        Self {
            outbound: Outbound::recording(dry_run),

            ..Self::new(StateSettings::read(&nothing, &nothing))
        }
    }

    /// The same, but it reads the limits, bans, breakers, consumers and links of this one. Call it on the runtime that may ask Redis.
    pub fn lend_for_dry_run(self: &Arc<Self>) -> impl FnOnce(Arc<DryRun>) -> Self + Send + use<> {
        let live = LiveState::new(self.protection.clone());
        let running = self.clone();
        move |dry_run| {
            let report = Report::new("");
            let nothing = Section::empty("", 0, &report);
            let settings = StateSettings::read(&nothing, &nothing);
            let protection = Protection::new(settings.limits, None).reading(live);
            Self {
                outbound: Outbound::recording(dry_run),
                live: Some(running),
                ..Self::with_protection(settings, protection)
            }
        }
    }

    /// Those of the routes in use, and of any that a request still holds.
    pub fn meters(&self) -> Vec<Arc<RouteMeter>> {
        self.meters.all()
    }

    pub(super) fn meter(&self, route: &str) -> Arc<RouteMeter> {
        self.meters
            .get_or_insert_with(route.to_owned(), || RouteMeter::new(route))
    }
}
