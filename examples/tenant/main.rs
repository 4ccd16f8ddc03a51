//! Tidegate with a filter and a predicate of its own.
//!
//! `cargo run --example tenant -- run --config examples/tenant/gateway.yaml`

mod region;
mod tenant;

use std::process::ExitCode;

#[global_allocator]
static ALLOCATOR: tidegate::Allocator = tidegate::Allocator;

fn main() -> ExitCode {
    tidegate::Builder::new()
        .filter(tenant::TENANT)
        .predicate(region::REGION)
        .run()
}
