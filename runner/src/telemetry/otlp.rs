//! Sends spans to a collector, in OTLP's JSON encoding over HTTP.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use opentelemetry::trace::{SpanId, SpanKind, Status};
use opentelemetry::{Key, Value};
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::error::{OTelSdkError, OTelSdkResult};
use opentelemetry_sdk::trace::{SpanData, SpanExporter};
use reqwest::header::{CONTENT_TYPE, HeaderMap, HeaderValue};
use serde_json::json;
use url::Url;

use super::metrics::metrics;
use crate::config::Config;
use crate::web;

const PATH: &str = "/v1/traces";
const TIMEOUT: Duration = Duration::from_secs(5);
/// The answers on which OTLP has a client try again.
const PASSING_FAULTS: [u16; 4] = [429, 502, 503, 504];
const PAUSE: Duration = Duration::from_millis(500);

#[derive(Debug)]
pub struct Exporter {
    url: Url,
    headers: HeaderMap,
    /// Built at the first export, so that start-up never waits for certificates.
    client: tokio::sync::OnceCell<reqwest::Client>,
    resource: serde_json::Value,
    is_failing: AtomicBool,
}

impl Exporter {
    pub fn new(endpoint: &str, config: &Config) -> Result<Self> {
        let mut url = web::parse_url(endpoint).context("traces.endpoint")?;
        let base = url.path().trim_end_matches('/').trim_end_matches(PATH).to_owned();
        url.set_path(&format!("{base}{PATH}"));
        let mut headers = web::headers(&config.traces.headers, config, |_| ()).context("traces")?;
        headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
        let (client, resource, is_failing) = Default::default();
        Ok(Self { url, headers, client, resource, is_failing })
    }

    /// Blocks the SDK's own thread, which has no Tokio runtime.
    fn send(&self, batch: &[SpanData]) -> Result<()> {
        let scope = json!({"name": "codeward", "version": env!("CARGO_PKG_VERSION")});
        let spans: Vec<_> = batch.iter().map(span).collect();
        let scopes = json!([{"scope": scope, "spans": spans}]);
        let body = json!({"resourceSpans": [{"resource": self.resource, "scopeSpans": scopes}]});
        let body = Bytes::from(body.to_string());
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let mut status = runtime.block_on(self.post(body.clone()))?;
        if PASSING_FAULTS.contains(&status.as_u16()) {
            std::thread::sleep(PAUSE);
            status = runtime.block_on(self.post(body))?;
        }
        ensure!(status.is_success(), "the collector answered {status}");
        Ok(())
    }

    async fn post(&self, body: Bytes) -> reqwest::Result<reqwest::StatusCode> {
        // A connection would not outlive the runtime of its batch.
        let build = async || web::client_for(&self.url).pool_max_idle_per_host(0).build();
        let request = self.client.get_or_try_init(build).await?.post(self.url.clone());
        let sent = request.headers(self.headers.clone()).timeout(TIMEOUT).body(body).send().await;
        Ok(sent.map_err(reqwest::Error::without_url)?.status())
    }
}

impl SpanExporter for Exporter {
    async fn export(&self, batch: Vec<SpanData>) -> OTelSdkResult {
        let sent = self.send(&batch).map_err(web::explain);
        let was_failing = self.is_failing.swap(sent.is_err(), Relaxed);
        match &sent {
            Ok(()) => metrics().spans_exported(batch.len()),
            Err(error) if !was_failing => tracing::warn!(error, "traces cannot be exported"),
            Err(_) => {}
        }
        sent.map_err(OTelSdkError::InternalFailure)
    }

    fn set_resource(&mut self, resource: &Resource) {
        self.resource = json!({"attributes": attributes(resource.iter())});
    }
}

/// Unlike protobuf's usual JSON, OTLP has ids in hexadecimal, and enums only as numbers.
fn span(span: &SpanData) -> serde_json::Value {
    let nanoseconds = |time: SystemTime| {
        time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_nanos().to_string()
    };
    let parent = Some(span.parent_span_id).filter(|id| *id != SpanId::INVALID);
    json!({
        "traceId": span.span_context.trace_id().to_string(),
        "spanId": span.span_context.span_id().to_string(),
        "parentSpanId": parent.map(|id| id.to_string()).unwrap_or_default(),
        "name": span.name,
        "kind": if span.span_kind == SpanKind::Server { 2 } else { 1 },
        "startTimeUnixNano": nanoseconds(span.start_time),
        "endTimeUnixNano": nanoseconds(span.end_time),
        "attributes": attributes(span.attributes.iter().map(|pair| (&pair.key, &pair.value))),
        "droppedAttributesCount": span.dropped_attributes_count,
        "status": match &span.status {
            Status::Error { description } => json!({"code": 2, "message": description}),
            Status::Unset | Status::Ok => json!({}),
        },
    })
}

fn attributes<'a>(pairs: impl Iterator<Item = (&'a Key, &'a Value)>) -> serde_json::Value {
    let any = |value: &Value| match value {
        Value::I64(number) => json!({"intValue": number.to_string()}),
        other => json!({"stringValue": other.as_str()}),
    };
    pairs.map(|(key, value)| json!({"key": key.as_str(), "value": any(value)})).collect()
}
