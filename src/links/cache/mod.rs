//! Finding a link quickly, and keeping every gateway's copy of it right.
//!
//! [`lookup`] tries this gateway's memory ([`local`]), then Redis, then a replica, and last the database ([`loader`]).
//! Gateways never tell each other of an edit. They all read the *change log*, a table in the database that they share,
//! through a [`follower`]. A SQLite file has one gateway, and so no log, no follower and no copies in Redis.
//!
//! # The states of a change
//!
//! A create, an edit or a deletion adds two numbered entries to the log, each with the names of its links. No
//! transaction covers an entry and the link, because on a sharded server they may lie on different shards.
//!
//! | State | In the log | Every gateway that reads it |
//! |---|---|---|
//! | Begun | the first entry, written before the link is | notes it, and still serves its copy |
//! | Settled | the second entry, written after the link is | evicts its copy, and trusts none read before this entry |
//! | Overdue | no second entry after 5 s | writes an entry that evicts copies, in case the link was written |
//! | Abandoned | none after 20 s, when the write can no longer arrive | writes the second entry itself |
//!
//! # How an edit travels
//!
//! Gateways A and B both hold `sale` in memory. Redis holds a copy too, marked as read at position 40, the log's end.
//!
//! 1. A gets `PATCH /api/links/sale`. It writes entry 41 (begun), updates the link's row, and writes entry 42 (settles
//!    41). This is `Links::change` in `manage/edit.rs`.
//! 2. A records that `sale` last changed at 42, evicts it from its own memory, and answers the caller. From here A
//!    redirects to the new URL. B still redirects to the old one.
//! 3. Within 250 ms B's follower reads entries 41 and 42. At 42 it does as A did: it records the number and evicts.
//! 4. A visitor asks B for `sale`, and misses its memory. Redis still has the old copy, since nothing there is ever
//!    deleted, but its mark of 40 is below 42, so B ignores it. B also skips any replica whose log has not reached 42.
//! 5. B reads the row, keeps it in memory, and overwrites the copy in Redis with one marked 42. Other gateways trust
//!    that copy once they too have read up to 42.
//!
//! Had A died after it updated the row, the log would end at 41. B would find that change overdue 5 s later.
//!
//! A new link does not wait for the 250 ms: a gateway that cannot find a code reads the log at once, and looks again.
//! While the database is down the log cannot be read, and gateways go on serving what they hold.

pub mod cached_link;
pub mod follower;
pub mod loader;
pub mod local;
mod lookup;
