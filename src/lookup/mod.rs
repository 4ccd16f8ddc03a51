//! Answers "why is this client refused?" for the admin API, and so for the dashboard and the command line.
//!
//! | Module | Job |
//! |---|---|
//! | `client` | from what the operator typed to a client |
//! | `search` | from a client to its buckets, bans and refusals |
//! | `report` | what the operator is told |
//! | `reset`, `ban` | which of those buckets are refilled; which key is banned |
//!
//! What was typed may be a secret. It is stored nowhere, and is in an answer only once it has turned out to be a name,
//! an address or a key as it is shown.

mod ban;
mod client;
mod report;
mod reset;
mod search;

use std::ops::RangeInclusive;
use std::time::Duration;

use jiff::Timestamp;

use self::client::Client;
pub use self::client::MatchedBy;
pub use self::report::{ClientReport, ListedBan, Missing};
pub use self::reset::{Picks, Refilled};
use crate::api_error::{ApiError, Result};
use crate::broken_rule::BrokenRule;
use crate::filter::limit::PlacedLimiter;
use crate::limit::HistoryRows;
use crate::route::{Runtime, Table};

pub const DEFAULT_SPAN: Duration = Duration::from_hours(1);
/// As in `"Authorization: Bearer KEY"`.
const MAX_WRAPPINGS: usize = 3;

/// Where to look.
pub struct Scope<'a> {
    pub table: &'a Table,
    pub runtime: &'a Runtime,
    /// With none, every route.
    pub route: Option<&'a str>,
    /// Of the refusals. With none, the last hour, and the hours before it for as long as the client has some in each.
    pub span: Option<RangeInclusive<Timestamp>>,
}

/// One client, in one scope.
pub struct Lookup<'a> {
    scope: Scope<'a>,
    client: Client,
    /// Everyone's refusals in the span.
    history: HistoryRows,
}

impl Lookup<'_> {
    /// Takes the client that is named inside the text, if there is one.
    async fn try_unwrapped(&mut self, mut text: &str, field: &'static str) -> Result<()> {
        for _ in 0..MAX_WRAPPINGS {
            let Some(inside) = client::unwrap_pasted(text) else {
                break;
            };
            let candidate = Client::identify(inside, field, &self.scope).await?;
            let as_typed = std::mem::replace(&mut self.client, candidate);
            self.confirm_guesses().await;
            if self.client.matched_by != MatchedBy::Nobody {
                break;
            }
            self.client = as_typed;
            text = inside;
        }
        Ok(())
    }
}

impl<'a> Scope<'a> {
    pub fn new(table: &'a Table, runtime: &'a Runtime) -> Self {
        Self {
            table,
            runtime,
            route: None,
            span: None,
        }
    }

    /// Reads only the present minute's refusals.
    pub fn without_history(self) -> Self {
        let now = Timestamp::now();
        Self {
            span: Some(now..=now),
            ..self
        }
    }

    /// `field` is the name of `text` in the call, for errors.
    pub async fn find(self, text: &str, field: &'static str) -> Result<Lookup<'a>> {
        if let Some(id) = self.route.filter(|id| self.table.route(id).is_none()) {
            let error = ApiError::not_found(format!("there is no route `{id}`"));
            return Err(error.breaking(BrokenRule::new("route", "unknown_route")));
        }
        let text = text.trim();
        let client = Client::identify(text, field, &self).await?;
        let now = Timestamp::now();
        let span = self.span.clone().unwrap_or(now - DEFAULT_SPAN..=now);
        let history = self.runtime.protection.refusals(span).await;
        let mut lookup = Lookup {
            scope: self,
            client,
            history,
        };
        lookup.confirm_guesses().await;
        if lookup.client.matched_by == MatchedBy::Nobody {
            lookup.try_unwrapped(text, field).await?;
        }
        if lookup.client.matched_by == MatchedBy::Nobody {
            client::refuse_mistyped_network(text, field)?;
        }
        Ok(lookup)
    }

    fn limiters(&self) -> impl Iterator<Item = &'a PlacedLimiter> + use<'a> {
        let route = self.route;
        let all = self.table.limiters.all().iter();
        all.filter(move |limiter| route.is_none_or(|id| limiter.route == id))
    }
}
