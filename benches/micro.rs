//! Microbenchmarks of routing, the limiters, balancing and IDs: `cargo bench --bench micro`.

use std::sync::Arc;

use divan::Bencher;
use futures_util::FutureExt;
use tidegate::internals::limit::{Amount, BucketId};
use tidegate::internals::message::{Key, Peer, Request};
use tidegate::internals::route::{Compiled, load};
use tidegate::internals::upstream::Upstream;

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
    compile_file(format!(
        "routes:\n{}",
        (0..count).map(route).collect::<String>()
    ))
}

fn compile_file(file: String) -> Compiled {
    load(
        tidegate::internals::config::Report::new("bench"),
        Ok(file.into()),
        &[],
        &tidegate::internals::route::Catalog::built_in(),
        None,
    )
    .expect("the file is valid")
}

/// Finds the last of `COUNT` routes.
#[divan::bench(consts = [1, 100, 10_000], args = ["Path=/s#/**", "Path=/s#/{id}/items", "Host=**.t#.example.com", "Header=Tenant, t#"])]
fn route<const COUNT: usize>(bencher: Bencher, predicate: &str) {
    let table = compile(COUNT, predicate, "").table;
    let last = COUNT - 1;
    let headers = [
        ("host", format!("www.t{last}.example.com")),
        ("tenant", format!("t{last}")),
    ];
    let headers = headers
        .into_iter()
        .map(|(name, value)| {
            (
                name,
                tidegate::internals::message::headers::text_value(&value),
            )
        })
        .collect();
    let uri = format!("/s{last}/42/items")
        .parse()
        .expect("the path is valid");
    let mut request = Request::new(
        Arc::new(Peer::new(([10, 0, 0, 1], 1).into(), false)),
        http::Method::GET,
        uri,
        headers,
    );
    bencher.bench_local(|| {
        request.ctx.variables.clear();
        assert!(table.find(&mut request).is_ok());
    });
}

/// One decision in memory, over `KEYS` keys.
#[divan::bench(consts = [1, 100_000], args = ["TokenBucket=100/s", "LeakyBucket=100/s", "'SlidingWindow=100, 1s'", "'Quota=100, day'"])]
fn decide<const KEYS: u32>(bencher: Bencher, filter: &str) {
    let Compiled { table, runtime, .. } = compile(1, "Path=/**", filter);
    let rule = &table.routes[0].limiters[0];
    let slots: Vec<BucketId> = (0..KEYS)
        .map(|key| rule.usual_bucket(Key::from(key.to_string())).0)
        .collect();
    let (_, limit) = rule.usual_bucket(Key::default());
    let mut turns = slots.iter().cycle();
    bencher.bench_local(|| {
        turns.next().and_then(|slot| {
            runtime
                .protection
                .limits
                .take(slot, limit, Amount::ONE)
                .now_or_never()
        })
    });
}

/// Picks one of `COUNT` instances, for a client that is new each time.
#[divan::bench(consts = [2, 1000], args = ["round-robin", "least-requests", "peak-ewma", "consistent-hash, key: ip"], sample_size = 10_000)]
fn pick<const COUNT: usize>(bencher: Bencher, balance: &str) {
    let instances: Vec<_> = (1..=COUNT)
        .map(|port| format!("'http://10.0.0.1:{port}'"))
        .collect();
    let file = format!(
        "routes: []\nservices: {{api: {{balance: {balance}, instances: [{}]}}}}",
        instances.join(",")
    );
    let Some((_, Upstream::Service(service))) = compile_file(file).table.services.pop_first()
    else {
        return;
    };
    let mut request = Request::new(
        Arc::new(Peer::new(([10, 0, 0, 1], 1).into(), false)),
        http::Method::GET,
        "/".parse().expect("it is a path"),
        Default::default(),
    );
    let mut client = 0_u32;
    bencher.bench_local(|| {
        client += 1;
        request.ctx.client_ip = client.to_be_bytes().into();
        assert!(service.pick(&request, &[], 1).is_some());
    });
}

/// A million IDs on one thread, the database's grants included.
#[divan::bench(args = ["segment", "snowflake"], sample_count = 30, sample_size = 1)]
fn ids(bencher: Bencher, kind: &str) {
    const COUNT: usize = 1_000_000;
    let folder = tempfile::tempdir().expect("there is a temporary folder");
    let Compiled { runtime, .. } = compile_file(format!(
        "routes: []\ndatabase: sqlite://{}/ids.db",
        folder.path().display()
    ));
    let thread = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()
        .expect("there is a runtime");
    let sequence = runtime.ids.segments.of("bench").expect("the key is sound");
    let take = async |is_segment: bool| {
        for _ in 0..COUNT {
            divan::black_box(if is_segment {
                sequence.next().await
            } else {
                runtime.ids.snowflake.next().await
            })
            .expect("there is an ID");
        }
    };
    bencher
        .counter(COUNT)
        .bench_local(|| thread.block_on(take(kind == "segment")));
}
