//! An operator's order to drain an instance or put it back, and what came of it.

use std::time::Duration;

use jiff::Timestamp;
use serde::Serialize;
use tokio::time::{Instant, sleep, timeout_at};
use utoipa::ToSchema;

use super::DrainStore;
use super::list::{DrainList, DrainOrder, MAX_DRAINED};
use crate::api_error::{ApiError, Result};
use crate::broken_rule::BrokenRule;
use crate::gateway::{FleetNode, Gateway};
use crate::route::count;
use crate::telemetry::tail::host_and_port;
use crate::upstream::status::{InstanceHealth, InstanceStatus, ServiceStatus};

/// How long the other gateways get to confirm an order.
const CONFIRM_TIMEOUT: Duration = Duration::from_secs(5);
const CONFIRM_INTERVAL: Duration = Duration::from_millis(100);
const MAX_NAMED_INSTANCES: usize = 20;

pub struct DrainRequest<'a> {
    pub service: &'a str,
    /// Its URI, or its `HOST:PORT`.
    pub instance: &'a str,
    pub drained: bool,
    pub may_drain_last: bool,
    pub by: &'a str,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct DrainOutcome {
    service: String,
    instance: String,
    /// On the gateway that answers, as are the next three.
    drained: bool,
    /// Its calls that are still finishing.
    in_flight: u64,
    /// The service's instances that get requests.
    remaining: usize,
    /// Those of them that are failing, ejected or down.
    remaining_failing: usize,
    /// Whether the order is stored everywhere, and every gateway in the fleet's list has confirmed it.
    every_node: bool,
    /// How many gateways have it, this one included. It is null if their list cannot be read.
    confirmed: Option<usize>,
    /// The gateways that have not confirmed it.
    unconfirmed: Vec<String>,
    /// This gateway has no Redis and no shared database, so it knows of no others.
    alone: bool,
    /// The places that could not take the order. It is written there once they can.
    not_stored_in: Vec<DrainStore>,
    /// All of that in words.
    message: String,
}

impl Gateway {
    pub async fn drain(&self, request: DrainRequest<'_>) -> Result<DrainOutcome> {
        // Another gateway may have drained the only other instance a moment ago.
        self.sync_drains().await;
        let instance = host_and_port(request.instance).to_ascii_lowercase();
        let order = DrainOrder {
            service: request.service.to_owned(),
            instance: self.with_default_port(request.service, instance),
            drained: request.drained,
            time: Timestamp::now(),
            by: request.by.to_owned(),
        };
        self.change_drains(|list| {
            self.check_order(&order, list, request.may_drain_last)?;
            list.record(order.clone());
            Result::Ok(())
        })?;
        let not_stored_in = self.sync_drains().await;
        let is_shared =
            |store: &DrainStore| *store != DrainStore::Disk && !not_stored_in.contains(store);
        let can_spread = self.drain_stores().iter().any(is_shared);
        let confirmations = self.await_confirmations(can_spread).await;
        Ok(self.outcome_of(order, not_stored_in, confirmations))
    }

    fn instances_of(&self, service: &str) -> Result<Vec<InstanceStatus>> {
        match self.service(service)?.status() {
            Some(ServiceStatus::Balanced { instances, .. }) => Ok(instances),
            _ => Err(ApiError::bad_request(format!(
                "`{service}` has shards; name the shard's own service"
            ))),
        }
    }

    /// The file may leave out port 80 or 443, and so may the operator.
    fn with_default_port(&self, service: &str, instance: String) -> String {
        let listed = self.instances_of(service).unwrap_or_default();
        let is_listed = |name: &String| listed.iter().any(|each| each.is_at(name));
        let spellings = [80, 443].map(|port| format!("{instance}:{port}"));
        spellings.into_iter().find(is_listed).unwrap_or(instance)
    }

    fn check_order(
        &self,
        order: &DrainOrder,
        list: &DrainList,
        may_drain_last: bool,
    ) -> Result<()> {
        let DrainOrder {
            service, instance, ..
        } = order;
        // One that has left its service can still be put back.
        if list
            .drained()
            .contains(&(service.clone(), instance.clone()))
        {
            return Ok(());
        }
        let listed = self.instances_of(service)?;
        if !listed.iter().any(|each| each.is_at(instance)) {
            let known: Vec<_> = listed.iter().map(|each| host_and_port(&each.uri)).collect();
            let choices = match known.len() {
                0 => "none".to_owned(),
                1..=MAX_NAMED_INSTANCES => known.join(", "),
                many => format!("{many} others"),
            };
            return Err(ApiError::not_found(format!(
                "`{service}` has no instance `{instance}`; it has {choices}"
            )));
        }
        if !order.drained {
            return Ok(());
        }
        if list.in_force().count() >= MAX_DRAINED {
            return Err(ApiError::conflict(format!(
                "{MAX_DRAINED} instances are drained already; put back those that are gone"
            )));
        }
        let has_another = listed
            .iter()
            .any(|each| each.takes_requests() && !each.is_at(instance));
        if !has_another && !may_drain_last {
            let message = format!(
                "{instance} is the last instance of `{service}`, whose requests would all get 503; use force to drain it anyway"
            );
            return Err(
                ApiError::conflict(message).breaking(BrokenRule::new("force", "last_instance"))
            );
        }
        Ok(())
    }

