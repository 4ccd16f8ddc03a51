//! Memory, descriptors and permits must all come back.

use crate::common::Report;
use crate::support::{Gateway, until};

/// Each ConcurrencyLimit in gateway.yaml has this many.
const SLOTS: u64 = 40;

#[derive(Clone, Copy, Debug)]
pub struct Level {
    mib: u64,
    descriptors: usize,
}

impl Level {
    pub fn of(node: &Gateway) -> Self {
        let descriptors = format!("/proc/{}/fd", node.pid().as_raw_nonzero());
        Self {
            mib: node.resident_mib("VmRSS:"),
            descriptors: std::fs::read_dir(descriptors).unwrap().count(),
        }
    }
}

pub fn check(report: &mut Report, node: &Gateway, early: Level) {
    for (name, label) in [
        ("tidegate_connections", ""),
        ("tidegate_service_in_flight", ""),
        ("tidegate_adaptive", "in_flight"),
        ("tidegate_buffer_memory_bytes", ""),
    ] {
        until(&format!("{name} is 0"), || {
            node.metric(name, &[label]) == 0.0
        });
    }
    for route in ["api", "upload", "socket"] {
        until(&format!("the slots of {route} are back"), || {
            let limits = node.admin(&format!("GET /api/limits/{route}/route"), "");
            limits.json()["buckets"][0]["remaining"] == SLOTS
        });
    }
    let now = Level::of(node);
    report.check(
        now.mib <= early.mib * 5 / 4 + 4 && now.descriptors <= early.descriptors + 4,
        format!("all permits are back, at {now:?} against {early:?} early on"),
    );
}
