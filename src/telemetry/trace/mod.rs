//! A span for each sampled request and each of its attempts, exported over OTLP. With no endpoint, trace headers pass
//! through untouched.

mod attempts;
mod export;

use std::collections::HashMap;
use std::time::Duration;

use opentelemetry::propagation::{Extractor, Injector, TextMapPropagator};
use opentelemetry::trace::{
    Span as _, SpanKind, Status, TraceContextExt, Tracer as _, TracerProvider,
};
use opentelemetry::{Context, KeyValue};
use opentelemetry_otlp::{WithExportConfig, WithHttpConfig};
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::propagation::TraceContextPropagator;
use opentelemetry_sdk::trace::{Sampler, SdkTracer, SdkTracerProvider};

use self::attempts::AttemptSpans;
pub use self::attempts::begin_attempt;
use self::export::WatchedExporter;
use super::Ending;
use crate::config::{Secret, Section, WebUrl};
use crate::message::{Headers, Request, headers, path};

const TRACEPARENT: &str = "traceparent";
const SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(2);

pub type Span = Box<opentelemetry_sdk::trace::Span>;

#[derive(Clone, PartialEq)]
pub struct TraceSettings {
    endpoint: url::Url,
    sample: f64,
    service: String,
    headers: HashMap<String, String>,
}

impl TraceSettings {
    pub fn read(tracing: &Section) -> Option<Self> {
        let sample = tracing.or("sample", 0.1);
        let service = tracing.or("service-name", "tidegate".to_owned());
        let headers = tracing.section("headers");
        if sample > 1.0 {
            tracing.error("sample", "`sample` must be from 0 to 1");
        }
        let header = |(name, node): (&str, _)| {
            headers
                .convert(name, node)
                .map(|Secret(value)| (name.to_owned(), value))
        };
        let headers = headers.named().into_iter().filter_map(header).collect();
        let WebUrl(mut endpoint) = tracing.optional("endpoint")?;
        if endpoint.path() == "/" {
            endpoint.set_path("/v1/traces");
        }
        Some(Self {
            endpoint,
            sample,
            service,
            headers,
        })
    }
}

pub struct Tracer {
    provider: SdkTracerProvider,
    tracer: SdkTracer,
}

impl Tracer {
    pub fn start(settings: TraceSettings) -> anyhow::Result<Self> {
        let TraceSettings {
            endpoint,
            sample,
            service,
            headers,
        } = settings;
        let exporter = opentelemetry_otlp::SpanExporter::builder()
            .with_http()
            .with_endpoint(endpoint.as_str())
            .with_headers(headers)
            .build()
            .map_err(|_| anyhow::anyhow!("cannot export spans to `tracing.endpoint`"))?;
        let sampler = Sampler::ParentBased(Box::new(Sampler::TraceIdRatioBased(sample)));
        let provider = SdkTracerProvider::builder()
            .with_batch_exporter(WatchedExporter::new(exporter, &endpoint))
            .with_sampler(sampler)
            .with_resource(Resource::builder().with_service_name(service).build())
            .build();
        Ok(Self {
            tracer: provider.tracer("tidegate"),
            provider,
        })
    }

    /// Makes the new span the upstream's parent.
    pub fn begin(&self, request: &mut Request) -> Span {
        let propagator = TraceContextPropagator::new();
        let parent =
            propagator.extract_with_context(&Context::new(), &Carrier(&mut request.headers));
        // A new trace begins here, and the state belongs to another.
        if !parent.span().span_context().is_valid() {
            request.headers.remove("tracestate");
        }
        let builder = self
            .tracer
            .span_builder("request")
            .with_kind(SpanKind::Server);
        let span = builder.start_with_context(&self.tracer, &parent);
        make_parent(&span, &mut request.headers);
        if span.is_recording() {
            let attempts = AttemptSpans::new(self.tracer.clone(), span.span_context().clone());
            request.ctx.state.insert(attempts);
        }
        Box::new(span)
    }

    /// Sends what is waiting.
    pub fn stop(&self) {
        self.provider.shutdown_with_timeout(SHUTDOWN_TIMEOUT).ok();
    }
}

/// Makes `span` the parent of whoever gets these headers.
fn make_parent(span: &opentelemetry_sdk::trace::Span, headers: &mut Headers) {
    let own = Context::new().with_remote_span_context(span.span_context().clone());
    TraceContextPropagator::new().inject_context(&own, &mut Carrier(headers));
}

pub fn end(mut span: Span, request: &mut Request, route: &str, ending: &Ending) {
    if let Some(attempts) = request.ctx.state.remove::<AttemptSpans>() {
        attempts.end(request, ending);
    }
    if span.is_recording() {
        let ctx = &request.ctx;
        span.update_name(format!("{} {route}", request.method).trim_end().to_owned());
        span.set_attributes([
            KeyValue::new("http.request.method", request.method.to_string()),
            KeyValue::new(
                "http.response.status_code",
                i64::from(ending.status.as_u16()),
            ),
            KeyValue::new("url.scheme", if ctx.peer.is_tls { "https" } else { "http" }),
            KeyValue::new(
                "url.path",
                path::for_logs(ctx.original_uri.path()).into_owned(),
            ),
            KeyValue::new("server.address", ctx.host_name().into_owned()),
            KeyValue::new("client.address", ctx.client_ip.to_string()),
            KeyValue::new("tidegate.route", route.to_owned()),
            KeyValue::new(
                "tidegate.request_id",
                ctx.id.to_str().unwrap_or_default().to_owned(),
            ),
        ]);
        if let Some(failure) = ending.failure {
            span.set_attribute(KeyValue::new("error.type", failure.reason()));
        }
        if ending.is_error() {
            span.set_status(Status::error(""));
        }
    }
    span.end();
}

struct Carrier<'a>(&'a mut Headers);

impl Extractor for Carrier<'_> {
    fn get(&self, name: &str) -> Option<&str> {
        self.0.get(http::HeaderName::try_from(name).ok()?)?.to_str()
    }

    fn keys(&self) -> Vec<&str> {
        self.0
            .names()
            .filter_map(|name| str::from_utf8(name.as_sent()).ok())
            .collect()
    }
}

impl Injector for Carrier<'_> {
    /// Only the parent changes. `tracestate` goes on as it came.
    fn set(&mut self, name: &str, value: String) {
        if name == TRACEPARENT {
            self.0.insert(TRACEPARENT, headers::text_value(&value));
        }
    }
}
