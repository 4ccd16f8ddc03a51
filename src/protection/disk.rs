//! Keeps the fleet's size, bans, forced breakers and spent quotas on the gateway's disk, in the background.
//!
//! There are two files, so that a busy quota does not rewrite every ban. They are named for the gateway's address and
//! its Redis. In a takeover the new process writes a second pair, ending in `.next.json`, and each process reads the
//! other's. The one that is left writes the sum to the first pair. A start after a crash adds up both pairs.

use std::collections::BTreeSet;
use std::io::ErrorKind;
use std::net::{SocketAddr, TcpListener};
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::Protection;
use crate::fleet::orders::Order;
use crate::limit::WriteBack;
use crate::limit::driver::saved_quotas::{Imported, SavedQuota};
use crate::state_file::{FOLDER, StateFile};

const MIN_PAUSE: Duration = Duration::from_millis(250);
/// Keeps the saving of many keys to a hundredth of a core.
const PAUSE_FOR_A_RECORD: Duration = Duration::from_micros(100);
/// Finding the quotas means passing over every other key too.
const KEYS_PASSED_FOR_A_RECORD: usize = 10;

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct SavedFleet {
    nodes: u32,
    /// The last event that was applied, so that those since can be fetched.
    last_event: String,
    orders: Vec<Arc<Order>>,
}

#[derive(Clone)]
struct Files {
    fleet: Arc<StateFile>,
    quotas: Arc<StateFile>,
}

impl Files {
    fn exist(&self) -> bool {
        self.fleet.path().exists() || self.quotas.path().exists()
    }

    fn new(name: &str) -> Self {
        Self {
            fleet: StateFile::new(
                &format!("fleet-{name}.json"),
                "bans, forced breakers and the fleet's size",
            )
            .into(),
            quotas: StateFile::new(&format!("quotas-{name}.json"), "spent quotas").into(),
        }
    }
}

pub struct Disk {
    protection: Arc<Protection>,
    first: Files,
    next: Files,
    /// What this gateway saved at another address or before it was given a Redis, until that is in its own files.
    former: Option<Files>,
    is_successor: bool,
    /// Whether the quotas and the fleet have had a file, which is written again if it goes missing.
    written: [bool; 2],
    imported: Imported,
    records: usize,
}

impl Disk {
    /// Reads the files, and then keeps them up to date for the life of the process.
    pub async fn start(protection: Arc<Protection>, address: SocketAddr, takes_over: bool) {
        let redis = protection
            .limits
            .redis
            .as_ref()
            .map(|redis| redis.settings.identity());
        let tag = tag_of(redis.as_deref().unwrap_or_default());
        let name = format!("{address}-{tag}");
        let first = Files::new(&name);
        let before_redis = redis
            .map(|_| Files::new(&format!("{address}-{}", tag_of(""))))
            .filter(Files::exist);
        let former = if first.exist() {
            before_redis
        } else {
            before_redis.or_else(|| left_at_old_address(address, &tag))
        };
        let mut disk = Self {
            protection,
            first,
            next: Files::new(&format!("{name}.next")),
            former,
            is_successor: takes_over,
            written: [false; 2],
            imported: Imported::default(),
            records: 0,
        };
        if let Some(files) = disk.former.clone() {
            disk.import_all(files).await;
            disk.imported.adopt(&disk.protection.limits);
        } else if !disk.first.exist() {
            warn_of_other_files(&name);
        }
        disk.import_all(disk.first.clone()).await;
        let limits = &disk.protection.limits;
        if takes_over {
            limits.saves.is_overlapping.store(true, Ordering::SeqCst);
        } else {
            disk.imported.adopt(limits);
            limits.saves.fleet_changed.store(false, Ordering::SeqCst);
            disk.adopt_other().await;
        }
        tokio::spawn(disk.run());
    }

