//! Prometheus's text format, for the metrics that are summed from the workers' parts at each scrape.

use std::fmt::{Display, Write};

use super::histogram::{COARSE_BOUNDS, CoarseHistogram, in_seconds};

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

    pub fn add_histogram(&mut self, labels: &[(&str, &str)], histogram: &CoarseHistogram) {
        let bounds = COARSE_BOUNDS.map(|bound| in_seconds(bound).to_string());
        let bounds = bounds.iter().map(String::as_str).chain(["+Inf"]);
        let mut total = 0;
        for (bound, count) in bounds.zip(histogram.counts) {
            total += count;
            self.write("_bucket", &[labels, &[("le", bound)]].concat(), total);
        }
        self.write("_sum", labels, histogram.sum.as_secs_f64());
        self.write("_count", labels, total);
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
