//! The limits on a run's CPU time and memory.
//!
//! A run is a series of slices: from each resume of its coroutine to the next yield. Slices of different runs share a
//! Lua state but never overlap, so what the clock and the heap gain during a slice belongs to that run.
//!
//! Lua pays nothing for the clock. A watchdog thread looks at the states every 5 ms, and interrupts those that are in
//! a slice. Say a script with 100 ms loops for ever: each interrupt makes it yield, so that the worker's other
//! requests have a turn, and the one that finds 100 ms spent stops it.
//!
//! The thread's CPU clock costs a system call, so it is sampled, as a profiler does. The kernel's coarse clock is nearly
//! free, and moves every few milliseconds. A slice during which it moves is charged from the first slice after its last
//! move, and any other nothing.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::{Arc, LazyLock, OnceLock, Weak};
use std::thread::Thread;
use std::time::Duration;

use mlua::{InterruptHandle, Lua, VmState};
use parking_lot::Mutex;
use rustix::time::{ClockId, Timespec, clock_gettime};

const TICK: Duration = Duration::from_millis(5);
/// After this many ticks with no slice seen, the watchdog sleeps until the next slice.
const MAX_IDLE_TICKS: u32 = 100;
/// A run that has grown by more is not made to yield, or many could be near their limit at once.
const MAX_MEMORY_TO_YIELD: usize = 1 << 20;

static METERS: Mutex<Vec<Weak<Meter>>> = Mutex::new(Vec::new());
static WATCHDOG_IS_ASLEEP: AtomicBool = AtomicBool::new(false);
static WATCHDOG: LazyLock<Option<Thread>> = LazyLock::new(|| {
    let builder = std::thread::Builder::new().name("script-watchdog".to_owned());
    Some(builder.spawn(watch).ok()?.thread().clone())
});

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Limits {
    pub cpu_time: Duration,
    pub memory: usize,
    pub max_body_size: usize,
    pub cache_size: usize,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            cpu_time: Duration::from_millis(100),
            memory: 32 << 20,
            max_body_size: 1 << 20,
            cache_size: 16 << 20,
        }
    }
}

