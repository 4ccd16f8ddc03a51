//! Prints every finding, so that one broken promise does not hide the next.

use std::process::ExitCode;

#[derive(Default)]
pub struct Report {
    has_failed: bool,
}

impl Report {
    pub fn check(&mut self, holds: bool, finding: impl std::fmt::Display) {
        println!("{} {finding}", if holds { "ok    " } else { "FAILED" });
        self.has_failed |= !holds;
    }

    /// Holds if there are no faults. It shows the first few.
    pub fn check_none(&mut self, faults: &[String], finding: impl std::fmt::Display) {
        self.check(faults.is_empty(), finding);
        for fault in faults.iter().take(10) {
            println!("       {fault}");
        }
    }

    pub fn exit_code(&self) -> ExitCode {
        u8::from(self.has_failed).into()
    }
}
