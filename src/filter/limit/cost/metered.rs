//! A limiter whose cost comes from the response.
//!
//! | The request ends with | It pays |
//! |---|---|
//! | a whole response that tells its cost | that |
//! | a response that does not, one that breaks, or a client that leaves | the reserve, or what was seen if that is more |
//! | a failure before any response, a fallback or a model's error that tells no cost, or a later limiter's refusal | nothing |

use std::sync::Arc;
use std::task::{Poll, ready};

use http::{HeaderValue, Method, header};

use super::bill::{Bill, Reservations};
use super::llm::{self, Call};
use super::meter::Meter;
use super::{Measure, Source};
use crate::filter::limit::Rule;
use crate::filter::limit::stack::is_refused_later;
use crate::limit::Amount;
use crate::message::{Around, Body, BoxFuture, Failure, Next, Outcome, Request};
use crate::protection::Protection;

pub struct Metered {
    pub rule: Arc<Rule>,
    pub measure: Measure,
    pub protection: Arc<Protection>,
}

impl Metered {
    /// Sees to it that the response will tell its cost.
    async fn prepare(&self, request: &mut Request) -> Result<Call, Failure> {
        if matches!(self.measure.source, Source::LlmTokens | Source::Json(_)) {
            let identity = HeaderValue::from_static("identity");
            request.headers.insert(header::ACCEPT_ENCODING, identity);
        }
        if !matches!(self.measure.source, Source::LlmTokens) {
            return Ok(Call::default());
        }
        let max_size = self.measure.max_request_size;
        let size = request.body.length();
        // A dry run refuses nothing, and a body that is found too large while it is read cannot be sent on.
        if self.rule.dry_run && size.is_none_or(|size| size > max_size as u64) {
            return Ok(Call::default());
        }
        let call = llm::prepare(request, max_size).await?;
        if call.is_unclear && !self.rule.dry_run {
            return Err(Failure::BadBody);
        }
        Ok(call)
    }

    async fn reserve(&self, request: &mut Request, amount: u64) -> Result<Bill, Failure> {
        let mut reservations = Reservations::new();
        let admitted = self.rule.admit(
            request,
            &self.protection,
            Amount(amount as f64),
            |id, limit, ticket| reservations.push((id, limit.clone(), ticket)),
        );
        admitted.await?;
        let limits = &self.protection.limits;
        Ok(Bill::new(
            &self.rule,
            limits,
            reservations,
            &mut request.ctx,
        ))
    }

    /// Runs the rest of the route, and hands the bill to the response.
    async fn run(
        &self,
        request: &mut Request,
        next: Next<'_>,
        mut bill: Bill,
        call: &Call,
    ) -> Outcome {
        let was_refused = request.ctx.was_refused();
        let had_fallen_back = request.ctx.fallback_cause.is_some();
        let is_head = request.method == Method::HEAD;
        let mut outcome = next.run(request).await;
        let is_refused = is_refused_later(&outcome, was_refused, request);
        match &mut outcome {
            Err(Failure::ClientGone) => {}
            Ok(response) if !is_refused => {
                // An error in place of the model's answer has used no tokens, unless it reports some.
                let is_llm = matches!(self.measure.source, Source::LlmTokens);
                if is_llm && response.status.as_u16() >= 400 {
                    bill.due = 0;
                }
                let settlement = Settlement {
                    bill,
                    meter: Meter::new(&self.measure.source, call, response),
                    is_complete: false,
                    is_fallback: request.ctx.fallback_cause.is_some() && !had_fallen_back,
                };
                settlement.follow(&mut response.body, is_head);
            }
            _ => bill.due = 0,
        }
        outcome
    }
}

impl Around for Metered {
    fn call<'a>(&'a self, request: &'a mut Request, next: Next<'a>) -> BoxFuture<'a, Outcome> {
        Box::pin(async move {
            let rule = &self.rule;
            // With a fixed reserve, a request that is refused need not be read.
            let mut call = Call::default();
            let reserve = match self.measure.reserve {
                Some(reserve) => reserve.get().into(),
                None => {
                    call = self.prepare(request).await?;
                    call.estimate(rule.base.full.limit.capacity())
                }
            };
            let mut response = match self.reserve(request, reserve).await {
                Ok(mut bill) => {
                    if self.measure.reserve.is_some() {
                        call = self.prepare(request).await?;
                    }
                    bill.due = reserve;
                    self.run(request, next, bill, &call).await?
                }
                Err(failure) => rule.refuse(failure, request, next).await?,
            };
            // A fallback has had the same request, so its stream has the usage too.
            if call.hides_usage {
                llm::hide_usage(&mut response);
            }
            Ok(response)
        })
    }
}

/// Fills in the bill when it is dropped.
struct Settlement {
    bill: Bill,
    meter: Meter,
    is_complete: bool,
    is_fallback: bool,
}

impl Settlement {
    /// Settles before the last bytes leave where it can, so that the caller's next request meets the true count.
    fn follow(mut self, body: &mut Body, is_head: bool) {
        let whole = if is_head {
            Some(Default::default())
        } else {
            body.whole()
        };
        if let Some(whole) = whole {
            self.meter.read(&whole);
            self.is_complete = true;
            return;
        }
        let length = body.length();
        let mut passed = 0;
        let mut open = Some(self);
        body.pipe(length, move |body, cx| {
            let chunk = ready!(body.poll_chunk(cx));
            if let Some(settlement) = &mut open {
                settlement.is_complete = match &chunk {
                    Ok(Some(bytes)) => {
                        settlement.meter.read(bytes);
                        passed += bytes.len() as u64;
                        length == Some(passed) || settlement.meter.is_done()
                    }
                    Ok(None) => true,
                    Err(_) => false,
                };
                if settlement.is_complete || chunk.is_err() {
                    open = None;
                }
            }
            Poll::Ready(chunk)
        });
    }
}

impl Drop for Settlement {
    fn drop(&mut self) {
        self.bill.due = match self.meter.cost(self.is_complete) {
            Some(cost) => cost,
            None if self.is_complete && self.is_fallback => 0,
            None => self.bill.due.max(self.meter.at_least()),
        };
    }
}
