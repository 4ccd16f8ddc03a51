//! From specs to an immutable table that finds and runs a request's route.
//!
//! | Files | Hold |
//! |---|---|
//! | `catalog`, `built_in`, `target`, `unknown` | the names that a file may use, and what to say of others |
//! | `compile`, `builder`, `located`, `lost` | loading a file, building one route, the locator's routes, and guards that would never run |
//! | `table`, `compiled_route`, `index`, `description` | what serves requests, and how it is listed |
//! | `login` | the route of the paths that `Login` serves itself |
//! | `runtime` | what a reload does not change |

mod builder;
mod built_in;
mod catalog;
mod compile;
mod compiled_route;
mod description;
mod index;
mod located;
mod login;
mod lost;
mod runtime;
mod scripts;
mod table;
mod target;
mod unknown;

pub use catalog::Catalog;
pub use compile::{Compiled, Rejected, count, load};
pub use compiled_route::Route;
pub use description::Description;
pub use lost::why_shadowed;
pub use runtime::{Runtime, Startup};
pub use table::Table;
pub use target::{TargetContext, TargetFactory};
