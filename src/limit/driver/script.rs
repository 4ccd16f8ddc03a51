//! Calls the limiter scripts. `lua/batch.lua` describes the format.

use std::sync::{Arc, LazyLock};

use bytes::{Buf, BufMut};
use redis::Cmd;

use crate::limit::BucketId;
use crate::limit::algorithm::{AlgorithmKind, Mark};
use crate::limit::shared::question::{Answer, Question};
use crate::redis::{CallError, Redis, Script, Server};

/// In the order of [`AlgorithmKind`].
const ALGORITHMS: [&str; 5] = [
    include_str!("../../../lua/token_bucket.lua"),
    include_str!("../../../lua/leaky_bucket.lua"),
    include_str!("../../../lua/sliding_window.lua"),
    include_str!("../../../lua/quota.lua"),
    include_str!("../../../lua/concurrency.lua"),
];
const QUESTION_BYTES: usize = 12 * size_of::<f64>();

static FOR_MANY_KEYS: LazyLock<[Script; 5]> =
    LazyLock::new(|| ALGORITHMS.map(|code| Script::new(&assemble(code))));
/// Some proxies of a sharded Redis want to see `KEYS[n]`, with a number, in each call.
static FOR_ONE_KEY: LazyLock<[Script; 5]> = LazyLock::new(|| {
    let literal = |code: String| {
        code.replace("unpack(KEYS)", "KEYS[1]")
            .replace("KEYS[index]", "KEYS[1]")
    };
    ALGORITHMS.map(|code| Script::new(&literal(assemble(code))))
});

fn assemble(algorithm: &str) -> String {
    [
        include_str!("../../../lua/state.lua"),
        algorithm,
        include_str!("../../../lua/batch.lua"),
    ]
    .concat()
}

/// On Redis's clock.
#[derive(Clone, Copy)]
pub struct Caller {
    pub node: u64,
    /// The time to use in place of Redis's.
    pub time: Option<f64>,
    /// A call that arrives later does nothing.
    pub deadline: Option<f64>,
}

/// Runs one script for keys of one kind. There is an answer for each, or none at all.
pub async fn run(
    redis: &Redis,
    server: &Arc<Server>,
    caller: Caller,
    kind: AlgorithmKind,
    batch: &[(&BucketId, &Question)],
) -> Result<Vec<Answer>, CallError> {
    let scripts = if redis.is_sharded() && batch.len() == 1 {
        &FOR_ONE_KEY
    } else {
        &FOR_MANY_KEYS
    };
    let mut packed = Vec::with_capacity((batch.len() + 1) * QUESTION_BYTES);
    packed.put_f64_le(caller.node as f64);
    packed.put_f64_le(caller.deadline.unwrap_or(0.0));
    for (_, question) in batch {
        pack(question, &mut packed);
    }
    let add_arguments = |command: &mut Cmd| {
        command.arg(batch.len());
        for (slot, _) in batch {
            command.arg(slot.redis_key(&redis.settings.key_prefix));
        }
        command.arg(caller.time.map(|time| time.to_string()).unwrap_or_default());
        command.arg(packed.as_slice());
    };
    let reply: Vec<u8> = redis
        .eval_on(server, &scripts[kind as usize], &add_arguments)
        .await?;
    unpack(&reply, batch.len()).map_err(|_| CallError::Failed)
}

fn pack(question: &Question, packed: &mut Vec<u8>) {
    let mut put = |numbers: &[f64]| numbers.iter().for_each(|number| packed.put_f64_le(*number));
    let length = |marks: &[Mark]| marks.len() as f64;
    put(&[
        f64::from(question.action as u8),
        question.capacity,
        question.parameters[0],
        question.parameters[1],
        question.need,
        question.want,
        question.keep,
        question.seen,
        question.seen_at,
        question.seen_until,
        length(&question.returns),
        f64::from(question.recovery.is_some()),
    ]);
    if let Some(recovery) = &question.recovery {
        put(&[
            f64::from(recovery.is_doubted),
            recovery.leased_to_others,
            recovery.paid_total,
            length(&recovery.seen),
            length(&recovery.owed),
        ]);
        for mark in recovery.seen.iter().chain(&recovery.owed) {
            put(&[mark.stamp, mark.amount]);
        }
    }
    for mark in &question.returns {
        put(&[mark.stamp, mark.amount]);
    }
}

fn unpack(mut packed: &[u8], count: usize) -> Result<Vec<Answer>, bytes::TryGetError> {
    let mut next = || packed.try_get_f64_le();
    let time = next()?;
    let mut answers = Vec::with_capacity(count);
    for _ in 0..count {
        answers.push(Answer {
            time,
            granted: next()?,
            leased: next()?,
            left: next()?,
            in_use: next()?,
            leased_to_others: next()?,
            next: next()?,
            clear: next()?,
            stamps: (0..next()? as usize)
                .map(|_| next())
                .collect::<Result<_, _>>()?,
        });
    }
    Ok(answers)
}
