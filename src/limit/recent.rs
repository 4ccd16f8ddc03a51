//! A sample of the refused requests, which ties a request's id, its address and its principal to each other.
//!
//! `ann` is refused at 203.0.113.9, in the request `7f3a`. That is filed under three *handles*: the fingerprints of
//! `principal:ann`, of the address and of the id. Each of them then finds the other two, on any gateway of the fleet.
//! A handle is a fingerprint because an operator's text is looked up as one, and that text may be an API key.

use std::collections::VecDeque;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use ahash::AHashMap;
use compact_str::CompactString;
use jiff::Timestamp;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use thread_local::ThreadLocal;

use super::history::{minute_of, trim};
use crate::message::{CallerFacts, Context, Key, KeySpec};
use crate::redis::{Redis, Script};

const KEPT_FOR: Duration = Duration::from_hours(24);
const MAX_HANDLES: usize = 20_000;
/// So many different callers are kept under one handle, such as the principals behind one address.
const MAX_CALLERS_PER_HANDLE: usize = 10;
/// For one thread, between two collections.
const MAX_FRESH_CALLERS: usize = 100;
/// Past these, only a caller's latest request of each second is kept.
const MAX_IDS_PER_CALLER_AND_MINUTE: usize = 100;
const MAX_IDS_PER_MINUTE: usize = 2000;
const MAX_UNSENT: usize = 5000;
const MAX_PER_CALL: usize = 250;

static SCRIPT: LazyLock<Script> =
    LazyLock::new(|| Script::new(include_str!("../../lua/recent.lua")));

/// What one caller's refusals have in common.
#[derive(Serialize, Deserialize)]
pub struct RefusedCaller {
    /// A banned address reaches none.
    pub route: Option<CompactString>,
    pub reason: CompactString,
    pub limiter: Option<CompactString>,
    pub limit: Option<CompactString>,
    pub key: Option<Key>,
    pub facts: CallerFacts,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct RefusedRequest {
    pub id: CompactString,
    pub time: Timestamp,
    pub caller: Arc<RefusedCaller>,
    /// Equal for equal callers, on every gateway.
    signature: Key,
}

struct Burst {
    caller: Arc<RefusedCaller>,
    requests: Vec<(CompactString, Timestamp)>,
}

#[derive(Default)]
pub struct RecentRefusals {
    /// Each thread gathers by itself.
    fresh: ThreadLocal<Mutex<AHashMap<u64, Burst>>>,
    hasher: ahash::RandomState,
    kept: Mutex<Kept>,
}

#[derive(Default)]
struct Kept {
    /// The latest first.
    by_handle: AHashMap<Key, Vec<RefusedRequest>>,
    unsent: VecDeque<(Key, RefusedRequest)>,
    /// The ids that were kept in `minute`, for each caller and in all.
    minute: i64,
    ids_by_caller: AHashMap<u64, usize>,
    ids: usize,
}

impl RefusedCaller {
    /// The keys that name this caller, the most telling first.
    pub fn own_keys(&self) -> Vec<Key> {
        let pieces = self.key.iter().flat_map(|key| key.split(','));
        let own_pieces = pieces.filter(|piece| !KeySpec::is_everyones(piece));
        let all = (self.facts.principal_key().into_iter())
            .chain(own_pieces.map(Key::from))
            .chain(self.facts.address.map(KeySpec::of_address));
        indexmap::IndexSet::<Key>::from_iter(all)
            .into_iter()
            .collect()
    }
}

/// An id is the client's to choose, so it must not be able to pose as a key.
fn handle_of_id(id: &str) -> Key {
    KeySpec::fingerprint(&format!("id {id}"))
}

impl RecentRefusals {
    /// `describe` is called once a second for each caller, however many of its requests are refused.
    pub fn record(&self, ctx: &Context, describe: impl FnOnce() -> RefusedCaller) {
        let refusal = ctx.refusal.as_ref();
        let caller = self.hasher.hash_one((
            refusal.map(|refusal| (Arc::as_ptr(&refusal.label).addr(), &refusal.key)),
            ctx.principal().map(|principal| &principal.name),
            ctx.client_ip,
        ));
        let mut bursts = self.fresh.get_or_default().lock();
        if bursts.len() >= MAX_FRESH_CALLERS && !bursts.contains_key(&caller) {
            return;
        }
        let burst = bursts.entry(caller).or_insert_with(|| Burst {
            caller: Arc::new(describe()),
            requests: Vec::new(),
        });
        if burst.requests.len() < MAX_IDS_PER_CALLER_AND_MINUTE {
            burst.requests.push(Default::default());
        }
        // Once the list is full, its last place is used again and a flood allocates nothing.
        if let Some((id, time)) = burst.requests.last_mut() {
            id.clear();
            id.push_str(ctx.id.to_str().unwrap_or_default());
            *time = Timestamp::now();
        }
    }

