//! The gateway's own messages, on standard error.

use log::{Level, LevelFilter, Log, Metadata, Record};

use super::sink::Sink;

struct Logger(Sink);

pub fn install() {
    if log::set_boxed_logger(Box::new(Logger(Sink::new(std::io::stderr())))).is_ok() {
        log::set_max_level(LevelFilter::Info);
    }
}

/// Libraries stay silent at every level.
pub fn set_level(level: LevelFilter) {
    log::set_max_level(level);
}

impl Log for Logger {
    /// Libraries quote what clients and servers sent, which may be secret, so they stay silent.
    /// Pingora's listener is let through for its word on a lack of descriptors.
    fn enabled(&self, metadata: &Metadata) -> bool {
        metadata.target().starts_with("tidegate")
            || (metadata.target() == "pingora_core::services::listening"
                && metadata.level() == Level::Error)
    }

    fn log(&self, record: &Record) {
        if self.enabled(record.metadata()) {
            let time = crate::message::timestamp();
            let line = format!("{time} {:5} {}", record.level(), record.args());
            self.0.line(line.into_bytes());
        }
    }

    fn flush(&self) {
        self.0.flush();
    }
}
