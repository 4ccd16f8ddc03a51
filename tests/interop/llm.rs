//! OpenAI's and Anthropic's SDKs call a real model in llama.cpp, through a gateway that charges its tokens.

use std::process::{Child, Command, Stdio};

use serde_json::Value;

use crate::oracle::in_repository;
use crate::support::*;

const BUDGET: u64 = 10_000;

struct Llama(Child);

impl Llama {
    fn start(port: u16) -> Self {
        let child = Command::new(in_repository("target/llm/llama/bin/llama-server"))
            .args("--host 127.0.0.1 --threads 1 --ctx-size 512 --parallel 1 --embeddings --pooling mean".split(' '))
            .args(["--port", &port.to_string(), "--model"])
            .arg(in_repository("target/llm/model.gguf"))
            .stderr(Stdio::null())
            .spawn();
        let llama = Self(child.expect("`scripts/install-model` installs llama.cpp"));
        until("the model is loaded", || {
            let stream = std::net::TcpStream::connect(("127.0.0.1", port));
            stream.is_ok_and(|stream| Connection::over(stream).get("/health").status == 200)
        });
        llama
    }
}

impl Drop for Llama {
    fn drop(&mut self) {
        self.0.kill().ok();
        self.0.wait().ok();
    }
}

#[test]
fn the_charge_equals_the_usage_that_the_sdks_are_told() {
    let port = free_port();
    let _llama = Llama::start(port);
    let redis = Redis::start();
    let quota =
        format!("{{name: Quota, args: {{limit: {BUDGET}, period: month, cost: llm-tokens}}}}");
    let gateway =
        Gateway::start(&(redis.section("") + &route(format!("http://127.0.0.1:{port}"), &quota)));
    let output = Command::new(in_repository("target/llm/python/bin/python"))
        .arg(in_repository("tests/interop/llm/client.py"))
        .arg(format!("http://127.0.0.1:{}", gateway.port))
        .output()
        .unwrap();
    assert!(
        output.status.success(),
        "{}",
        String::from_utf8_lossy(&output.stderr)
    );

    let calls: Vec<Value> = serde_json::Deserializer::from_slice(&output.stdout)
        .into_iter()
        .map(Result::unwrap)
        .collect();
    assert_eq!(calls.len(), 9);
    let mut total = 0;
    for call in &calls {
        // The call that asks for no usage is the first one again, and the model gives the same answer.
        let told = if call["tokens"].is_null() {
            &calls[0]
        } else {
            call
        };
        let line = gateway.logged(|line| line["requestId"] == call["id"]);
        println!("{call} cost {}", line["cost"]);
        assert_eq!(
            (&line["cost"], &call["text"]),
            (&told["tokens"], &told["text"])
        );
        total += told["tokens"].as_u64().unwrap();
    }
    assert_eq!(
        gateway.metric("tidegate_limiter_cost_total", &[]),
        total as f64
    );
    until("the quota has had exactly that", || {
        let buckets = gateway.admin("GET /api/limits/api/127.0.0.1", "").json();
        buckets["buckets"][0]["remaining"] == BUDGET - total
    });
}