    /// Files what the threads have gathered.
    pub fn collect(&self, now: Timestamp, has_redis: bool) {
        let kept = &mut *self.kept.lock();
        if kept.minute != minute_of(now) {
            kept.begin_minute(now);
        }
        for bursts in &self.fresh {
            let bursts = std::mem::take(&mut *bursts.lock());
            for (caller, burst) in bursts {
                kept.add(caller, burst);
            }
        }
        if kept.by_handle.len() > MAX_HANDLES + MAX_HANDLES / 8 {
            let latest = |all: &Vec<RefusedRequest>| all[0].time.as_microsecond().unsigned_abs();
            trim(&mut kept.by_handle, MAX_HANDLES, latest);
        }
        let room = if has_redis { MAX_UNSENT } else { 0 };
        let excess = kept.unsent.len().saturating_sub(room);
        kept.unsent.drain(..excess);
    }

    /// Copies them to Redis. Those of a failed call stay with this gateway alone.
    pub(crate) async fn send(&self, redis: &Redis) {
        if !redis.fleet_master().is_up() {
            return;
        }
        let batch: Vec<_> = {
            let unsent = &mut self.kept.lock().unsent;
            unsent.drain(..unsent.len().min(MAX_PER_CALL)).collect()
        };
        if batch.is_empty() {
            return;
        }
        let lines: Vec<_> = batch
            .iter()
            .map(|(handle, request)| (handle.as_str(), request.to_line()))
            .collect();
        let keys = ["refusals", "refusal-times"].map(|name| redis.fleet_key(name));
        let bounds = (MAX_HANDLES, MAX_CALLERS_PER_HANDLE, KEPT_FOR.as_secs());
        redis.eval::<()>(&SCRIPT, &keys, (bounds, lines)).await;
    }

    /// The refused requests that had this id.
    pub async fn with_id(&self, id: &str, redis: Option<&Redis>) -> Vec<RefusedRequest> {
        self.find(&[handle_of_id(id)], redis).await
    }

    /// The latest refused request of each caller that one of `keys` names, the latest first.
    pub async fn of_keys(&self, keys: &[Key], redis: Option<&Redis>) -> Vec<RefusedRequest> {
        let handles: Vec<_> = keys.iter().map(|key| KeySpec::fingerprint(key)).collect();
        self.find(&handles, redis).await
    }

    async fn find(&self, handles: &[Key], redis: Option<&Redis>) -> Vec<RefusedRequest> {
        let now = Timestamp::now();
        self.collect(now, redis.is_some());
        let mut found = fetch(handles, redis).await.unwrap_or_default();
        let kept = self.kept.lock();
        let own = handles.iter().filter_map(|key| kept.by_handle.get(key));
        found.extend(own.flatten().cloned());
        found.sort_by_key(|request| std::cmp::Reverse(request.time));
        let mut seen = ahash::AHashSet::new();
        found.retain(|request| {
            request.time > now - KEPT_FOR && seen.insert(request.signature.clone())
        });
        found
    }
}

async fn fetch(handles: &[Key], redis: Option<&Redis>) -> Option<Vec<RefusedRequest>> {
    let redis = redis.filter(|_| !handles.is_empty())?;
    let mut get = redis::cmd("HMGET");
    get.arg(redis.fleet_key("refusals"));
    for handle in handles {
        get.arg(handle.as_str());
    }
    let stored: Vec<Option<String>> = redis.try_command(&get).await?;
    let lines = stored.iter().flatten().flat_map(|text| text.lines());
    Some(lines.filter_map(RefusedRequest::from_line).collect())
}

impl Kept {
    fn begin_minute(&mut self, now: Timestamp) {
        self.minute = minute_of(now);
        self.ids_by_caller = AHashMap::new();
        self.ids = 0;
        self.by_handle.retain(|_, all| all[0].time > now - KEPT_FOR);
    }

    fn add(&mut self, caller_hash: u64, burst: Burst) {
        let Burst {
            caller,
            mut requests,
        } = burst;
        let Some(latest) = requests.pop() else { return };
        let used = self.ids_by_caller.entry(caller_hash).or_default();
        requests.truncate(MAX_IDS_PER_CALLER_AND_MINUTE.saturating_sub(*used));
        requests.truncate(MAX_IDS_PER_MINUTE.saturating_sub(self.ids));
        *used += requests.len() + 1;
        self.ids += requests.len() + 1;

        let signature = KeySpec::fingerprint(&serde_json::json!(caller).to_string());
        let whole = |(id, time)| RefusedRequest {
            id,
            time,
            caller: caller.clone(),
            signature: signature.clone(),
        };
        let latest = whole(latest);
        for request in requests.into_iter().map(whole).chain([latest.clone()]) {
            self.file(handle_of_id(&request.id), request);
        }
        for key in caller.own_keys() {
            self.file(KeySpec::fingerprint(&key), latest.clone());
        }
    }

    fn file(&mut self, handle: Key, request: RefusedRequest) {
        let filed = self.by_handle.entry(handle.clone()).or_default();
        filed.retain(|earlier| earlier.signature != request.signature);
        filed.truncate(MAX_CALLERS_PER_HANDLE - 1);
        // Most handles are ids, which never get a second.
        filed.reserve_exact(1);
        filed.insert(0, request.clone());
        self.unsent.push_back((handle, request));
    }
}

impl RefusedRequest {
    fn to_line(&self) -> String {
        format!("{} {}", self.signature, serde_json::json!(self))
    }

    fn from_line(line: &str) -> Option<Self> {
        serde_json::from_str(line.split_once(' ')?.1).ok()
    }
}
