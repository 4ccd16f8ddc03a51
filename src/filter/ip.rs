//! `IpFilter` with `allow` and `deny` lists of CIDRs. A denial wins, and with an `allow` list all others are denied.

use super::{BuiltFilter, FilterFactory, Role};
use crate::config::Shortcut;
use crate::message::{Edit, Failure, Networks, Request};

pub const IP_FILTER: FilterFactory = FilterFactory {
    name: "IpFilter",
    summary: "[Allows and denies](protection.md#ipfilter-and-bans) by network.",
    example: "IpFilter=10.0.0.0/8",
    role: Role::Restricts,
    shortcut: Shortcut::List {
        name: "allow",
        flag: None,
    },
    build: |args, _| {
        let filter = IpFilter {
            allow: args.optional("allow"),
            deny: args.or("deny", Networks::default()),
        };
        if !args.has("allow") && !args.has("deny") {
            args.error("allow", "it needs `allow` or `deny`")
                .hint("add `allow: [10.0.0.0/8]`");
        }
        BuiltFilter::edit(filter)
    },
};

struct IpFilter {
    allow: Option<Networks>,
    deny: Networks,
}

impl Edit for IpFilter {
    fn request(&self, request: &mut Request) -> Result<(), Failure> {
        let ip = request.ctx.client_ip;
        let is_allowed =
            self.allow.as_ref().is_none_or(|allow| allow.contains(ip)) && !self.deny.contains(ip);
        if is_allowed {
            Ok(())
        } else {
            Err(Failure::IpDenied)
        }
    }
}
