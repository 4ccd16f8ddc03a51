//! One request's run of a script: resume its coroutine, do what it waits for, and again until it returns.

use std::time::Duration;

use bytes::Bytes;
use http::{Method, StatusCode, header};
use mlua::{Lua, Table, Thread, Value};

use super::ScriptFilter;
use super::api::{self, CallOut, HttpReply, RunData};
use super::meter::{Exceeded, Usage};
use super::state::{Sandbox, Yielded};
use crate::message::memory::{Purpose, Reservation};
use crate::message::{Body, Failure, Next, Outcome, Request, headers};

/// Waiting costs no CPU time, so this is what ends a loop of calls.
const MAX_CALLS: u32 = 100;
/// While a run waits, any more memory than this counts against `server.max-buffer-memory`.
const MAX_UNRESERVED_MEMORY: usize = 256 << 10;
/// For a response's body, on a route with no `response-timeout`.
const BODY_TIMEOUT: Duration = Duration::from_mins(1);

/// Why a coroutine has yielded. The numbers are those of prelude.lua.
enum ScriptStep {
    Interrupted,
    /// The script has returned something of its own.
    Done,
    /// It has returned the response of the chain.
    PassOn,
    Chain,
    RequestBody,
    ResponseBody,
    Call,
}

impl ScriptStep {
    fn of(number: Option<u8>) -> Self {
        match number {
            Some(1) => Self::Done,
            Some(2) => Self::Chain,
            Some(3) => Self::RequestBody,
            Some(4) => Self::ResponseBody,
            Some(5) => Self::Call,
            Some(6) => Self::PassOn,
            _ => Self::Interrupted,
        }
    }
}

/// What a coroutine is resumed with.
enum Input<'a> {
    Start(&'a Table),
    Nothing,
    Body(Bytes),
    Redis(redis::Value),
    Http(Box<HttpReply>),
    /// It is raised in the script, which may catch it.
    Error(String),
}

impl Input<'_> {
    fn resume(self, lua: &Lua, thread: &Thread) -> mlua::Result<Yielded> {
        match self {
            Self::Start(args) => thread.resume(args),
            Self::Nothing => thread.resume(()),
            Self::Body(bytes) => thread.resume(lua.create_string(bytes)?),
            Self::Redis(reply) => thread.resume(api::redis_reply(lua, reply)?),
            Self::Http(reply) => thread.resume(*reply),
            Self::Error(message) => thread.resume((Value::Nil, message)),
        }
    }
}

pub struct Run<'a> {
    filter: &'a ScriptFilter,
    state: &'a Sandbox,
    thread: Thread,
    data: Box<RunData>,
    usage: Usage,
    calls: u32,
    reservation: Option<Reservation>,
}

impl<'a> Run<'a> {
    pub fn new(filter: &'a ScriptFilter, state: &'a Sandbox) -> mlua::Result<Self> {
        Ok(Self {
            filter,
            state,
            thread: state.take_coroutine()?,
            data: Box::new(RunData::new(
                filter.route.clone(),
                filter.outside.fixed_time(),
            )),
            usage: Usage::default(),
            calls: 0,
            reservation: None,
        })
    }

    pub async fn run_to_end(
        mut self,
        args: &Table,
        request: &mut Request,
        next: Next<'_>,
    ) -> Outcome {
        let mut input = Input::Start(args);
        loop {
            let step = match self.resume(input, request) {
                Ok((ScriptStep::Done, result)) => return self.answer(result),
                Ok((ScriptStep::PassOn, _)) => return self.pass_on(request),
                Ok((step, _)) => step,
                Err(error) => return Err(self.fail_with(&error)),
            };
            self.reserve_memory()?;
            // The rare steps are boxed, which keeps every run's future small.
            input = match step {
                ScriptStep::Chain => self.chain(request, next).await,
                ScriptStep::RequestBody => Box::pin(self.read_request_body(request)).await,
                ScriptStep::ResponseBody => Box::pin(self.read_response_body()).await,
                ScriptStep::Call => {
                    let call = self.take_call()?;
                    if !self.may_call_out(&call) {
                        return Box::pin(self.skip_rest(request, next)).await;
                    }
                    self.call(call, request).await
                }
                ScriptStep::Interrupted | ScriptStep::Done | ScriptStep::PassOn => {
                    tokio::task::yield_now().await;
                    Input::Nothing
                }
            };
        }
    }

