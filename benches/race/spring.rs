//! The races against Spring Cloud Gateway. Both gateways read the same file.

use std::time::Duration;

use anyhow::{Result, ensure};

use crate::contender::{Contender, spring, tidegate};
use crate::process::status_of;
use crate::protocols::{SECRET, bearer_token};
use crate::races::Race;

const LIMITER: &str = "
        - name: RequestRateLimiter
          args:
            key-resolver: '#{@apiKeyResolver}'
            redis-rate-limiter.replenishRate: 1000
            redis-rate-limiter.burstCapacity: 2000";
const REDIS: &str = "spring.data.redis: {host: 127.0.0.1, port: @REDIS@}
key-resolvers: {apiKeyResolver: 'header:X-Api-Key'}
";

/// `settings`, and a route with these filters.
fn file(settings: &str, uri: &str, filters: &str) -> String {
    format!(
        "{settings}spring.cloud.gateway.server.webflux:
  trusted-proxies: '10\\..*'
  routes:
    - id: fallback
      uri: no://op
      predicates: [Path=/fallback]
      filters: [SetStatus=503]
    - id: api
      uri: {uri}
      predicates: [Path=/api/**]
      filters: {filters}
"
    )
}

fn plain(upstream: u16) -> String {
    file("", &format!("http://127.0.0.1:{upstream}"), "[]")
}

fn guarded(upstream: u16) -> String {
    let settings = format!(
        "{REDIS}spring.cloud.discovery.client.simple.instances:
  items:
    - uri: http://127.0.0.1:{upstream}
    - uri: http://127.0.0.2:{upstream}
resilience4j.timelimiter.configs.default.timeoutDuration: 10s
"
    );
    let filters = format!(
        "
        - StripPrefix=1
        - name: Jwt
          args: {{secret: {SECRET}}}{LIMITER}
        - name: CircuitBreaker
          args: {{name: items, fallbackUri: 'forward:/fallback'}}
        - Retry=2"
    );
    file(&settings, "lb://items", &filters)
}

fn both(file: &str) -> Vec<Contender> {
    vec![spring(file), tidegate(file)]
}

pub fn races(upstream: u16) -> Vec<Race> {
    let limited = file(REDIS, &format!("http://127.0.0.1:{upstream}"), LIMITER);
    let with_redis = |race| Race {
        keys: 1000,
        settle: Duration::from_secs(2),
        ..race
    };
    vec![
        Race::new("Spring: plain proxy", both(&plain(upstream))),
        with_redis(Race::new(
            "Spring: RequestRateLimiter on Redis",
            both(&limited),
        )),
        with_redis(Race {
            header: bearer_token(),
            ..Race::new("Spring: a guarded route", both(&guarded(upstream)))
        }),
    ]
}

pub fn time_to_first_answer(upstream: u16) -> Result<()> {
    println!("\n| From the start to the first answer, on one core | ms |\n|---|--:|");
    for contender in both(&plain(upstream)) {
        let running = contender.start()?;
        ensure!(
            status_of(running.port, "/api/items")? == 200,
            "{} did not serve its route",
            running.name
        );
        println!(
            "| {} | {} |",
            running.name,
            running.started.elapsed().as_millis()
        );
    }
    Ok(())
}
