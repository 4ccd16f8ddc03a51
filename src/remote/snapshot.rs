//! What one load takes from the sources. Compiled again, it gives the same documents, whatever the servers hold by then.

use std::collections::BTreeMap;
use std::sync::Arc;

use futures_util::future::join_all;
use indexmap::IndexMap;
use parking_lot::Mutex;

use super::source::{ConfigSource, Need, SourceGroup, SourceKey};
use super::watch::{Documents, SourceHealth, Watch};
use super::{RemoteSources, config_server, consul, nacos};
use crate::config::{Files, Import, RemoteConfig, RemoteDocument, Report, Section};

const MAX_SOURCES: usize = 200;
/// One source's document can name another source, such as that of Sentinel's rules.
const MAX_ROUNDS: usize = 4;
const HELD_BACK: &str = "the latest documents have an error, here or in another source";
const MISSING: &str = "it does not exist, or is empty";

/// Which documents a load takes.
#[derive(Clone, Copy, PartialEq)]
pub enum Preference {
    /// None. Each import gets a warning.
    Offline,
    /// What each source offers. A required one that is unread is an error.
    Latest,
    /// The copy where there is one. It is for a start at which the latest documents do not load.
    CopyFirst,
    /// Only copies. Where one is lacking, the gateway waits.
    CopyOnly,
}

pub struct Snapshot {
    sources: Arc<RemoteSources>,
    preference: Preference,
    readings: Mutex<IndexMap<SourceKey, Reading>>,
    /// The names of the sources without which the gateway must not serve.
    awaited: Mutex<Vec<String>>,
    /// They keep their sources, and so the answers, until this load is done.
    earlier_rounds: Mutex<Vec<Arc<Self>>>,
}

#[derive(Clone)]
struct Reading {
    watch: Arc<Watch>,
    /// `None` if the source is unread.
    documents: Option<Documents>,
    /// Why the server's own are not used.
    problem: Option<String>,
    was_fetched: bool,
    /// There is a copy, and the documents are others.
    replaces_copy: bool,
    /// The server has documents, and they are left out.
    is_withheld: bool,
}

impl Reading {
    fn new(watch: Arc<Watch>, preference: Preference) -> Self {
        let state = watch.state();
        let offer = state.offer();
        let has_offered_documents = offer.as_ref().is_some_and(|offer| !offer.is_empty());
        let documents = match preference {
            Preference::Offline => None,
            Preference::Latest => offer.clone(),
            Preference::CopyOnly if has_offered_documents => state.copy.clone(),
            Preference::CopyOnly | Preference::CopyFirst => state.copy.clone().or(offer.clone()),
        };
        let is_passed_over = documents != offer;
        let problem = if is_passed_over {
            Some(HELD_BACK.to_owned())
        } else {
            state.problem()
        };
        Self {
            watch,
            problem,
            was_fetched: state.answer.is_some(),
            replaces_copy: state.copy.is_some() && documents != state.copy,
            is_withheld: is_passed_over && documents.is_none(),
            documents,
        }
    }

    fn is_empty(&self) -> bool {
        self.documents.as_deref().is_some_and(Vec::is_empty)
    }
}

impl Snapshot {
    pub fn new(sources: &Arc<RemoteSources>, preference: Preference) -> Arc<Self> {
        Arc::new(Self {
            sources: sources.clone(),
            preference,
            readings: Mutex::default(),
            awaited: Mutex::default(),
            earlier_rounds: Mutex::default(),
        })
    }

    /// One that contacts nothing.
    pub fn offline() -> Arc<Self> {
        Self::new(&RemoteSources::unfollowed(), Preference::Offline)
    }

    /// For a load that is to take its remote documents from here.
    pub fn files(self: &Arc<Self>) -> Files {
        let mut files = Files::default();
        files.remote = Some(self.clone());
        files
    }

    /// Call it after a load. If that named new sources, it fetches them and returns the snapshot to load with again.
    pub async fn next_round(self: &Arc<Self>) -> Option<Arc<Self>> {
        if self.preference == Preference::Offline {
            return None;
        }
        let mut earlier = std::mem::take(&mut *self.earlier_rounds.lock());
        if earlier.len() == MAX_ROUNDS || !self.fetch_new_sources().await {
            return None;
        }
        earlier.push(self.clone());
        let next = Self::new(&self.sources, self.preference);
        *next.earlier_rounds.lock() = earlier;
        Some(next)
    }

