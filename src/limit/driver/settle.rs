//! Counts what cannot be refused: the difference between a reservation and its cost, and callers with no limit.

use std::sync::Arc;

use super::Limits;
use crate::limit::algorithm::Limit;
use crate::limit::shared::Urgency;
use crate::limit::{Amount, BucketId, DecidedBy, Ticket};

impl Limits {
    /// Counts `amount` whatever is left, and never waits.
    pub fn count(self: &Arc<Self>, id: &BucketId, limit: &Limit, amount: Amount) -> Ticket {
        if amount.is_zero() {
            return Ticket::counted(Default::default(), DecidedBy::Memory);
        }
        let mode = self.mode(id);
        let now = self.now();
        let (ticket, urgency) = self.memory.with(id, limit, now, |entry| {
            entry.charge(amount, now, mode, Urgency::Soon)
        });
        self.queue(id, urgency);
        self.note_change(id.kind);
        ticket
    }

    /// Makes a request that took `ticket` pay `cost` instead, into debt if need be.
    ///
    /// What is left over goes back to the period or the window that it came from, and an excess counts from now.
    pub fn settle(self: &Arc<Self>, id: &BucketId, limit: &Limit, ticket: &Ticket, cost: Amount) {
        let reserved = ticket.own.amount;
        if cost == reserved || ticket.store == DecidedBy::Allow {
            return;
        }
        let now = self.now();
        let urgency = if cost < reserved {
            let unused = ticket.part(reserved - cost);
            let refunded = self
                .memory
                .with_existing(id, |entry| entry.refund(&unused, now));
            refunded.flatten()
        } else {
            let mode = self.mode(id);
            // The caller may have changed plan meanwhile, so the entry keeps the limit that it has.
            self.memory.with_any_limit(id, limit, now, |entry| {
                entry.charge(cost - reserved, now, mode, Urgency::Now).1
            })
        };
        self.queue(id, urgency);
        self.note_change(id.kind);
    }
}
