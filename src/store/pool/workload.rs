//! What a connection is taken for, and the limits that follow from it.

use std::time::Duration;

/// On a server each has connections of its own, so that a locked row or a slow report holds up no redirect.
#[derive(Clone, Copy)]
pub enum Workload {
    /// A quick statement that a request may be waiting for.
    Lookup,
    Write,
    /// Lists, counts, copies and migrations.
    Report,
}

impl Workload {
    pub const ALL: [Self; 3] = [Self::Lookup, Self::Write, Self::Report];

    /// How long a server may take over one statement.
    pub fn timeout(self) -> Duration {
        match self {
            Self::Lookup => Duration::from_secs(3),
            Self::Write => Duration::from_secs(15),
            Self::Report => Duration::from_mins(2),
        }
    }

    pub fn max_connections(self) -> u32 {
        match self {
            Self::Lookup => 4,
            Self::Write => 6,
            Self::Report => 3,
        }
    }

    /// For each connection. MySQL limits the prepared statements of all its clients together.
    pub fn max_statements(self) -> usize {
        match self {
            Self::Write => 32,
            Self::Lookup | Self::Report => 16,
        }
    }
}
