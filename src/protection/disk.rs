//! Keeps the fleet's size, bans, forced breakers and spent quotas on the gateway's disk, in the background.
//!
//! A gateway writes its main pair of files. In a takeover the new process writes a second pair, ending in
//! `.next.json`, and each process reads the other's. The one that is left writes the sum to the main pair.
//! A start after a crash adds up both pairs.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::files::{FileOwner, FilePair};
use crate::fleet::{Fleet, VersionedEvent};
use crate::limit::{ImportedQuotas, Limits, SavedQuota, WriteBack};
use crate::state_file::StateFile;

const MIN_PAUSE: Duration = Duration::from_millis(250);
/// Keeps the saving of many keys to a hundredth of a core.
const PAUSE_PER_RECORD: Duration = Duration::from_micros(100);
/// Finding the quotas means passing over every other key too. This many cost as much as one record.
const KEYS_PASSED_PER_RECORD: usize = 10;

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct SavedFleet {
    nodes: u32,
    /// The last event that was applied, so that those since can be fetched.
    last_event: String,
    #[serde(rename = "orders")]
    events: Vec<Arc<VersionedEvent>>,
}

pub struct Disk {
    fleet: Arc<Fleet>,
    main: FilePair,
    next: FilePair,
    /// What this gateway saved at another address or before it was given a Redis, until that is in its own files.
    former: Option<FilePair>,
    /// This is the new process of a takeover, and the old one still runs.
    is_successor: bool,
    /// A file that has been there is written again if it goes missing.
    had_quotas_file: bool,
    had_fleet_file: bool,
    imported: ImportedQuotas,
    /// How many were read and written in this round, which sets the pause before the next.
    records: usize,
}

impl Disk {
    /// Reads the files, and then keeps them up to date for the life of the process.
    pub async fn start(fleet: Arc<Fleet>, address: SocketAddr, takes_over: bool) {
        let limits = fleet.limits.clone();
        let redis = limits.redis.as_ref().map(|redis| redis.settings.identity());
        let owner = FileOwner::new(address, redis.as_deref());
        let mut disk = Self {
            fleet,
            main: owner.main_files(),
            next: owner.next_files(),
            former: owner.former_files(),
            is_successor: takes_over,
            had_quotas_file: false,
            had_fleet_file: false,
            imported: ImportedQuotas::default(),
            records: 0,
        };
        if let Some(former) = disk.former.clone() {
            disk.import_all(former).await;
            disk.imported.adopt(&limits);
        }
        disk.import_all(disk.main.clone()).await;
        if takes_over {
            limits.saves.set_overlapping(true);
        } else {
            disk.imported.adopt(&limits);
            // What was just read need not be written.
            limits.saves.fleet.clear();
            disk.adopt_other().await;
        }
        tokio::spawn(disk.run());
    }

    async fn run(mut self) {
        let limits = self.fleet.limits.clone();
        let signals = &limits.saves;
        loop {
            let pause = MIN_PAUSE.max(PAUSE_PER_RECORD * self.records as u32);
            let round = signals.begin_round(pause).await;
            self.records = 0;
            if signals.take_must_adopt() {
                self.adopt_other().await;
                signals.set_overlapping(false);
                limits.write_back(None, WriteBack::Unreported);
            }
            self.save_changes().await;
            if signals.is_overlapping() {
                self.import_quotas(self.other().quotas.clone()).await.ok();
            }
            signals.end_round(round);
        }
    }

    fn own(&self) -> &FilePair {
        if self.is_successor {
            &self.next
        } else {
            &self.main
        }
    }

    fn other(&self) -> &FilePair {
        if self.is_successor {
            &self.main
        } else {
            &self.next
        }
    }

    /// Returns whether all is on disk. What is not is tried again in the next round.
    async fn save_changes(&mut self) -> bool {
        self.notice_missing_files();
        let limits = self.fleet.limits.clone();
        let signals = &limits.saves;
        let mut is_saved = true;
        if signals.quotas.clear() && !self.save_quotas().await {
            signals.quotas.set();
            is_saved = false;
        }
        if signals.fleet.clear() && !self.save_fleet().await {
            signals.fleet.set();
            is_saved = false;
        }
        is_saved
    }

