//! What the soak and the upgrade check share.

mod admissions;
mod load;
mod report;

pub use self::admissions::{Admissions, Span};
pub use self::load::Load;
pub use self::report::Report;

/// A time zone in which it is about noon, so that no run sees a quota's day end.
pub fn noon_zone() -> String {
    let hour = jiff::Timestamp::now().in_tz("UTC").unwrap().hour();
    format!("Etc/GMT{:+}", hour - 12)
}