    /// Returns whether there were any.
    async fn fetch_new_sources(&self) -> bool {
        let mut new = self.readings();
        new.retain(|reading| !reading.was_fetched);
        join_all(new.iter().map(|reading| reading.watch.fetch_briefly())).await;
        if let Some(runtime) = &self.sources.runtime {
            for reading in &new {
                reading.watch.start_polling(runtime);
            }
        }
        !new.is_empty()
    }

    fn readings(&self) -> Vec<Reading> {
        self.readings.lock().values().cloned().collect()
    }

    pub fn has_sources(&self) -> bool {
        !self.readings.lock().is_empty()
    }

    /// The names of the sources whose documents differ from their last good copy.
    pub fn changed_sources(&self) -> Vec<String> {
        let readings = self.readings();
        let changed = readings.iter().filter(|reading| reading.replaces_copy);
        changed.map(|reading| reading.watch.name().into()).collect()
    }

    /// Call it once the load is applied.
    pub async fn keep_copies(&self) {
        for reading in self.readings() {
            // That a required document is missing is no good state to come back to.
            let is_awaited = self.is_awaited(reading.watch.name());
            if let Some(documents) = reading.documents.as_ref().filter(|_| !is_awaited) {
                reading.watch.keep_copy(documents).await;
            }
        }
    }

    fn is_awaited(&self, name: &str) -> bool {
        self.awaited.lock().iter().any(|awaited| awaited == name)
    }

    /// By the name of each source.
    pub fn health(&self) -> BTreeMap<String, SourceHealth> {
        let mut sources = BTreeMap::new();
        for reading in self.readings() {
            let name = reading.watch.name();
            let in_use = reading.documents.as_ref();
            let mut health = reading.watch.health(in_use);
            if self.is_awaited(name) {
                health.status = "DOWN";
                health.error.get_or_insert_with(|| MISSING.to_owned());
            }
            sources.insert(name.to_owned(), health);
        }
        sources
    }

    fn read_source(&self, source: ConfigSource) -> Option<Reading> {
        let mut readings = self.readings.lock();
        if readings.len() == MAX_SOURCES && !readings.contains_key(&source.key) {
            return None;
        }
        let entry = readings.entry(source.key.clone());
        let read = || Reading::new(self.sources.watch(source), self.preference);
        Some(entry.or_insert_with(read).clone())
    }

    fn read_group(
        &self,
        group: Option<SourceGroup>,
        line: u32,
        report: &Report,
    ) -> Vec<RemoteDocument> {
        let Some(group) = group else {
            return Vec::new();
        };
        let mut documents = Vec::new();
        let mut readings = Vec::new();
        for member in group.members {
            let Some(reading) = self.read_source(member.source) else {
                report.error(line, format!("there may be {MAX_SOURCES} remote sources"));
                return Vec::new();
            };
            for fetched in reading.documents.iter().flat_map(|all| all.iter()) {
                if let Some((mistake, remedy)) = fetched.body.wrong_format() {
                    let message = format!("`{}` {mistake}", fetched.name);
                    report.error(line, message).hint(remedy);
                    continue;
                }
                documents.push(RemoteDocument {
                    name: fetched.name.clone(),
                    content: fetched.body.to_content(),
                    is_profile_specific: member.is_profile_specific || fetched.is_profile_specific,
                });
            }
            readings.push(reading);
        }
        self.report_on(&readings, group.need, line, report);
        documents
    }

