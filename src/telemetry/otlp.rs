//! Sends spans by OTLP over HTTP, if the standard variables name an endpoint.
//!
//! OpenTelemetry's SDK reads the other variables. It queues a bounded number of spans, drops the rest, and exports on a
//! thread of its own.

use std::path::PathBuf;
use std::sync::OnceLock;
use std::time::Duration;

use anyhow::Context;
use bytes::Bytes;
use opentelemetry::trace::TracerProvider;
use opentelemetry::{InstrumentationScope, KeyValue};
use opentelemetry_http::{HttpClient, HttpError, Request, Response};
use opentelemetry_otlp::{SpanExporter, WithHttpConfig};
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::trace::{SdkTracer, SdkTracerProvider};
use percent_encoding::percent_decode_str;

use super::log::may_log;
use crate::config::Url;
use crate::net::Target;

/// How long a stop waits for the collector.
const FLUSH_TIMEOUT: Duration = Duration::from_secs(3);
/// So that each record of a batch has its link, where the SDK would keep 128.
const MAX_LINKS: u32 = 10_000;

static SPANS: OnceLock<(SdkTracerProvider, SdkTracer)> = OnceLock::new();

/// `None` unless spans are on.
pub fn tracer() -> Option<&'static SdkTracer> {
    SPANS.get().map(|(_, tracer)| tracer)
}

fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.trim().is_empty())
}

fn exporter_variable(name: &str) -> Option<String> {
    variable(&format!("OTEL_EXPORTER_OTLP_TRACES_{name}")).or_else(|| variable(&format!("OTEL_EXPORTER_OTLP_{name}")))
}

/// The variables are often set for a whole pod, so those that cannot be obeyed cost only the spans.
pub fn start_spans() {
    let is_off = variable("OTEL_SDK_DISABLED").is_some_and(|value| value.eq_ignore_ascii_case("true"))
        || variable("OTEL_TRACES_EXPORTER").is_some_and(|names| !names.to_lowercase().contains("otlp"));
    if is_off || exporter_variable("ENDPOINT").is_none() {
        return;
    }
    match provider() {
        Ok(provider) => {
            let scope = InstrumentationScope::builder("outrigger").with_version(env!("CARGO_PKG_VERSION")).build();
            SPANS.get_or_init(|| (provider.clone(), provider.tracer_with_scope(scope)));
        }
        Err(error) => tracing::error!("no spans are sent: {error:#}"),
    }
}

/// The SDK's own reading of these variables does not undo percent-encoding, and lets the wrong one win.
fn resource() -> Resource {
    let text = variable("OTEL_RESOURCE_ATTRIBUTES").unwrap_or_default();
    let attribute = |pair: &str| {
        let (name, value) = pair.split_once('=')?;
        Some(KeyValue::new(name.trim().to_owned(), percent_decode_str(value.trim()).decode_utf8_lossy().into_owned()))
    };
    Resource::builder()
        .with_service_name("outrigger")
        .with_attributes(text.split(',').filter_map(attribute))
        .with_attributes(variable("OTEL_SERVICE_NAME").map(|name| KeyValue::new("service.name", name)))
        .build()
}

fn provider() -> anyhow::Result<SdkTracerProvider> {
    anyhow::ensure!(
        exporter_variable("PROTOCOL").is_none_or(|protocol| protocol.starts_with("http")),
        "OTEL_EXPORTER_OTLP_PROTOCOL must be http/protobuf, with the collector's port for HTTP, usually 4318"
    );
    let endpoint = exporter_variable("ENDPOINT").unwrap_or_default();
    let url: Url =
        endpoint.parse().ok().context("OTEL_EXPORTER_OTLP_ENDPOINT must be a URL, such as http://collector:4318")?;
    let timeout = exporter_variable("TIMEOUT").and_then(|millis| millis.parse().ok()).unwrap_or(10_000);
    let collector = Collector {
        origin: Target::remote(&url, exporter_variable("CERTIFICATE").map(PathBuf::from).as_deref())
            .context("OTEL_EXPORTER_OTLP_CERTIFICATE")?,
        timeout: Duration::from_millis(timeout.min(3_600_000)),
        runtime: tokio::runtime::Builder::new_current_thread().enable_all().build()?,
    };
    let exporter = SpanExporter::builder().with_http().with_http_client(collector).build();
    // Its complaint may quote the endpoint, with any secret in it.
    let exporter = exporter.ok().context("OTEL_EXPORTER_OTLP_COMPRESSION must be gzip or none")?;
    let mut provider = SdkTracerProvider::builder().with_resource(resource()).with_batch_exporter(exporter);
    if variable("OTEL_SPAN_LINK_COUNT_LIMIT").is_none() {
        provider = provider.with_max_links_per_span(MAX_LINKS);
    }
    Ok(provider.build())
}

/// Blocks. The process ends without running destructors, so nothing else would send the last spans.
pub fn flush_spans() {
    if let Some((provider, _)) = SPANS.get()
        && provider.shutdown_with_timeout(FLUSH_TIMEOUT).is_err()
    {
        tracing::warn!("the collector has not taken the last spans");
    }
}

struct Collector {
    origin: Target,
    timeout: Duration,
    /// The SDK's thread has none.
    runtime: tokio::runtime::Runtime,
}

impl std::fmt::Debug for Collector {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}", self.origin.url)
    }
}

#[async_trait::async_trait]
impl HttpClient for Collector {
    async fn send_bytes(&self, request: Request<Bytes>) -> Result<Response<Bytes>, HttpError> {
        let (head, body) = request.into_parts();
        let target = self.origin.with_path_of(Url(head.uri))?;
        let received = self.runtime.block_on(target.fetch(head.method, head.headers, body.into(), self.timeout));
        let trouble = match &received {
            Ok(received) => (!received.status.is_success()).then(|| format!("status {}", received.status.as_u16())),
            Err(error) => Some(format!("{error:#}")),
        };
        if let Some(error) = trouble.filter(|_| may_log("spans not taken")) {
            tracing::warn!(url = %target.url, error, "the collector does not take spans, so they are dropped");
        }
        let received = received?;
        let mut response = Response::new(received.body.into());
        *response.status_mut() = received.status;
        *response.headers_mut() = received.headers;
        Ok(response)
    }
}
