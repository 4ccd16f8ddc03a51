//! Filters, predicates and targets that a user adds through `tidegate::Builder`.

mod example;
mod library;

// Cargo builds an example either as a program or as a test. The program is needed, so its tests run from here.
#[path = "../../../examples/tenant/region.rs"]
mod region;
#[path = "../../../examples/tenant/tenant.rs"]
mod tenant;