    async fn run(mut self) {
        let protection = self.protection.clone();
        let signals = &protection.limits.saves;
        loop {
            let pause = MIN_PAUSE.max(PAUSE_FOR_A_RECORD * self.records as u32);
            tokio::time::timeout(pause, signals.wake.notified())
                .await
                .ok();
            let round = signals.rounds_begun.fetch_add(1, Ordering::SeqCst) + 1;
            self.records = 0;
            if signals.must_adopt.swap(false, Ordering::SeqCst) {
                self.adopt_other().await;
                signals.is_overlapping.store(false, Ordering::SeqCst);
                protection.limits.write_back(None, WriteBack::News);
            }
            self.save_changes().await;
            if signals.is_overlapping() {
                self.import_quotas(self.other().quotas.clone()).await.ok();
            }
            signals.rounds_ended.send_replace(round);
        }
    }

    fn own(&self) -> &Files {
        if self.is_successor {
            &self.next
        } else {
            &self.first
        }
    }

    fn other(&self) -> &Files {
        if self.is_successor {
            &self.first
        } else {
            &self.next
        }
    }

    /// Returns whether all is on disk. What is not is tried again in the next round.
    async fn save_changes(&mut self) -> bool {
        let protection = self.protection.clone();
        let signals = &protection.limits.saves;
        let mut is_saved = true;
        let present = [&self.own().quotas, &self.own().fleet].map(|file| file.path().exists());
        for ((is_present, was_written), changed) in present
            .into_iter()
            .zip(&mut self.written)
            .zip([&signals.quotas_changed, &signals.fleet_changed])
        {
            if *was_written && !is_present {
                changed.store(true, Ordering::SeqCst);
            }
            *was_written |= is_present || changed.load(Ordering::SeqCst);
        }
        if signals.quotas_changed.swap(false, Ordering::SeqCst) {
            let quotas = self
                .with_imported(|imported, protection| imported.export(&protection.limits))
                .await;
            self.records += quotas.iter().map(|quota| quota.keys.len()).sum::<usize>();
            self.records += protection.limits.memory.keys() / KEYS_PASSED_FOR_A_RECORD;
            if !self.own().quotas.write(quotas).await {
                signals.mark_quotas();
                is_saved = false;
            }
        }
        if signals.fleet_changed.swap(false, Ordering::SeqCst) {
            // The cursor is read first, so that it vouches for no event that the orders lack.
            let last_event = protection.cursor();
            let orders = protection
                .orders
                .kept_at(jiff::Timestamp::now().as_millisecond());
            self.records += orders.len();
            if !self
                .own()
                .fleet
                .write(SavedFleet {
                    nodes: protection.limits.nodes(),
                    last_event,
                    orders,
                })
                .await
            {
                signals.mark_fleet();
                is_saved = false;
            }
        }
        is_saved
    }

    /// Takes on all that the other process left, and goes on in the first pair of files.
    async fn adopt_other(&mut self) {
        self.import_all(self.other().clone()).await;
        let limits = &self.protection.limits;
        self.imported.adopt(limits);
        self.is_successor = false;
        let taken_in: Vec<_> = self
            .former
            .take()
            .into_iter()
            .chain([self.next.clone()])
            .filter(Files::exist)
            .collect();
        if !taken_in.is_empty() {
            limits.saves.mark_quotas();
            limits.saves.mark_fleet();
        }
        if self.save_changes().await {
            for file in taken_in
                .into_iter()
                .flat_map(|files| [files.quotas, files.fleet])
            {
                tokio::fs::remove_file(file.path()).await.ok();
            }
        }
    }

    async fn import_all(&mut self, files: Files) {
        let warn = |file: &StateFile, error| {
            log::warn!(
                "cannot read {} ({error}), so what it holds is forgotten",
                file.path().display()
            );
        };
        // The fleet's size comes first, since it divides the quotas.
        match read::<SavedFleet>(files.fleet.clone()).await {
            Ok(Some(saved)) => self.import_fleet(saved),
            Ok(None) => {}
            Err(error) => warn(&files.fleet, error),
        }
        if let Err(error) = self.import_quotas(files.quotas.clone()).await {
            warn(&files.quotas, error);
        }
    }