    fn notice_missing_files(&mut self) {
        let own = self.own().clone();
        let signals = &self.fleet.limits.saves;
        for (file, had_file, dirty) in [
            (own.quotas, &mut self.had_quotas_file, &signals.quotas),
            (own.fleet, &mut self.had_fleet_file, &signals.fleet),
        ] {
            let exists = file.path().exists();
            if *had_file && !exists {
                dirty.set();
            }
            *had_file |= exists || dirty.is_set();
        }
    }

    async fn save_quotas(&mut self) -> bool {
        let quotas = self
            .with_imported(|imported, limits| imported.export(limits))
            .await;
        self.records += key_count(&quotas);
        self.records += self.fleet.limits.key_count() / KEYS_PASSED_PER_RECORD;
        self.own().quotas.write(quotas).await
    }

    async fn save_fleet(&mut self) -> bool {
        // The cursor is read first, so that it vouches for no event that the file lacks.
        let last_event = self.fleet.cursor();
        let events = self.fleet.kept_events();
        self.records += events.len();
        let saved = SavedFleet {
            nodes: self.fleet.limits.nodes(),
            last_event,
            events,
        };
        self.own().fleet.write(saved).await
    }

    /// Takes on all that the other process left, and goes on in the main pair of files.
    async fn adopt_other(&mut self) {
        self.import_all(self.other().clone()).await;
        let limits = &self.fleet.limits;
        self.imported.adopt(limits);
        self.is_successor = false;
        let mut obsolete = Vec::from_iter(self.former.take());
        obsolete.push(self.next.clone());
        obsolete.retain(FilePair::exists);
        if !obsolete.is_empty() {
            limits.saves.quotas.set();
            limits.saves.fleet.set();
        }
        if self.save_changes().await {
            for files in obsolete {
                files.remove().await;
            }
        }
    }

    async fn import_all(&mut self, files: FilePair) {
        // The fleet's size comes first, since it divides the quotas.
        match read::<SavedFleet>(files.fleet.clone()).await {
            Ok(Some(saved)) => self.import_fleet(saved),
            Ok(None) => {}
            Err(error) => warn_unreadable(&files.fleet, &error),
        }
        if let Err(error) = self.import_quotas(files.quotas.clone()).await {
            warn_unreadable(&files.quotas, &error);
        }
    }

    fn import_fleet(&self, saved: SavedFleet) {
        let fleet = &self.fleet;
        // Once Redis has answered, it knows better.
        if fleet.limits.redis.is_some() && fleet.cursor().is_empty() {
            fleet.limits.set_nodes(saved.nodes);
            fleet.move_cursor(saved.last_event);
        }
        let now = jiff::Timestamp::now().as_millisecond();
        for event in saved.events {
            if event.kept_until > now {
                fleet.merge(Arc::unwrap_or_clone(event));
            }
        }
    }

    async fn import_quotas(&mut self, file: Arc<StateFile>) -> io::Result<()> {
        if let Some(saved) = read::<Vec<SavedQuota>>(file).await? {
            self.records += key_count(&saved);
            self.with_imported(|imported, limits| imported.import(limits, saved))
                .await;
        }
        Ok(())
    }

    /// Runs work on every key off this thread, which also keeps the heartbeat.
    async fn with_imported<T: Default + Send + 'static>(
        &mut self,
        work: impl FnOnce(&mut ImportedQuotas, &Limits) -> T + Send + 'static,
    ) -> T {
        let mut imported = std::mem::take(&mut self.imported);
        let limits = self.fleet.limits.clone();
        let task = tokio::task::spawn_blocking(move || {
            let result = work(&mut imported, &limits);
            (result, imported)
        });
        let (result, imported) = task.await.unwrap_or_default();
        self.imported = imported;
        result
    }
}

fn key_count(quotas: &[SavedQuota]) -> usize {
    quotas.iter().map(|quota| quota.keys.len()).sum()
}

fn warn_unreadable(file: &StateFile, error: &io::Error) {
    let path = file.path().display();
    log::warn!("cannot read {path} ({error}), so what it holds is forgotten");
}

async fn read<T: DeserializeOwned + Send + 'static>(file: Arc<StateFile>) -> io::Result<Option<T>> {
    tokio::task::spawn_blocking(move || file.read()).await?
}
