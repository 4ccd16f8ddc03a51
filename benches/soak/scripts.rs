//! Calls through stamp.lua, which every reload compiles anew.

use serde_json::json;

use crate::common::Report;
use crate::support::Gateway;
use crate::usage::Totals;

#[derive(Default)]
pub struct Scripts {
    pub totals: Totals,
    calls: usize,
    /// Those that reached both Redis and the service.
    complete: usize,
    faults: Vec<String>,
}

impl Scripts {
    pub fn work(&mut self, node: &Gateway, round: usize) {
        let caller = format!("script-{}", round % 50);
        let header = format!("X-Caller: {caller}");
        let body = json!({"number": round}).to_string();
        let response = node
            .connect()
            .begin("POST /script", &[&header], body)
            .read();
        let stamped = response.json();
        if stamped["caller"] != caller || stamped["number"] != round || stamped["cached"] != round {
            self.faults.push(format!("call {round} got {stamped}"));
        }
        self.calls += 1;
        self.complete += usize::from(stamped["is_complete"] == true);
        self.totals.entry(caller).or_default().requests += 1;
    }

    pub fn check(&self, report: &mut Report) {
        let Self {
            calls, complete, ..
        } = *self;
        report.check_none(
            &self.faults,
            format!("{calls} calls of a script got their own response"),
        );
        report.check(
            complete > calls * 2 / 3,
            format!("{complete} of them reached Redis and a service"),
        );
    }
}