    fn import_fleet(&self, saved: SavedFleet) {
        let protection = &self.protection;
        // Once Redis has answered, it knows better.
        if protection.limits.redis.is_some() && protection.cursor().is_empty() {
            protection.limits.set_nodes(saved.nodes);
            protection.move_cursor(saved.last_event);
        }
        let now = jiff::Timestamp::now().as_millisecond();
        for order in saved
            .orders
            .into_iter()
            .filter(|order| order.kept_until > now)
        {
            protection.merge(Arc::unwrap_or_clone(order));
        }
    }

    async fn import_quotas(&mut self, file: Arc<StateFile>) -> std::io::Result<()> {
        if let Some(saved) = read::<Vec<SavedQuota>>(file).await? {
            self.records += saved.iter().map(|quota| quota.keys.len()).sum::<usize>();
            self.with_imported(|imported, protection| imported.import(&protection.limits, saved))
                .await;
        }
        Ok(())
    }

    /// Runs work on every key off this thread, which also keeps the heartbeat.
    async fn with_imported<T: Default + Send + 'static>(
        &mut self,
        work: impl FnOnce(&mut Imported, &Protection) -> T + Send + 'static,
    ) -> T {
        let mut imported = std::mem::take(&mut self.imported);
        let protection = self.protection.clone();
        let task =
            tokio::task::spawn_blocking(move || (work(&mut imported, &protection), imported));
        let result;
        (result, self.imported) = task.await.unwrap_or_default();
        result
    }
}

fn tag_of(redis: &str) -> String {
    blake3::hash(redis.as_bytes()).to_hex()[..8].to_owned()
}

/// The name of each pair of files in the folder.
fn saved_names() -> BTreeSet<String> {
    let entries = std::fs::read_dir(FOLDER).into_iter().flatten().flatten();
    let name_of = |file: String| {
        let rest = file
            .strip_prefix("quotas-")
            .or(file.strip_prefix("fleet-"))?;
        Some(
            rest.strip_suffix(".json")?
                .trim_end_matches(".next")
                .to_owned(),
        )
    };
    entries
        .filter_map(|entry| name_of(entry.file_name().into_string().ok()?))
        .collect()
}

/// The folder's only pair, if it is for this Redis or for none, and no other gateway listens at its address.
fn left_at_old_address(address: SocketAddr, tag: &str) -> Option<Files> {
    let mut names = saved_names();
    let name = names.pop_first().filter(|_| names.is_empty())?;
    let (old_address, old_tag) = name.rsplit_once('-')?;
    let old_address: SocketAddr = old_address.parse().ok()?;
    let has_wildcard = old_address.ip().is_unspecified() || address.ip().is_unspecified();
    let is_held_by_us = has_wildcard && old_address.port() == address.port();
    let is_in_use =
        || TcpListener::bind(old_address).is_err_and(|error| error.kind() == ErrorKind::AddrInUse);
    let is_ours = old_address != address
        && (old_tag == tag || old_tag == tag_of(""))
        && (is_held_by_us || !is_in_use());
    is_ours.then(|| Files::new(&name))
}

/// They may be another gateway's, or this one's from before its Redis was changed.
fn warn_of_other_files(name: &str) {
    let others: Vec<_> = saved_names()
        .into_iter()
        .filter(|other| other != name)
        .collect();
    if !others.is_empty() {
        log::warn!(
            "{FOLDER}/ has quotas or bans of another address or another Redis ({}), which this gateway does not use; \
             if they are its own, stop it and rename them to quotas-{name}.json and fleet-{name}.json",
            others.join(", ")
        );
    }
}

async fn read<T: DeserializeOwned + Send + 'static>(
    file: Arc<StateFile>,
) -> std::io::Result<Option<T>> {
    tokio::task::spawn_blocking(move || file.read()).await?
}