    fn resume(&mut self, input: Input, request: &mut Request) -> mlua::Result<(ScriptStep, Value)> {
        let resume = |lua: &Lua| input.resume(lua, &self.thread);
        let yielded = self
            .state
            .run_slice(request, &mut self.data, &mut self.usage, resume);
        for (level, line) in self.data.log.drain(..) {
            self.filter.log(level, &line);
        }
        let (number, value) = yielded?;
        Ok((ScriptStep::of(number), value))
    }

    fn reserve_memory(&mut self) -> Result<(), Failure> {
        self.reservation = None;
        if self.usage.memory > MAX_UNRESERVED_MEMORY {
            let reservation = Reservation::new(Purpose::WholeBody, self.usage.memory);
            self.reservation = Some(reservation.ok_or(Failure::Overloaded)?);
        }
        Ok(())
    }

    fn pass_on(mut self, request: &Request) -> Outcome {
        self.state.give_back(self.thread);
        let mut response = self.data.response.take().ok_or(Failure::ScriptFailed)?;
        let is_bodiless = || {
            request.method == Method::HEAD
                || [StatusCode::NO_CONTENT, StatusCode::NOT_MODIFIED].contains(&response.status)
        };
        if self.data.uses_response_body && is_bodiless() {
            // The script has not seen the body that these describe, and might have changed it.
            headers::forget_body(&mut response.headers);
            response.headers.remove(header::ETAG);
            response.body = Body::default();
        }
        Ok(response)
    }

    fn answer(self, result: Value) -> Outcome {
        let outcome = match result {
            Value::Table(table) => {
                api::own_answer(self.state.unmetered(), &table, self.filter.limits())
            }
            other => Err(mlua::Error::runtime(format!(
                "it returned {}; return what `chain()` gives, or a table with a `status`",
                other.type_name()
            ))),
        };
        let outcome = outcome.unwrap_or_else(|error| Err(self.fail(&api::message_of(&error))));
        self.state.give_back(self.thread);
        outcome
    }

    /// A failure of the gateway's that the script has not caught stays what it is.
    fn fail_with(self, error: &mlua::Error) -> Failure {
        let message = api::message_of(error);
        let raised = self.data.failure;
        let failure = match raised.filter(|failure| message.ends_with(failure.reason())) {
            Some(failure) => failure,
            None => self.fail(&message),
        };
        if self.usage.exceeded == Some(Exceeded::Memory) {
            drop(self.thread);
            self.state.unmetered().gc_collect().ok();
        }
        failure
    }

    fn fail(&self, message: &str) -> Failure {
        let program = &self.filter.script.program;
        self.filter
            .fail(&self.state.error_at(&self.thread, program, message))
    }

