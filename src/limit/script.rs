//! Calls the limiter scripts. `lua/batch.lua` describes the format.

use std::sync::LazyLock;

use bytes::Buf;
use redis::{RedisResult, Script};
use smallvec::SmallVec;

use super::Slot;
use super::algorithm::{Limit, Mark};
use crate::redis::{Connection, Redis};

macro_rules! limiter_script {
    ($file:literal) => {
        Script::new(concat!(
            include_str!("../../lua/state.lua"),
            include_str!($file),
            include_str!("../../lua/batch.lua")
        ))
    };
}

/// In the order of [`super::algorithm::Kind`].
static SCRIPTS: LazyLock<[Script; 5]> = LazyLock::new(|| {
    [
        limiter_script!("../../lua/token_bucket.lua"),
        limiter_script!("../../lua/leaky_bucket.lua"),
        limiter_script!("../../lua/sliding_window.lua"),
        limiter_script!("../../lua/quota.lua"),
        limiter_script!("../../lua/concurrency.lua"),
    ]
});

#[derive(Clone, Copy, Default)]
pub enum Action {
    Take,
    #[default]
    Look,
    Reset,
}

#[derive(Default)]
pub struct Question {
    pub action: Action,
    pub capacity: f64,
    pub parameters: [f64; 2],
    /// For the requests that wait.
    pub need: f64,
    /// The lease that the node would like to hold, and what it still holds.
    pub want: f64,
    pub keep: f64,
    /// What the node knows to be in use, and when Redis last answered it.
    pub seen: f64,
    pub seen_at: f64,
    pub owed: f64,
    pub returns: Vec<Mark>,
}

impl Question {
    pub fn whatever_the_limit(action: Action) -> Self {
        Self { action, capacity: 1.0, parameters: [1.0, 2.0], ..Self::default() }
    }

    pub fn about(limit: &Limit, now: f64) -> Self {
        Self { capacity: limit.capacity(), parameters: limit.parameters(now), ..Self::default() }
    }
}

pub struct Answer {
    /// Redis's clock.
    pub time: f64,
    pub granted: f64,
    pub leased: f64,
    pub left: f64,
    /// The time until one more is left, and until all is.
    pub next: f64,
    pub clear: f64,
    pub stamps: SmallVec<[f64; 1]>,
}

/// Who is calling, and the time to use in place of Redis's.
#[derive(Clone, Copy)]
pub struct Caller {
    pub node: u64,
    pub time: Option<f64>,
}

/// Runs one script for keys of one kind. There is an answer for each, or none at all.
pub async fn run(
    redis: &Redis,
    mut connection: Connection,
    caller: Caller,
    batch: &[(Slot, Question)],
) -> Option<Vec<Answer>> {
    let mut call = SCRIPTS[batch.first()?.0.kind as usize].prepare_invoke();
    let mut packed = Vec::with_capacity(batch.len() * 104);
    for (slot, question) in batch {
        call.key([&redis.settings.key_prefix, slot.kind.tag(), &slot.limiter, &slot.key].join(":"));
        let &Question {
            action,
            capacity,
            parameters: [first, second],
            need,
            want,
            keep,
            seen,
            seen_at,
            owed,
            ref returns,
        } = question;
        let fixed = [
            f64::from(action as u8),
            capacity,
            first,
            second,
            need,
            want,
            keep,
            seen_at,
            seen,
            owed,
            returns.len() as f64,
        ];
        for number in fixed.into_iter().chain(returns.iter().flat_map(|mark| [mark.stamp, mark.amount])) {
            packed.extend_from_slice(&number.to_le_bytes());
        }
    }
    call.arg(caller.time.map(|time| time.to_string()).unwrap_or_default()).arg(caller.node).arg(packed);
    redis.call(async { unpack(&call.invoke_async::<Vec<u8>>(&mut connection).await?, batch.len()) }).await
}

fn unpack(mut packed: &[u8], count: usize) -> RedisResult<Vec<Answer>> {
    let mut next = || packed.try_get_f64_le().map_err(std::io::Error::from);
    let time = next()?;
    let answers = (0..count).map(|_| {
        let (granted, leased, left, next_free, clear) = (next()?, next()?, next()?, next()?, next()?);
        let stamps = (0..next()? as usize).map(|_| next()).collect::<Result<_, _>>()?;
        Ok(Answer { time, granted, leased, left, next: next_free, clear, stamps })
    });
    answers.collect()
}
