//! Microbenchmarks of routing and the limiters: `cargo bench --bench micro`.

use std::sync::Arc;

use divan::Bencher;
use futures_util::FutureExt;
use tidegate::limit::Slot;
use tidegate::message::{Key, Peer, Request};
use tidegate::route::{Compiled, load};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() {
    divan::main();
}

fn compile(count: usize, predicate: &str, filter: &str) -> Compiled {
    let route = |n: usize| {
        format!(
            "- {{id: r{n}, uri: 'no://op', predicates: ['{}'], filters: [{filter}]}}\n",
            predicate.replace('#', &n.to_string())
        )
    };
    load(
        tidegate::config::Report::new("bench"),
        Ok(format!("routes:\n{}", (0..count).map(route).collect::<String>()).into()),
        &[],
        None,
    )
    .expect("the routes are valid")
}

/// Finds the last of `COUNT` routes.
#[divan::bench(consts = [1, 100, 10_000], args = ["Path=/s#/**", "Path=/s#/{id}/items", "Host=**.t#.example.com", "Header=Tenant, t#"])]
fn route<const COUNT: usize>(bencher: Bencher, predicate: &str) {
    let (table, last) = (compile(COUNT, predicate, "").table, COUNT - 1);
    let headers = [("host", format!("www.t{last}.example.com")), ("tenant", format!("t{last}"))];
    let headers = headers.into_iter().filter_map(|(name, value)| name.parse().ok().zip(value.parse().ok())).collect();
    let uri = format!("/s{last}/42/items").parse().expect("the path is valid");
    let mut request =
        Request::new(Arc::new(Peer::new(([10, 0, 0, 1], 1).into(), false)), http::Method::GET, uri, headers);
    bencher.bench_local(|| {
        request.ctx.variables.clear();
        assert!(table.find(&mut request).is_some());
    });
}

/// One decision in memory, over `KEYS` keys.
#[divan::bench(consts = [1, 100_000], args = ["TokenBucket=100/s", "LeakyBucket=100/s", "'SlidingWindow=100, 1s'", "'Quota=100, day'"])]
fn decide<const KEYS: u32>(bencher: Bencher, filter: &str) {
    let Compiled { table, runtime, .. } = compile(1, "Path=/**", filter);
    let rule = &table.routes[0].limiters[0];
    let slots: Vec<Slot> = (0..KEYS).map(|key| rule.slot(Key::from(key.to_string()))).collect();
    let (limit, mut turns) = (rule.limit_of(&slots[0].key).expect("there is no override"), slots.iter().cycle());
    bencher
        .bench_local(|| turns.next().and_then(|slot| runtime.protection.limits.take(slot, limit, 1.0).now_or_never()));
}
