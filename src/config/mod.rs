//! Turns the text of a file into values that know their line. Spring's tree is lowered to the same specs.

mod budget;
mod call;
mod effective;
mod expression;
mod files;
mod locator;
mod nesting;
mod node;
mod placeholder;
mod problem;
mod profiles;
mod routes;
mod secrets;
mod section;
mod settings;
mod source;
mod spring;
mod tokens;
mod units;
mod values;
mod yaml;

pub use call::{Call, Shortcut};
pub use files::{Files, SharedRoutes, Stamp, stamp};
pub use locator::Locator;
pub use node::{Node, Text};
pub use problem::{Problem, Report, Severity, Survey, suggest};
pub use routes::{RouteSpec, Routes, Timeouts};
pub use secrets::is_secret_name;
pub use section::{Section, same_name};
pub use settings::{AdminSettings, ListenSettings, LogFormat, RequestSettings, Settings};
pub use source::{Document, parse_other};
pub use spring::{check_foreign_sections, gateway_section};
pub use tokens::{Access, NamedToken};
pub use units::{Percent, Rate, Size};
pub use values::{FromText, Pattern, Secret, Value, WebUrl, WholeMatch, choice};
