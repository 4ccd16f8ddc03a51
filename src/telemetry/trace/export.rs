//! Counts and logs the spans that the collector does not take, which the library drops in silence.

use std::time::Duration;

use opentelemetry_sdk::Resource;
use opentelemetry_sdk::error::{OTelSdkError, OTelSdkResult};
use opentelemetry_sdk::trace::{SpanData, SpanExporter};

use crate::telemetry::OutageLog;
use crate::telemetry::metrics::SPANS;

#[derive(Debug)]
pub struct WatchedExporter {
    inner: opentelemetry_otlp::SpanExporter,
    /// The collector's scheme, host and port. The rest of its URL may hold a secret.
    origin: String,
    outage: OutageLog,
}

impl WatchedExporter {
    pub fn new(inner: opentelemetry_otlp::SpanExporter, endpoint: &url::Url) -> Self {
        Self {
            inner,
            origin: endpoint.origin().ascii_serialization(),
            outage: OutageLog::default(),
        }
    }
}

impl SpanExporter for WatchedExporter {
    async fn export(&self, batch: Vec<SpanData>) -> OTelSdkResult {
        let count = batch.len() as u64;
        let origin = &self.origin;
        let result = self.inner.export(batch).await;
        let label = if result.is_ok() { "exported" } else { "failed" };
        SPANS.with_label_values(&[label]).inc_by(count);
        match &result {
            Ok(()) => self.outage.succeeded(format_args!(
                "the trace collector at {origin} takes spans again"
            )),
            Err(error) => self.outage.failed(format_args!(
                "the trace collector at {origin} takes no spans, so they are dropped: {}",
                describe(error)
            )),
        }
        result
    }

    fn shutdown_with_timeout(&self, timeout: Duration) -> OTelSdkResult {
        self.inner.shutdown_with_timeout(timeout)
    }

    fn set_resource(&mut self, resource: &Resource) {
        self.inner.set_resource(resource);
    }
}

/// The library's words have a status at most, and no text of the request or the response.
fn describe(error: &OTelSdkError) -> String {
    match error {
        OTelSdkError::InternalFailure(message) => message.clone(),
        other => other.to_string(),
    }
}