    fn report_on(&self, readings: &[Reading], need: Need, line: u32, report: &Report) {
        if self.preference == Preference::Offline {
            let all: Vec<_> = readings.iter().collect();
            report
                .warning(line, format!("not read: {}", names(&all)))
                .hint("add `--fetch` to contact its server");
            return;
        }
        let is_all_empty = readings.iter().all(Reading::is_empty);
        // The sources of one server mostly fail together, and get one message.
        let mut by_problem = IndexMap::<_, Vec<_>>::new();
        for reading in readings {
            let problem = match &reading.problem {
                Some(problem) => problem.as_str(),
                None if reading.documents.is_none() => "it has not been asked yet",
                None if is_all_empty => MISSING,
                None => continue,
            };
            let consequence = match &reading.documents {
                None if reading.is_withheld || need != Need::Nothing => Consequence::Lacking,
                None => Consequence::Skipped,
                Some(_) if is_all_empty && need == Need::Document => Consequence::Lacking,
                Some(_) if reading.is_empty() => Consequence::Skipped,
                Some(_) => Consequence::Copied,
            };
            let same = by_problem.entry((problem, consequence)).or_default();
            same.push(reading);
        }
        for ((problem, consequence), readings) in by_problem {
            let verb = if problem == HELD_BACK { "use" } else { "read" };
            let message = format!("cannot {verb} {}: {problem}", names(&readings));
            match consequence {
                Consequence::Copied => {
                    report.warning(line, format!("{message}; using the last good copy"));
                }
                Consequence::Skipped => {
                    report.warning(line, format!("{message}; going on without it"));
                }
                Consequence::Lacking => self.lack(&readings, message, line, report),
            }
        }
    }

    fn lack(&self, readings: &[&Reading], message: String, line: u32, report: &Report) {
        let names = readings.iter().map(|reading| reading.watch.name().into());
        self.awaited.lock().extend(names);
        if self.preference == Preference::CopyOnly {
            let effect = "there is no copy, so the gateway is not ready and answers 503";
            report.warning(line, format!("{message}; {effect}"));
        } else {
            report.error(line, message);
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Consequence {
    Copied,
    Skipped,
    Lacking,
}

fn names(readings: &[&Reading]) -> String {
    let names: Vec<_> = readings
        .iter()
        .map(|reading| format!("`{}`", reading.watch.name()))
        .collect();
    names.join(", ")
}

impl RemoteConfig for Snapshot {
    fn import(
        &self,
        import: &Import,
        settings: &Section,
        profiles: &[String],
    ) -> Option<Vec<RemoteDocument>> {
        let clients = &self.sources.clients;
        let group = match import.scheme.as_str() {
            "nacos" => nacos::import(import, settings, clients),
            "consul" => consul::import(import, settings, profiles, clients),
            "configserver" => config_server::import(import, settings, profiles, clients),
            _ => return None,
        };
        Some(self.read_group(group, import.line, settings.report()))
    }

    fn bootstrap(&self, settings: &Section, profiles: &[String]) -> Vec<RemoteDocument> {
        let clients = &self.sources.clients;
        let groups = [
            ("consul", consul::bootstrap(settings, profiles, clients)),
            (
                "config",
                config_server::bootstrap(settings, profiles, clients),
            ),
            ("nacos", nacos::bootstrap(settings, profiles, clients)),
        ];
        let cloud = settings.section("spring").lenient().section("cloud");
        let read = |(key, group)| self.read_group(group, cloud.line_of(key), settings.report());
        groups.into_iter().flat_map(read).collect()
    }

    fn nacos_rules(&self, nacos: &Section, settings: &Section) -> Option<RemoteDocument> {
        let group = nacos::rules(nacos, settings, &self.sources.clients);
        let line = nacos.line_of("data-id");
        self.read_group(group, line, settings.report()).pop()
    }

    fn uses_section(&self, key: &str) -> bool {
        let scheme = if key == "config" { "configserver" } else { key };
        let has_scheme = |reading: &Reading| reading.watch.name().split(':').next() == Some(scheme);
        self.readings().iter().any(has_scheme)
    }

    fn fingerprint(&self, hasher: &mut blake3::Hasher) {
        for documents in self
            .readings()
            .iter()
            .flat_map(|reading| &reading.documents)
        {
            hasher.update(&serde_json::to_vec(documents).unwrap_or_default());
        }
    }

    fn lacks_documents(&self) -> bool {
        let readings = self.readings();
        let has_unread = readings.iter().any(|reading| reading.documents.is_none());
        let has_none = !readings.is_empty() && readings.iter().all(Reading::is_empty);
        has_unread || has_none || self.is_incomplete()
    }

    fn is_incomplete(&self) -> bool {
        !self.awaited.lock().is_empty()
    }
}