impl Limits {
    /// For text that is built from tables. A small table can stand for any amount of it, by holding another many times.
    pub fn max_text_size(&self) -> usize {
        self.memory / 4
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Exceeded {
    CpuTime,
    Memory,
}

/// What a run has used so far.
#[derive(Clone, Copy, Default)]
pub struct Usage {
    pub cpu_time: Duration,
    pub memory: usize,
    pub exceeded: Option<Exceeded>,
}

pub struct Meter {
    limits: Limits,
    is_in_slice: AtomicBool,
    interrupt: OnceLock<InterruptHandle>,
    slice: Mutex<Slice>,
}

struct Slice {
    /// By the run, before this slice.
    usage: Usage,
    /// The coarse clock when the slice began, and the CPU clock when that was first seen.
    coarse_clock: Timespec,
    cpu_clock: Duration,
    /// The heap's size when the slice began, and the limit that Lua has. `None` after work that was not metered.
    heap: Option<usize>,
    heap_limit: usize,
}

impl Slice {
    fn is_short(&self) -> bool {
        coarse_clock() == self.coarse_clock
    }

    fn cpu_time(&self) -> Duration {
        if self.is_short() {
            return self.usage.cpu_time;
        }
        self.usage.cpu_time + cpu_clock().saturating_sub(self.cpu_clock)
    }

    fn memory(&self, heap_now: usize) -> usize {
        (self.usage.memory + heap_now).saturating_sub(self.heap.unwrap_or(heap_now))
    }
}

impl Meter {
    pub fn attach(lua: &Lua, limits: Limits) -> mlua::Result<Arc<Self>> {
        if WATCHDOG.is_none() {
            return Err(mlua::Error::runtime("cannot start the watchdog thread"));
        }
        let meter = Arc::new(Self {
            limits,
            is_in_slice: AtomicBool::new(false),
            interrupt: OnceLock::new(),
            slice: Mutex::new(Slice {
                usage: Usage::default(),
                coarse_clock: coarse_clock(),
                cpu_clock: cpu_clock(),
                heap: None,
                heap_limit: 0,
            }),
        });
        let own = meter.clone();
        let interrupt = lua.set_interrupt_oneshot(move |lua| own.on_interrupt(lua));
        meter.interrupt.get_or_init(|| interrupt);
        METERS.lock().push(Arc::downgrade(&meter));
        Ok(meter)
    }

    /// Runs one slice within what is left of the limits, and adds it to `usage`.
    pub fn measure<T>(
        &self,
        lua: &Lua,
        usage: &mut Usage,
        work: impl FnOnce() -> mlua::Result<T>,
    ) -> mlua::Result<T> {
        self.begin_slice(lua, *usage)?;
        let result = work();
        self.is_in_slice.store(false, Relaxed);

        let mut slice = self.slice.lock();
        let heap = lua.used_memory();
        usage.cpu_time = slice.cpu_time();
        usage.memory = slice.memory(heap);
        slice.heap = Some(heap);
        usage.exceeded = slice.usage.exceeded;
        if result.as_ref().is_err_and(is_out_of_memory) {
            usage.exceeded.get_or_insert(Exceeded::Memory);
        }
        if usage.cpu_time > self.limits.cpu_time {
            usage.exceeded.get_or_insert(Exceeded::CpuTime);
        }
        result
    }

    /// Lifts the last slice's limit, for the gateway's own work with the state.
    pub fn pause(&self, lua: &Lua) {
        let mut slice = self.slice.lock();
        slice.heap = None;
        slice.heap_limit = 0;
        lua.set_memory_limit(0).ok();
    }

    fn begin_slice(&self, lua: &Lua, usage: Usage) -> mlua::Result<()> {
        let mut slice = self.slice.lock();
        slice.usage = usage;
        let now = coarse_clock();
        if now != slice.coarse_clock {
            slice.coarse_clock = now;
            slice.cpu_clock = cpu_clock();
        }
        let heap = *slice.heap.get_or_insert_with(|| lua.used_memory());
        let heap_limit = heap.saturating_add(self.limits.memory.saturating_sub(usage.memory));
        // The heap grows by pages, so most slices need the limit of the last.
        if heap_limit != slice.heap_limit {
            lua.set_memory_limit(heap_limit)?;
            slice.heap_limit = heap_limit;
        }

        self.is_in_slice.store(true, SeqCst);
        if WATCHDOG_IS_ASLEEP.load(SeqCst)
            && let Some(watchdog) = &*WATCHDOG
        {
            watchdog.unpark();
        }
        Ok(())
    }

    fn on_interrupt(&self, lua: &Lua) -> mlua::Result<VmState> {
        let mut slice = self.slice.lock();
        // The watchdog may have meant an earlier slice.
        if !self.is_in_slice.load(Relaxed) || slice.is_short() {
            return Ok(VmState::Continue);
        }
        if slice.cpu_time() > self.limits.cpu_time {
            slice.usage.exceeded.get_or_insert(Exceeded::CpuTime);
            return Err(stopped());
        }
        if slice.memory(lua.used_memory()) > MAX_MEMORY_TO_YIELD {
            return Ok(VmState::Continue);
        }
        Ok(VmState::Yield)
    }

    /// For an error that the script has caught. Fails if a limit has been exceeded.
    pub fn check_caught(&self, is_memory_error: bool) -> mlua::Result<()> {
        let usage = &mut self.slice.lock().usage;
        if is_memory_error {
            usage.exceeded.get_or_insert(Exceeded::Memory);
        }
        match usage.exceeded {
            Some(_) => Err(stopped()),
            None => Ok(()),
        }
    }
}

fn stopped() -> mlua::Error {
    mlua::Error::runtime("a limit is exceeded")
}

pub fn is_out_of_memory(error: &mlua::Error) -> bool {
    match error {
        mlua::Error::MemoryError(_) => true,
        mlua::Error::CallbackError { cause, .. } | mlua::Error::BadArgument { cause, .. } => {
            is_out_of_memory(cause)
        }
        _ => false,
    }
}

fn coarse_clock() -> Timespec {
    clock_gettime(ClockId::MonotonicCoarse)
}

fn cpu_clock() -> Duration {
    Duration::try_from(clock_gettime(ClockId::ThreadCPUTime)).unwrap_or_default()
}

fn watch() {
    loop {
        let mut idle_ticks = 0;
        while idle_ticks < MAX_IDLE_TICKS {
            std::thread::sleep(TICK);
            idle_ticks += 1;
            if interrupt_slices() {
                idle_ticks = 0;
            }
        }
        // A slice that begins now either sees the flag or is seen here.
        WATCHDOG_IS_ASLEEP.store(true, SeqCst);
        if !interrupt_slices() {
            std::thread::park();
        }
        WATCHDOG_IS_ASLEEP.store(false, SeqCst);
    }
}

/// Returns whether any state was in a slice.
fn interrupt_slices() -> bool {
    let mut has_found = false;
    METERS.lock().retain(|meter| {
        let Some(meter) = meter.upgrade() else {
            return false;
        };
        if meter.is_in_slice.load(SeqCst)
            && let Some(interrupt) = meter.interrupt.get()
        {
            has_found |= interrupt.arm();
        }
        true
    });
    has_found
}
