//! Prometheus's text format, for the metrics that are summed from the workers' parts at each scrape.

use std::fmt::{Display, Write};

use super::histogram::{Cumulative, in_seconds};

/// One metric and its series.
pub struct Family {
    name: &'static str,
    text: String,
}

impl Family {
    /// `kind` is `counter`, `gauge` or `histogram`.
    pub fn new(name: &'static str, kind: &str, help: &str) -> Self {
        let text = format!("# HELP {name} {help}\n# TYPE {name} {kind}\n");
        Self { name, text }
    }

    pub fn add(&mut self, labels: &[(&str, &str)], value: impl Display) {
        self.write("", labels, value);
    }

    pub fn add_histogram(&mut self, labels: &[(&str, &str)], histogram: &Cumulative) {
        let mut add_bucket = |bound: &str, total: u64| {
            self.write("_bucket", &[labels, &[("le", bound)]].concat(), total);
        };
        for (bound, total) in &histogram.buckets {
            add_bucket(&in_seconds(*bound).to_string(), *total);
        }
        add_bucket("+Inf", histogram.count);
        self.write("_sum", labels, histogram.sum.as_secs_f64());
        self.write("_count", labels, histogram.count);
    }

    fn write(&mut self, suffix: &str, labels: &[(&str, &str)], value: impl Display) {
        write!(self.text, "{}{suffix}", self.name).ok();
        for (position, (name, text)) in labels.iter().enumerate() {
            let before = if position == 0 { '{' } else { ',' };
            write!(self.text, "{before}{name}=\"{}\"", escape_label(text)).ok();
        }
        let end = if labels.is_empty() { "" } else { "}" };
        writeln!(self.text, "{end} {value}").ok();
    }

    pub fn into_text(self) -> String {
        self.text
    }
}

pub fn escape_label(text: &str) -> String {
    text.replace('\\', r"\\")
        .replace('"', r#"\""#)
        .replace('\n', r"\n")
}