    fn raise(&mut self, failure: Failure) -> Input<'static> {
        self.data.failure = Some(failure);
        Input::Error(failure.reason().to_owned())
    }

    async fn chain(&mut self, request: &mut Request, next: Next<'_>) -> Input<'static> {
        if std::mem::replace(&mut self.data.has_chained, true) {
            return Input::Error("`chain()` can be called once; to try again, use Retry".into());
        }
        // The rest of the route changes the request or takes it apart, and the script may still read it.
        let uri = request.uri.clone();
        let lines = request.headers.clone();
        if self.filter.script.program.mentions.reads_response_body {
            // A compressed or partial body could not be read.
            request
                .headers
                .remove_matching(|name| name == header::ACCEPT_ENCODING || name == header::RANGE);
        }
        let outcome = next.run(request).await;
        request.uri = uri;
        request.headers = lines;
        match outcome {
            Ok(response) => {
                self.data.response = Some(response);
                Input::Nothing
            }
            Err(failure) => self.raise(failure),
        }
    }

    async fn read_request_body(&mut self, request: &mut Request) -> Input<'static> {
        if let Some(body) = &self.data.request_body {
            return Input::Body(body.clone());
        }
        if self.data.has_chained {
            return Input::Error(
                "the request's body has been sent; read it before `chain()`".into(),
            );
        }
        match read(
            &mut request.body,
            self.filter.limits().max_body_size,
            Duration::MAX,
        )
        .await
        {
            Ok(body) => {
                self.data.request_body = Some(body.clone());
                Input::Body(body)
            }
            Err(failure) => self.raise(failure),
        }
    }

    async fn read_response_body(&mut self) -> Input<'static> {
        self.data.uses_response_body = true;
        let response = self.data.response.as_mut();
        let Some(response) = response.filter(|own| own.status != StatusCode::SWITCHING_PROTOCOLS)
        else {
            return Input::Body(Bytes::new());
        };
        let encoding = response.headers.get(header::CONTENT_ENCODING);
        if encoding.is_some_and(|encoding| encoding != "identity") {
            return Input::Error("the response's body is compressed".into());
        }
        let timeout = self.filter.response_timeout.unwrap_or(BODY_TIMEOUT);
        match read(
            &mut response.body,
            self.filter.limits().max_body_size,
            timeout,
        )
        .await
        {
            Ok(body) => Input::Body(body),
            Err(Failure::BodyTooLarge) => {
                Input::Error("the response's body is larger than `max-body-size`".into())
            }
            Err(failure) => self.raise(failure),
        }
    }

    fn take_call(&mut self) -> Result<CallOut, Failure> {
        self.calls += 1;
        if self.calls > MAX_CALLS {
            return Err(self.fail(&format!("it has made more than {MAX_CALLS} calls")));
        }
        self.data.call.take().ok_or(Failure::ScriptFailed)
    }

    fn may_call_out(&self, call: &CallOut) -> bool {
        self.filter.outside.allows_calls(&|| {
            let message = format!(
                "it stops here, before its first call out ({call}). What follows assumes that it lets the request through."
            );
            let program = &self.filter.script.program;
            let place = self.state.error_at(&self.thread, program, &message);
            self.filter.describe(&place.to_string())
        })
    }

    async fn call(&mut self, call: CallOut, request: &mut Request) -> Input<'static> {
        let outside = &self.filter.outside;
        let reply = match call {
            CallOut::Redis(command) => outside.redis(&command).await.map(Input::Redis),
            CallOut::Http(mut call) => {
                call.headers
                    .insert_if_absent("X-Request-Id", &request.ctx.id);
                let reply = outside.http(*call).await;
                reply.map(|reply| Input::Http(Box::new(reply)))
            }
        };
        reply.unwrap_or_else(Input::Error)
    }

    /// For `explain`, which calls nothing.
    async fn skip_rest(&mut self, request: &mut Request, next: Next<'_>) -> Outcome {
        if !self.data.has_chained {
            return next.run(request).await;
        }
        let failure = self.data.failure.unwrap_or(Failure::ScriptFailed);
        self.data.response.take().ok_or(failure)
    }
}

/// [`Body::read`] with a timeout, after which the body fails too.
async fn read(body: &mut Body, max_size: usize, timeout: Duration) -> Result<Bytes, Failure> {
    let read = tokio::time::timeout(timeout, body.read(max_size)).await;
    read.unwrap_or_else(|_| {
        body.fail_with(Failure::UpstreamTimeout);
        Err(Failure::UpstreamTimeout)
    })
}
