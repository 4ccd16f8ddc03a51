//! Finds a gateway's saved files, which are named for its address and its Redis.
//!
//! They come in pairs, `fleet-NAME.json` and `quotas-NAME.json`, so that a busy quota does not rewrite every ban.

use std::collections::BTreeSet;
use std::fmt;
use std::io::ErrorKind;
use std::net::{SocketAddr, TcpListener};
use std::sync::Arc;

use crate::state_file::{FOLDER, StateFile};

#[derive(Clone)]
pub struct FilePair {
    pub fleet: Arc<StateFile>,
    pub quotas: Arc<StateFile>,
}

impl FilePair {
    fn new(name: &str) -> Self {
        let fleet = StateFile::new(
            &format!("fleet-{name}.json"),
            "bans, forced breakers and the fleet's size",
        );
        let quotas = StateFile::new(&format!("quotas-{name}.json"), "spent quotas");
        Self {
            fleet: Arc::new(fleet),
            quotas: Arc::new(quotas),
        }
    }

    pub fn exists(&self) -> bool {
        self.fleet.path().exists() || self.quotas.path().exists()
    }

    pub async fn remove(&self) {
        for file in [&self.quotas, &self.fleet] {
            tokio::fs::remove_file(file.path()).await.ok();
        }
    }
}

/// Whose a pair is. It displays as the pair's name.
#[derive(PartialEq)]
pub struct FileOwner {
    address: SocketAddr,
    redis_tag: String,
}

impl FileOwner {
    /// `redis` is the identity of the gateway's Redis.
    pub fn new(address: SocketAddr, redis: Option<&str>) -> Self {
        Self {
            address,
            redis_tag: tag_of(redis),
        }
    }

    fn parse(name: &str) -> Option<Self> {
        let (address, redis_tag) = name.rsplit_once('-')?;
        Some(Self {
            address: address.parse().ok()?,
            redis_tag: redis_tag.to_owned(),
        })
    }

    pub fn main_files(&self) -> FilePair {
        FilePair::new(&self.to_string())
    }

    /// Those that the new process of a takeover writes.
    pub fn next_files(&self) -> FilePair {
        FilePair::new(&format!("{self}.next"))
    }

    /// What this gateway saved before it was given a Redis or another address.
    /// If it has no files at all, those of others are logged, since they may be its own from another Redis.
    pub fn former_files(&self) -> Option<FilePair> {
        let mut others = saved_names();
        let is_only_pair = others.len() == 1;
        others.remove(&self.to_string());
        let former = others
            .iter()
            .filter_map(|name| Self::parse(name))
            .find(|other| self.was_once(other, is_only_pair));
        let files = former
            .map(|former| former.main_files())
            .filter(FilePair::exists);
        if files.is_none() && !others.is_empty() && !self.main_files().exists() {
            let others = Vec::from_iter(others).join(", ");
            log::warn!(
                "{FOLDER}/ has quotas or bans of another address or another Redis ({others}), which this gateway does not use; \
                 if they are its own, stop it and rename them to quotas-{self}.json and fleet-{self}.json"
            );
        }
        files
    }

    /// Gateways may share a folder. So a pair at another address is taken for this one's only if there is no other
    /// pair, and no other gateway listens there.
    fn was_once(&self, other: &Self, is_only_pair: bool) -> bool {
        let had_another_redis =
            other.redis_tag != self.redis_tag && other.redis_tag != tag_of(None);
        if had_another_redis {
            return false;
        }
        other.address == self.address || (is_only_pair && !self.has_neighbour_at(other.address))
    }

    fn has_neighbour_at(&self, address: SocketAddr) -> bool {
        let has_wildcard = address.ip().is_unspecified() || self.address.ip().is_unspecified();
        let is_held_by_us = has_wildcard && address.port() == self.address.port();
        !is_held_by_us
            && TcpListener::bind(address).is_err_and(|error| error.kind() == ErrorKind::AddrInUse)
    }
}

impl fmt::Display for FileOwner {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{}-{}", self.address, self.redis_tag)
    }
}

fn tag_of(redis: Option<&str>) -> String {
    let hash = blake3::hash(redis.unwrap_or_default().as_bytes());
    hash.to_hex()[..8].to_owned()
}

/// The name of each pair in the folder.
fn saved_names() -> BTreeSet<String> {
    let Ok(entries) = std::fs::read_dir(FOLDER) else {
        return BTreeSet::new();
    };
    entries
        .flatten()
        .filter_map(|entry| pair_name(entry.file_name().to_str()?))
        .collect()
}

fn pair_name(file: &str) -> Option<String> {
    let rest = file
        .strip_prefix("quotas-")
        .or(file.strip_prefix("fleet-"))?;
    let name = rest.strip_suffix(".json")?.trim_end_matches(".next");
    Some(name.to_owned())
}
