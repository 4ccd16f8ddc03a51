//! `After=2031-05-01T08:00:00Z`, `Before` and `Between`

use jiff::Timestamp;

use super::{BuiltPredicate, Predicate, PredicateFactory};
use crate::config::Shortcut;
use crate::message::{Failure, Request, Variable};

pub const AFTER: PredicateFactory = PredicateFactory {
    name: "After",
    summary: "It is later than this.",
    example: "After=2031-05-01T08:00:00+02:00[Europe/Rome]",
    depends_on_caller: false,
    shortcut: Shortcut::InOrder(&["datetime"]),
    build: |args, _| BuiltPredicate::of(Between(args.required("datetime")?, Timestamp::MAX)),
};

pub const BEFORE: PredicateFactory = PredicateFactory {
    name: "Before",
    summary: "It is earlier than this.",
    example: "Before=2031-05-01T08:00:00Z",
    depends_on_caller: false,
    shortcut: Shortcut::InOrder(&["datetime"]),
    build: |args, _| BuiltPredicate::of(Between(Timestamp::MIN, args.required("datetime")?)),
};

pub const BETWEEN: PredicateFactory = PredicateFactory {
    name: "Between",
    summary: "It is between these.",
    example: "Between=2031-05-01T08:00:00Z, 2031-05-02T08:00:00Z",
    depends_on_caller: false,
    shortcut: Shortcut::InOrder(&["datetime1", "datetime2"]),
    build: |args, _| {
        let (start, end) = args.required("datetime1").zip(args.required("datetime2"))?;
        if start >= end {
            args.error("datetime2", "`datetime2` must be later than `datetime1`");
        }
        BuiltPredicate::of(Between(start, end))
    },
};

struct Between(Timestamp, Timestamp);

impl Predicate for Between {
    fn test(&self, _: &Request, _: &mut Vec<Variable>) -> Result<bool, Failure> {
        let now = Timestamp::now();
        Ok(self.0 < now && now < self.1)
    }
}
