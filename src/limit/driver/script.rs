//! Calls the limiter scripts. `lua/batch.lua` describes the format.

use std::sync::{Arc, LazyLock};

use bytes::{Buf, BufMut};
use redis::Cmd;
use smallvec::SmallVec;

use crate::limit::algorithm::{AlgorithmKind, Mark};
use crate::limit::shared::query::{KeyQuery, KeyReply, Version};
use crate::limit::{Amount, BucketId, Micros};
use crate::redis::{CallError, Redis, Script, Server};

/// In the order of [`AlgorithmKind`].
const ALGORITHMS: [&str; 5] = [
    include_str!("../../../lua/token_bucket.lua"),
    include_str!("../../../lua/leaky_bucket.lua"),
    include_str!("../../../lua/sliding_window.lua"),
    include_str!("../../../lua/quota.lua"),
    include_str!("../../../lua/concurrency.lua"),
];
/// The size of a query with no marks.
const QUERY_BYTES: usize = 13 * size_of::<f64>();
/// What the script takes in place of `lease_wanted`, to leave the lease as it is.
const LEASE_UNCHANGED: Amount = Amount(-1.0);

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

/// Who calls, and when. The times are on Redis's clock.
#[derive(Clone, Copy)]
pub struct CallingNode {
    pub node: u64,
    /// The time to use in place of Redis's.
    pub time: Option<Micros>,
    /// A call that arrives later does nothing.
    pub deadline: Option<Micros>,
}

/// Runs one script for keys of one kind. There is a reply for each, or none at all.
pub async fn run(
    redis: &Redis,
    server: &Arc<Server>,
    caller: CallingNode,
    kind: AlgorithmKind,
    batch: &[(&BucketId, &KeyQuery)],
) -> Result<Vec<KeyReply>, CallError> {
    let scripts = if redis.is_sharded() && batch.len() == 1 {
        &FOR_ONE_KEY
    } else {
        &FOR_MANY_KEYS
    };
    let mut packed = Vec::with_capacity((batch.len() + 1) * QUERY_BYTES);
    packed.put_f64_le(caller.node as f64);
    packed.put_f64_le(caller.deadline.unwrap_or(Micros::ZERO).0);
    for (_, query) in batch {
        pack(query, &mut packed);
    }
    let add_arguments = |command: &mut Cmd| {
        command.arg(batch.len());
        for (id, _) in batch {
            command.arg(id.redis_key(&redis.settings.key_prefix));
        }
        command.arg(
            caller
                .time
                .map(|time| time.0.to_string())
                .unwrap_or_default(),
        );
        command.arg(packed.as_slice());
    };
    let reply: Vec<u8> = redis
        .eval_on(server, &scripts[kind as usize], &add_arguments)
        .await?;
    unpack(&reply, batch.len()).map_err(|_| CallError::Failed)
}

fn pack(query: &KeyQuery, packed: &mut Vec<u8>) {
    let mut put = |numbers: &[f64]| {
        for number in numbers {
            packed.put_f64_le(*number);
        }
    };
    let length = |marks: &[Mark]| marks.len() as f64;
    put(&[
        f64::from(query.action as u8),
        query.capacity.0,
        query.parameters[0],
        query.parameters[1],
        query.requested.0,
        query.lease_wanted.unwrap_or(LEASE_UNCHANGED).0,
        query.still_held.0,
        query.seen.0,
        query.seen_at.0,
        query.seen_until.0,
        query.seen_version.0,
        length(&query.returns),
        f64::from(query.recovery.is_some()),
    ]);
    if let Some(recovery) = &query.recovery {
        put(&[
            f64::from(recovery.is_doubted),
            recovery.leased_to_others.0,
            recovery.paid_total.0,
            length(&recovery.seen),
            length(&recovery.owed),
        ]);
        for mark in recovery.seen.iter().chain(&recovery.owed) {
            put(&[mark.stamp.0, mark.amount.0]);
        }
    }
    for mark in &query.returns {
        put(&[mark.stamp.0, mark.amount.0]);
    }
}

fn unpack(mut packed: &[u8], count: usize) -> Result<Vec<KeyReply>, bytes::TryGetError> {
    let mut next = || packed.try_get_f64_le();
    let time = Micros(next()?);
    let mut replies = Vec::with_capacity(count);
    for _ in 0..count {
        let mut reply = KeyReply {
            time,
            granted: Amount(next()?),
            leased: Amount(next()?),
            left: Amount(next()?),
            in_use: Amount(next()?),
            leased_to_others: Amount(next()?),
            next_free_in: Micros(next()?),
            all_free_in: Micros(next()?),
            version: Version(next()?),
            stamps: SmallVec::new(),
        };
        let stamp_count = next()? as usize;
        for _ in 0..stamp_count {
            reply.stamps.push(Micros(next()?));
        }
        replies.push(reply);
    }
    Ok(replies)
}
