//! `RemoteAddr=10.0.0.0/8` tests the peer, and `XForwardedRemoteAddr` the caller that trusted proxies report.

use std::net::IpAddr;

use super::{BuiltPredicate, Predicate, PredicateFactory};
use crate::config::Shortcut;
use crate::message::{Context, Failure, Networks, Request, Variable};

const SOURCES: Shortcut = Shortcut::List {
    name: "sources",
    flag: None,
};

pub const REMOTE_ADDR: PredicateFactory = PredicateFactory {
    name: "RemoteAddr",
    summary: "The connection comes from one of these networks.",
    example: "RemoteAddr=10.0.0.0/8",
    depends_on_caller: true,
    shortcut: SOURCES,
    build: |args, _| {
        BuiltPredicate::of(Within(args.required("sources")?, |ctx| {
            ctx.peer.address.ip()
        }))
    },
};

pub const X_FORWARDED_REMOTE_ADDR: PredicateFactory = PredicateFactory {
    name: "XForwardedRemoteAddr",
    summary: "The caller that trusted proxies report is in one of these networks.",
    example: "XForwardedRemoteAddr=10.0.0.0/8",
    depends_on_caller: true,
    shortcut: SOURCES,
    build: |args, _| BuiltPredicate::of(Within(args.required("sources")?, |ctx| ctx.client_ip)),
};

struct Within(Networks, fn(&Context) -> IpAddr);

impl Predicate for Within {
    fn test(&self, request: &Request, _: &mut Vec<Variable>) -> Result<bool, Failure> {
        Ok(self.0.contains(self.1(&request.ctx)))
    }
}
