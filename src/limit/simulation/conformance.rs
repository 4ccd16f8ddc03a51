//! Holds the simulated Redis to the real scripts.

use super::outcome::Exchange;
use super::scenario::{KINDS, rough};
use super::world::World;
use crate::config::Report;
use crate::limit::BucketId;
use crate::limit::driver::script::{self, CallingNode};
use crate::limit::shared::query::KeyReply;

/// A Redis server that is killed when this is dropped.
struct RealRedis(std::process::Child);

impl Drop for RealRedis {
    fn drop(&mut self) {
        self.0.kill().ok();
        self.0.wait().ok();
    }
}

#[tokio::test]
async fn the_simulated_redis_answers_as_the_real_scripts_do() {
    let port = std::net::TcpListener::bind("127.0.0.1:0")
        .unwrap()
        .local_addr()
        .unwrap()
        .port();
    let mut command = std::process::Command::new("redis-server");
    command
        .args([
            "--bind",
            "127.0.0.1",
            "--save",
            "",
            "--port",
            &port.to_string(),
        ])
        .stdout(std::process::Stdio::null());
    let mut real = RealRedis(
        command
            .spawn()
            .expect("redis-server is needed; `make test` installs it"),
    );
    while std::net::TcpStream::connect(("127.0.0.1", port)).is_err() {
        assert!(real.0.try_wait().unwrap().is_none(), "Redis has exited");
        tokio::time::sleep(std::time::Duration::from_millis(10)).await;
    }
    let yaml = format!("redis: {{host: 127.0.0.1, port: {port}, timeout: 30s}}\nroutes: []");
    let compiled = crate::route::load(
        Report::new("test"),
        Ok(yaml.into()),
        &[],
        &crate::route::Catalog::built_in(),
        None,
    )
    .unwrap();
    let redis = compiled.runtime.protection.limits.redis.clone().unwrap();
    let server = redis.masters().remove(0);

    for seed in 0..60 {
        let kind = KINDS[seed as usize % KINDS.len()];
        let outcome = World::new(&rough(kind, seed)).recorded().play();
        let mut lives = 0;
        for exchange in &outcome.exchanges {
            // A real server cannot be put back so easily.
            let Exchange::Answered {
                node,
                query,
                answer: expected,
                was_missing,
            } = exchange
            else {
                break;
            };
            lives += u32::from(*was_missing);
            let id = BucketId {
                kind,
                limiter: seed.to_string().into(),
                key: lives.to_string().into(),
            };
            let caller = CallingNode {
                node: *node,
                time: Some(expected.time),
                deadline: None,
            };
            let actual = script::run(&redis, &server, caller, kind, &[(&id, query.as_ref())])
                .await
                .unwrap()
                .remove(0);
            let numbers = |answer: &KeyReply| {
                let amounts = [
                    answer.granted,
                    answer.leased,
                    answer.left,
                    answer.in_use,
                    answer.leased_to_others,
                ];
                let mut numbers = Vec::from(amounts.map(|amount| amount.0));
                numbers.extend([answer.next_free_in.as_secs(), answer.all_free_in.as_secs()]);
                numbers.extend(answer.stamps.iter().map(|stamp| stamp.0));
                numbers
            };
            let is_close = |(a, b): (f64, f64)| (a - b).abs() < 1e-3;
            let expected_numbers = numbers(expected);
            let actual_numbers = numbers(&actual);
            let is_alike = expected_numbers.len() == actual_numbers.len()
                && expected_numbers
                    .into_iter()
                    .zip(actual_numbers)
                    .all(is_close);
            assert!(
                is_alike,
                "seed {seed}: {query:?}\nsimulated: {expected:?}\nreal: {actual:?}"
            );
        }
    }
}
