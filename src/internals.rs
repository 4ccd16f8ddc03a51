//! What this repository's benchmarks, fuzz targets and end-to-end tests reach into. It is no part of the API, and changes
//! without notice.

#![doc(hidden)]

pub mod api_error {
    pub use crate::api_error::ApiError;
}

pub mod cli {
    pub use crate::cli::install_crypto;
}

pub mod config {
    pub use crate::config::{FromText, Language, Rate, Report, WholeMatch, declarations, masked};
}

pub mod limit {
    pub use crate::limit::{
        Amount, BucketId, Clock, DecidedBy, LimitSettings, Limits, Micros, Now, algorithm,
    };
}

pub mod login {
    pub use crate::login::{is_own_path, normalize_answer};
}

pub mod message {
    pub use crate::message::{
        Body, BodySource, Chunk, Headers, Key, KeySpec, Peer, RegexBudget, Request, Response, grpc,
        headers, path,
    };
}

pub mod redis {
    pub use crate::redis::Health;
}

pub mod remote {
    pub use crate::remote::{Answer, Fetched, Format};
}

pub mod route {
    pub use crate::route::{Catalog, Compiled, Runtime, Table, load};
}

pub mod store {
    pub use crate::store::{DatabaseUrl, WordQuery, title_terms};
}

pub mod telemetry {
    pub use crate::telemetry::metrics;
    pub use crate::telemetry::tail::{ClientFilter, parse_statuses};
}

pub mod upstream {
    pub use crate::upstream::Upstream;
}

pub mod wire {
    pub use crate::wire::{Framing, WriteBuffer, http1, proxy_protocol};
}
