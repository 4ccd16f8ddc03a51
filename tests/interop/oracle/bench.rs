//! The client on one side of a gateway, and the backend on the other.

use std::collections::HashMap;
use std::net::{SocketAddr, TcpListener};
use std::sync::{Arc, LazyLock, Mutex};
use std::time::Duration;

use fancy_regex::Regex;
use serde_json::json;
use socket2::{Domain, Socket, Type};

use super::corpus::{CASE_HEADER, Case, Request, Suite};
use super::message::{Message, Outcome};
use crate::support::{self, Connection, Redis};

const CLIENT_THREADS: usize = 4;
const USUAL_ANSWER: &str = "200 | | ok";
/// How long the answer `slow` takes: well over the second that Spring's breaker allows.
const SLOW: Duration = Duration::from_secs(3);

/// What the backend is to answer for one request, and what it has got.
struct Script {
    answers: Vec<String>,
    calls: Vec<support::Message>,
}

/// By the name of the case.
type Scripts = Arc<Mutex<HashMap<String, Script>>>;

pub struct Bench {
    backend: SocketAddr,
    /// Bound but not listening, so that it refuses connections and nothing else can take its port.
    closed: Socket,
    redis: Redis,
    scripts: Scripts,
}

impl Bench {
    pub fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let backend = listener.local_addr().unwrap();
        let closed = Socket::new(Domain::IPV4, Type::STREAM, None).unwrap();
        let any_port = SocketAddr::from(([127, 0, 0, 1], 0));
        closed.bind(&any_port.into()).unwrap();
        let scripts = Scripts::default();
        let shared = scripts.clone();
        std::thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let scripts = shared.clone();
                std::thread::spawn(move || serve(Connection::over(stream), &scripts));
            }
        });
        Self {
            backend,
            closed,
            redis: Redis::start(),
            scripts,
        }
    }

    /// The configuration that both gateways get.
    pub fn file(&self, suite: &Suite, cases: &[&Case]) -> String {
        let routes: Vec<_> = cases.iter().flat_map(|case| case.definitions()).collect();
        let routes = json!({"spring.cloud.gateway.server.webflux.routes": routes});
        let routes = serde_yaml::to_string(&routes).unwrap();
        self.fill(&format!("{}---\n{routes}", suite.settings))
    }

    fn fill(&self, text: &str) -> String {
        let closed = self.closed.local_addr().unwrap().as_socket().unwrap();
        text.replace("BACKEND", &self.backend.to_string())
            .replace("CLOSED", &closed.to_string())
            .replace("REDIS_PORT", &self.redis.port.to_string())
    }

    /// Sends each case's requests to the gateway on `port`, and returns their outcomes, case by case.
    pub fn play(&self, cases: &[&Case], port: u16) -> Vec<Vec<Outcome>> {
        self.redis.try_call::<()>("FLUSHALL").unwrap();
        let play_case = |case: &&Case| -> Vec<Outcome> {
            let mut connection = Connection::to(port);
            let requests = case.requests.iter();
            requests
                .map(|request| self.exchange(case, request, port, &mut connection))
                .collect()
        };
        std::thread::scope(|scope| {
            let threads: Vec<_> = cases
                .chunks(cases.len().div_ceil(CLIENT_THREADS))
                .map(|share| scope.spawn(move || share.iter().map(play_case).collect::<Vec<_>>()))
                .collect();
            threads
                .into_iter()
                .flat_map(|thread| thread.join().unwrap())
                .collect()
        })
    }

    fn exchange(
        &self,
        case: &Case,
        request: &Request,
        port: u16,
        connection: &mut Connection,
    ) -> Outcome {
        let script = Script {
            answers: request.answers.iter().map(|text| self.fill(text)).collect(),
            calls: Vec::new(),
        };
        self.scripts
            .lock()
            .unwrap()
            .insert(case.name.clone(), script);

        let mut message = Message::parse(&self.fill(&request.message.to_string()));
        if message.header("host").is_none() {
            let host = ("Host".to_owned(), request.host().to_owned());
            message.headers.insert(0, host);
        }
        message
            .headers
            .push((CASE_HEADER.to_owned(), case.name.clone()));
        if !message.body.is_empty() {
            add_length(&mut message);
        }
        connection.send(head(&format!("{} HTTP/1.1", message.start), &message) + &body(&message));
        let response = if message.method() == "HEAD" {
            connection.read_head()
        } else {
            connection.try_read()
        };
        let response =
            response.unwrap_or_else(|| panic!("{}: no whole response to {message}", case.name));

        let script = self.scripts.lock().unwrap().remove(&case.name).unwrap();
        // A gateway may close the connection after a refusal, and Spring after it has dropped a body for a 204.
        // Otherwise it is kept: if a client leaves just as its response ends, Spring may fail another's request.
        let may_close = script.calls.is_empty() || response.status == 204;
        if may_close || response.header("connection") == "close" {
            *connection = Connection::to(port);
        }
        let calls = script.calls.iter();
        Outcome {
            calls: calls.map(|call| self.observe(call, case)).collect(),
            response: self.observe(&response, case),
        }
    }

    /// Leaves out what belongs to one connection or one moment, and sorts the headers by name.
    fn observe(&self, seen: &support::Message, case: &Case) -> Message {
        static CLIENT_PORT: LazyLock<Regex> = LazyLock::new(|| regex(r"127\.0\.0\.1:\d+"));
        static STAMP: LazyLock<Regex> =
            LazyLock::new(|| regex(r#""(timestamp|requestId)":"[^"]+""#));
        static NUMBER: LazyLock<Regex> = LazyLock::new(|| regex(r"\d+"));

        let backend = self.backend.to_string();
        let mut headers = Vec::new();
        for (name, value) in &seen.headers {
            let name = name.to_ascii_lowercase();
            if is_framing(&name, value) || name.eq_ignore_ascii_case(CASE_HEADER) {
                continue;
            }
            let value = value.replace(&backend, "BACKEND");
            let mut value = CLIENT_PORT.replace(&value, "CLIENT").into_owned();
            if case.timed.contains(&name) {
                value = NUMBER.replace_all(&value, "N").into_owned();
            }
            headers.push((name, value));
        }
        headers.sort_by(|left, right| left.0.cmp(&right.0));
        let start = match seen.first_line.strip_suffix(" HTTP/1.1") {
            Some(method_and_target) => method_and_target,
            None => seen.first_line.split(' ').nth(1).unwrap(),
        };
        Message {
            start: start.to_owned(),
            headers,
            body: STAMP.replace_all(&seen.text(), r#""$1":"""#).into_owned(),
        }
    }
}

fn regex(source: &str) -> Regex {
    Regex::new(source).unwrap()
}

fn is_framing(name: &str, value: &str) -> bool {
    matches!(
        (name, value),
        ("content-length" | "date", _)
            | ("transfer-encoding", "chunked")
            | ("connection", "keep-alive" | "close")
    )
}

fn serve(mut connection: Connection, scripts: &Scripts) {
    // Closing an idle connection could cross a gateway's next call.
    connection.0.get_ref().set_read_timeout(None).unwrap();
    while let Some(call) = connection.try_read() {
        let is_head = call.first_line.starts_with("HEAD ");
        let Some(answer) = take_call(call, scripts) else {
            return;
        };
        let mut answer = match answer.as_str() {
            "silence" => continue,
            "slow" => {
                std::thread::sleep(SLOW);
                Message::parse(USUAL_ANSWER)
            }
            text => Message::parse(text),
        };
        if !matches!(answer.start.as_str(), "204" | "304") {
            add_length(&mut answer);
        }
        let mut bytes = head(&format!("HTTP/1.1 {} Scripted", answer.start), &answer);
        if !is_head {
            bytes += &body(&answer);
        }
        connection.send(bytes);
    }
}

/// Notes the call, and returns its answer. `None` if its request is over.
fn take_call(call: support::Message, scripts: &Scripts) -> Option<String> {
    let mut scripts = scripts.lock().unwrap();
    let script = scripts.get_mut(&call.header(CASE_HEADER))?;
    let answers = &script.answers;
    let answer = answers.get(script.calls.len()).or(answers.last());
    let answer = answer.map_or(USUAL_ANSWER, String::as_str).to_owned();
    script.calls.push(call);
    Some(answer)
}

fn is_chunked(message: &Message) -> bool {
    message.header("transfer-encoding").is_some()
}

fn add_length(message: &mut Message) {
    if !is_chunked(message) {
        let length = message.body.len().to_string();
        message.headers.push(("Content-Length".to_owned(), length));
    }
}

fn head(first_line: &str, message: &Message) -> String {
    let mut head = format!("{first_line}\r\n");
    for (name, value) in &message.headers {
        head += &format!("{name}: {value}\r\n");
    }
    head + "\r\n"
}

fn body(message: &Message) -> String {
    if is_chunked(message) {
        format!("{:x}\r\n{}\r\n0\r\n\r\n", message.body.len(), message.body)
    } else {
        message.body.clone()
    }
}
