//! One master: its breaker and its connections.
//!
//! One failed call opens the breaker, and only the heartbeat closes it, so no request ever probes.
//! Each thread has a connection of its own, and borrows the heartbeat's while that is being made,
//! so no request waits for a handshake either.

use std::sync::Arc;
use std::sync::atomic::{AtomicU8, Ordering};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use redis::{Client, ConnectionAddr, RedisResult};
use thread_local::ThreadLocal;

use super::connection::{self, Connection};
use super::settings::Node;
use super::{RedisSettings, Script};

/// Redis or a firewall may have closed a connection that has been idle for longer.
const MAX_IDLE: Duration = Duration::from_secs(20);
const RECONNECT_PAUSE: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Health {
    Down,
    /// It answers again, but other gateways may not have noticed yet.
    Rejoining,
    Up,
}

pub struct Server {
    /// A master of a Cluster. With `None`, the settings say where the server is.
    pub(super) address: Option<Node>,
    health: AtomicU8,
    state: Mutex<State>,
    connections: ThreadLocal<Arc<tokio::sync::Mutex<Option<OpenConnection>>>>,
}

#[derive(Default)]
struct State {
    /// Rises with each failure. A connection from before one may lead to a former master.
    generation: u64,
    /// The latest error of the present outage.
    outage: Option<String>,
    /// The heartbeat's connection, and where it leads.
    spare: Option<(Connection, Client)>,
    /// The hashes of the scripts that it has run.
    scripts: Vec<String>,
    clock_offset: Option<f64>,
}

struct OpenConnection {
    connection: Connection,
    client: Client,
    generation: u64,
    used_at: Instant,
}

impl OpenConnection {
    async fn open(client: Client, generation: u64) -> RedisResult<Self> {
        let connection = connection::open(&client).await?;
        let address = client.get_connection_info().addr();
        log::debug!("connected to Redis at {address}");
        Ok(Self {
            connection,
            client,
            generation,
            used_at: Instant::now(),
        })
    }

    fn is_usable(&self, generation: u64) -> bool {
        self.generation == generation && self.used_at.elapsed() < MAX_IDLE
    }

    fn lend(&mut self) -> (Connection, Client) {
        self.used_at = Instant::now();
        (self.connection.clone(), self.client.clone())
    }
}

impl Server {
    /// Counts as down until it has answered.
    pub(super) fn new(address: Option<Node>) -> Self {
        let health = AtomicU8::new(Health::Down as u8);
        Self {
            address,
            health,
            state: Mutex::default(),
            connections: ThreadLocal::new(),
        }
    }

    /// A master that has taken slots over from this one. An outage of those slots lasts until it has answered.
    pub(super) fn successor(&self, address: Node) -> Self {
        let successor = Self::new(Some(address));
        successor
            .health
            .store(self.health() as u8, Ordering::Relaxed);
        successor.state.lock().outage = self.outage();
        successor
    }

    pub fn health(&self) -> Health {
        let all = [Health::Down, Health::Rejoining, Health::Up];
        all[usize::from(self.health.load(Ordering::Relaxed))]
    }

    pub fn is_up(&self) -> bool {
        self.health() != Health::Down
    }

    pub fn generation(&self) -> u64 {
        self.state.lock().generation
    }

    pub fn outage(&self) -> Option<String> {
        self.state.lock().outage.clone()
    }

    /// What to add to the gateway's steady clock to get the server's, in microseconds. It is never too little.
    pub fn clock_offset(&self) -> Option<f64> {
        self.state.lock().clock_offset
    }

    pub fn set_clock_offset(&self, offset: f64) {
        self.state.lock().clock_offset = Some(offset);
    }

    /// Opens the breaker for a call that began in `generation`. Returns whether an outage has begun.
    pub(super) fn fail(&self, generation: u64, error: String) -> bool {
        let state = &mut *self.state.lock();
        if generation != state.generation {
            return false;
        }
        let has_begun = state.outage.is_none();
        *state = State {
            generation: generation + 1,
            outage: Some(error),
            ..State::default()
        };
        self.health.store(Health::Down as u8, Ordering::Relaxed);
        has_begun
    }

    /// Closes the breaker, unless a call has failed since `generation`. Returns whether an outage has ended.
    pub(super) fn recover(&self, generation: u64, health: Health) -> bool {
        let state = &mut *self.state.lock();
        if generation != state.generation {
            return false;
        }
        self.health.store(health as u8, Ordering::Relaxed);
        state.outage.take().is_some()
    }

    pub(super) fn connected_to(&self) -> Option<ConnectionAddr> {
        self.state
            .lock()
            .spare
            .as_ref()
            .map(|(_, client)| client.get_connection_info().addr().clone())
    }

    pub(super) fn has_loaded(&self, script: &Script) -> bool {
        self.state.lock().scripts.contains(&script.hash)
    }

    pub(super) fn mark_loaded(&self, script: &Script) {
        let scripts = &mut self.state.lock().scripts;
        if !scripts.contains(&script.hash) {
            scripts.push(script.hash.clone());
        }
    }

    /// Connects this thread, and offers that connection to the others. The caller must keep it from going idle.
    pub(super) async fn connect_spare(&self, settings: &RedisSettings) -> RedisResult<()> {
        let generation = self.generation();
        let spare = self.connect(settings).await?;
        let state = &mut *self.state.lock();
        if state.generation == generation {
            state.spare = Some(spare);
        }
        Ok(())
    }

    pub(super) async fn connection(&self, settings: &RedisSettings) -> RedisResult<Connection> {
        let generation = self.generation();
        // It is locked while it is being made.
        let mut own = self
            .connections
            .get_or_default()
            .clone()
            .try_lock_owned()
            .ok();
        if let Some(guard) = &mut own
            && let Some(open) = guard.as_mut()
            && open.is_usable(generation)
        {
            open.used_at = Instant::now();
            return Ok(open.connection.clone());
        }
        let spare = self.state.lock().spare.clone();
        let Some((spare, client)) = spare else {
            drop(own);
            return Ok(Box::pin(self.connect(settings)).await?.0);
        };
        if let Some(mut own) = own {
            let timeout = settings.connect_timeout;
            tokio::spawn(async move {
                match tokio::time::timeout(timeout, OpenConnection::open(client, generation)).await
                {
                    Ok(Ok(open)) => *own = Some(open),
                    _ => tokio::time::sleep(RECONNECT_PAUSE).await,
                }
            });
        }
        Ok(spare)
    }

    async fn connect(&self, settings: &RedisSettings) -> RedisResult<(Connection, Client)> {
        let mut own = self.connections.get_or_default().clone().lock_owned().await;
        let generation = self.generation();
        if let Some(open) = own.as_mut().filter(|open| open.is_usable(generation)) {
            return Ok(open.lend());
        }
        let client = match &self.address {
            Some(node) => settings.client_of(node)?,
            None => settings.find_master(generation).await?,
        };
        let open = OpenConnection::open(client, generation).await?;
        Ok(own.insert(open).lend())
    }
}