    /// How many gateways have the same drains as this one, and the names of those that do not. `None` if the fleet's
    /// list cannot be read.
    async fn await_confirmations(&self, can_spread: bool) -> Option<(usize, Vec<String>)> {
        if self.is_database_down() {
            return None;
        }
        let deadline = Instant::now() + CONFIRM_TIMEOUT;
        let mut latest = None;
        while let Ok(Ok(nodes)) = timeout_at(deadline, self.nodes()).await {
            let own = self.drains_fingerprint();
            let (same, others): (Vec<_>, Vec<_>) = nodes
                .iter()
                .partition(|node| node.drains.as_ref() == Some(&own));
            let mut others: Vec<_> = others.into_iter().map(FleetNode::name).collect();
            // A Redis that has just come back lists only some of those that were counted before.
            let counted = self.runtime.protection.limits.nodes() as usize;
            others.extend((nodes.len()..counted).map(|_| "one that has not reported".to_owned()));
            let is_complete = others.is_empty();
            latest = Some((same.len(), others));
            if is_complete || !can_spread || Instant::now() + 2 * CONFIRM_INTERVAL > deadline {
                break;
            }
            sleep(CONFIRM_INTERVAL).await;
        }
        latest
    }

    fn outcome_of(
        &self,
        order: DrainOrder,
        not_stored_in: Vec<DrainStore>,
        confirmations: Option<(usize, Vec<String>)>,
    ) -> DrainOutcome {
        let listed = self.instances_of(&order.service).unwrap_or_default();
        let own = listed.iter().find(|each| each.is_at(&order.instance));
        let remaining = listed.iter().filter(|each| each.takes_requests());
        let is_failing = |each: &&InstanceStatus| {
            use InstanceHealth::{Down, Ejected, Failing};
            matches!(each.health, Failing | Ejected | Down)
        };
        let (confirmed, unconfirmed) = confirmations.unzip();
        let unconfirmed = unconfirmed.unwrap_or_default();
        let is_stored = not_stored_in.iter().all(|store| *store == DrainStore::Disk);
        let key = (order.service, order.instance);
        let mut outcome = DrainOutcome {
            // Someone may have given the opposite order meanwhile.
            drained: self.runtime.instances.drained().contains(&key),
            in_flight: own.map_or(0, |own| own.in_flight),
            remaining: remaining.clone().count(),
            remaining_failing: remaining.filter(is_failing).count(),
            every_node: is_stored && confirmed.is_some() && unconfirmed.is_empty(),
            confirmed,
            unconfirmed,
            alone: self.drain_stores() == [DrainStore::Disk],
            not_stored_in,
            service: key.0,
            instance: key.1,
            message: String::new(),
        };
        outcome.message = outcome.in_words();
        outcome
    }
}

impl DrainOutcome {
    fn in_words(&self) -> String {
        let Self {
            service, instance, ..
        } = self;
        let state = if self.drained { "drained" } else { "put back" };
        let scope = match self.confirmed {
            _ if self.alone => {
                "on this gateway, which shares no Redis or database with others".to_owned()
            }
            None => "on this gateway; the list of the others cannot be read".to_owned(),
            Some(1) if self.unconfirmed.is_empty() => {
                "on this gateway, the only one in the fleet's list".to_owned()
            }
            Some(all) if self.unconfirmed.is_empty() => {
                format!("on all {all} gateways in the fleet's list")
            }
            Some(some) => format!("on {some} of {} gateways", some + self.unconfirmed.len()),
        };
        let mut lines = vec![format!("{instance} of {service} is {state} {scope}.")];
        if !self.unconfirmed.is_empty() {
            let names = self.unconfirmed.join(", ");
            lines.push(format!("Not confirmed by {names}."));
        }
        for store in &self.not_stored_in {
            lines.push(store.describe_failure().to_owned());
        }
        if self.drained && self.in_flight > 0 {
            let calls = count(self.in_flight as usize, "call");
            lines.push(format!("This gateway still has {calls} to it under way."));
        }
        lines.push(match (self.remaining, self.remaining_failing) {
            (0, _) => format!("No instance of {service} is left, so its requests get 503."),
            (left, 0) => format!("Requests go to {}.", count(left, "instance")),
            (left, failing) => format!(
                "Requests go to {}, {failing} of them failing.",
                count(left, "instance")
            ),
        });
        lines.join("\n")
    }
}

impl DrainStore {
    fn describe_failure(self) -> &'static str {
        match self {
            Self::Disk => "It could not be written to data/, so a restart may forget it.",
            Self::Redis => "Redis could not take it. This gateway passes it on when Redis is back.",
            Self::Database => {
                "The database could not take it. This gateway stores it when the database is back."
            }
        }
    }
}
