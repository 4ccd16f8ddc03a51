//! Stands in for Redis, for other services and for the upstream, and records what they were asked.

use std::collections::VecDeque;

use bytes::Bytes;
use log::Level;
use parking_lot::Mutex;
use serde_json::Value;

use super::expect::{Comparison, Forwarded, Message, Record};
use super::file::{Case, GivenResponse, HttpStandIn, RedisStandIn, Time};
use crate::message::{BoxFuture, Failure, Outcome, Principal, Request, Router, Target};
use crate::script::api::{HttpCall, HttpReply};
use crate::script::outside::{Outside, Reply};

/// In a command, it stands for any one word.
const ANY_WORD: &str = "*";
const UNEXPECTED: &str = "the test does not expect this call";

pub struct StandIns {
    now: Option<f64>,
    upstream: GivenResponse,
    redis: Mutex<VecDeque<RedisStandIn>>,
    http: Mutex<VecDeque<HttpStandIn>>,
    record: Mutex<Record>,
}

impl StandIns {
    pub fn new(case: &Case, now: Option<Time>) -> anyhow::Result<Self> {
        for response in case
            .http
            .iter()
            .map(|call| &call.reply)
            .chain([&case.upstream])
        {
            response.build()?;
        }
        Ok(Self {
            now: now.map(Time::seconds),
            upstream: case.upstream.clone(),
            redis: Mutex::new(case.redis.clone().into()),
            http: Mutex::new(case.http.clone().into()),
            record: Mutex::default(),
        })
    }

    pub fn finish(&self) -> Record {
        let mut record = std::mem::take(&mut *self.record.lock());
        for unused in self.redis.lock().drain(..) {
            let command = words_of(&unused).join(" ");
            record
                .mismatches
                .push(format!("Redis was not asked `{command}`"));
        }
        for unused in self.http.lock().drain(..) {
            record
                .mismatches
                .push(format!("{} was not called", unused.url));
        }
        record
    }

    fn unexpected(&self, mismatch: String) -> String {
        self.record.lock().mismatches.push(mismatch);
        UNEXPECTED.to_owned()
    }

    fn answer_redis(&self, command: &redis::Cmd) -> Result<redis::Value, String> {
        let word = |position| String::from_utf8_lossy(crate::redis::argument(command, position));
        let words: Vec<_> = (0..command.args_iter().len()).map(word).collect();
        let asked = format!("Redis was asked `{}`", words.join(" "));
        let Some(stand_in) = self.redis.lock().pop_front() else {
            return Err(self.unexpected(format!("{asked}, which the test does not list")));
        };
        let expected = words_of(&stand_in);
        let is_same = |(position, (own, word)): (usize, (&String, &std::borrow::Cow<str>))| {
            own == ANY_WORD || own == word || (position == 0 && own.eq_ignore_ascii_case(word))
        };
        if expected.len() != words.len() || !expected.iter().zip(&words).enumerate().all(is_same) {
            return Err(self.unexpected(format!("{asked}, not `{}`", expected.join(" "))));
        }
        match stand_in.error {
            Some(error) => Err(format!("Redis: {error}")),
            None => Ok(redis_value(&stand_in.reply)),
        }
    }

    fn answer_http(&self, call: HttpCall) -> Result<HttpReply, String> {
        let Some(stand_in) = self.http.lock().pop_front() else {
            let mismatch = format!("{} was called, which the test does not list", call.url);
            return Err(self.unexpected(mismatch));
        };
        let mut comparison = Comparison::of("the call's");
        comparison.text("URL", Some(&stand_in.url), Some(&call.url));
        comparison.text(
            "method",
            stand_in.method.as_deref(),
            Some(call.method.as_str()),
        );
        let target = call.to_string();
        let message = Message {
            headers: call.headers,
            body: call.body,
        };
        comparison.message(&stand_in.headers, &stand_in.body, &stand_in.json, &message);
        self.record.lock().mismatches.extend(comparison.mismatches);

        if let Some(error) = stand_in.error.as_ref().or(stand_in.reply.error.as_ref()) {
            return Err(format!("{target}: {error}"));
        }
        let response = stand_in.reply.build().map_err(|error| error.to_string())?;
        Ok(HttpReply {
            status: response.status,
            headers: response.headers,
            body: response.body.whole().unwrap_or_default(),
        })
    }
}

fn words_of(stand_in: &RedisStandIn) -> Vec<String> {
    let words = stand_in.command.iter();
    words
        .map(|word| Principal::text_of(word).into_owned())
        .collect()
}

/// A map is the JSON text that an application would have stored.
fn redis_value(reply: &Value) -> redis::Value {
    match reply {
        Value::Null => redis::Value::Nil,
        Value::Array(items) => redis::Value::Array(items.iter().map(redis_value).collect()),
        other => match other.as_i64() {
            Some(number) => redis::Value::Int(number),
            None => redis::Value::BulkString(Principal::text_of(other).into_owned().into()),
        },
    }
}

impl Outside for StandIns {
    fn redis<'a>(&'a self, command: &'a redis::Cmd) -> Reply<'a, redis::Value> {
        Box::pin(async move { self.answer_redis(command) })
    }

    fn http(&self, call: HttpCall) -> Reply<'_, HttpReply> {
        Box::pin(async move { self.answer_http(call) })
    }

    fn log(&self, level: Level, line: &str) {
        self.record.lock().log.push(format!("{level} {line}"));
    }

    fn fixed_time(&self) -> Option<f64> {
        self.now
    }
}

impl Target for StandIns {
    fn call<'a>(&'a self, request: &'a mut Request, _: &'a dyn Router) -> BoxFuture<'a, Outcome> {
        Box::pin(async move {
            let body: Bytes = request.body.collect(usize::MAX).await?;
            self.record.lock().forwarded = Some(Forwarded {
                method: request.method.to_string(),
                path: request.uri.to_string(),
                message: Message {
                    headers: request.headers.clone(),
                    body,
                },
            });
            if self.upstream.error.is_some() {
                return Err(Failure::UpstreamTimeout);
            }
            self.upstream.build().map_err(|_| Failure::ScriptFailed)
        })
    }
}

/// A test has no other routes.
impl Router for StandIns {
    fn forward<'a>(&'a self, _: &'a str, _: &'a mut Request) -> BoxFuture<'a, Outcome> {
        Box::pin(async { Err(Failure::NoRoute) })
    }
}
