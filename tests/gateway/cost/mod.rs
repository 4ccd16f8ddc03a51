//! Costs that only the response knows.

mod fleet;
mod llm;
mod model;
mod sources;

use crate::support::*;

/// A file whose route `api` has a monthly quota with this `cost`, between `before` and `after`. See [`left`].
fn budget(
    uri: impl std::fmt::Display,
    limit: u64,
    cost: &str,
    [before, after]: [&str; 2],
) -> String {
    let quota = |cost: &str| {
        format!(
            "{{name: Quota, args: {{name: budget, limit: {limit}, period: month, cost: {cost}}}}}"
        )
    };
    let filters = [before, &quota(cost), after].join(",");
    format!(
        "routes:
- {{id: left, uri: 'no://op', predicates: [Path=/left], filters: [{}, 'SetResponseHeader=Free, 0']}}
- {{id: api, uri: '{uri}', predicates: [Path=/**], filters: [{}]}}\n",
        quota("'header:Free'"),
        filters.trim_matches(','),
    )
}

const ALONE: [&str; 2] = ["", ""];

/// What is left of the [`budget`], by a request that reserves 1 and costs nothing.
fn left(gateway: &Gateway) -> u64 {
    let response = gateway.get("/left");
    let header = response.header("ratelimit");
    let remaining = header.split(";r=").nth(1).unwrap().split(';').next();
    remaining.unwrap().parse::<u64>().unwrap() + u64::from(response.status == 200)
}

#[track_caller]
fn await_left(gateway: &Gateway, expected: u64) {
    let deadline = std::time::Instant::now() + TIMEOUT / 2;
    until("the budget is settled", || {
        let found = left(gateway);
        assert!(
            found == expected || std::time::Instant::now() < deadline,
            "{found} left, not {expected}"
        );
        found == expected
    });
}

/// The `cost` in the access log of the request with this `X-Request-Id`.
#[track_caller]
fn logged_cost(gateway: &Gateway, id: &str) -> serde_json::Value {
    gateway.logged(|line| line["requestId"] == id)["cost"].clone()
}

/// Answers with the `Cost` header that the request's `Pay` names, and waits at the gate if the path has `hold`.
fn charging(gate: &Gate) -> Backend {
    let gate = gate.clone();
    Backend::new(move |request, connection| {
        if request.target().contains("hold") {
            gate.wait();
        }
        let cost = request.header("pay");
        connection.send(format!(
            "HTTP/1.1 200 OK\r\nCost: {cost}\r\nContent-Length: 2\r\n\r\nok"
        ));
    })
}

fn pay(gateway: &Gateway, cost: impl std::fmt::Display) -> u16 {
    gateway.get_with("/", &[&format!("Pay: {cost}")]).status
}

const STREAM_HEAD: &str = "HTTP/1.1 200 OK\r\nContent-Type: text/event-stream; charset=utf-8\r\nTransfer-Encoding: chunked\r\n\r\n";

fn chunk(data: impl AsRef<[u8]>) -> Vec<u8> {
    let data = data.as_ref();
    [format!("{:x}\r\n", data.len()).as_bytes(), data, b"\r\n"].concat()
}
