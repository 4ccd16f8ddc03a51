//! Turns a banned principal away as soon as it is known, whatever limiters the route has.

use std::sync::Arc;

use crate::bans::Bans;
use crate::message::{Edit, Failure, Request, headers};

pub struct RefuseBanned(pub Arc<Bans>);

impl Edit for RefuseBanned {
    fn request(&self, request: &mut Request) -> Result<(), Failure> {
        let ctx = &mut request.ctx;
        let ban = ctx
            .principal()
            .and_then(|caller| self.0.of_principal(caller));
        let Some(time_left) = ban else { return Ok(()) };
        ctx.answer_headers.push(headers::retry_after(time_left));
        Err(Failure::Banned)
    }
}
