//! OpenTelemetry spans. Without a collector, or in a trace that is not sampled, each is a `None`.

use std::borrow::Cow;
use std::collections::HashMap;
use std::time::Duration;

use anyhow::Result;
use opentelemetry::propagation::TextMapPropagator;
use opentelemetry::trace::{
    Span as _, SpanBuilder, SpanKind, Status, TraceContextExt, Tracer as _, TracerProvider,
};
use opentelemetry::{Context, Key, KeyValue};
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::propagation::TraceContextPropagator;
use opentelemetry_sdk::trace::{
    BatchConfigBuilder, BatchSpanProcessor, SdkTracer, SdkTracerProvider,
};

use super::metrics::metrics;
use super::otlp::Exporter;
use crate::config::Config;

const TRACEPARENT: &str = "traceparent";
const QUEUED_SPANS: usize = 8192;
const VALUE_BYTES: usize = 8 << 10;
/// How long the last spans may hold up the runner's exit.
const LAST_EXPORT: Duration = Duration::from_secs(2);

/// Starts the spans of one runner.
#[derive(Default)]
pub struct Tracer(Option<(SdkTracerProvider, Source)>);

#[derive(Clone)]
struct Source {
    tracer: SdkTracer,
    holds_content: bool,
}

impl Tracer {
    pub fn start(config: &Config) -> Result<Self> {
        let Some(endpoint) = &config.traces.endpoint else { return Ok(Self(None)) };
        let batches = BatchConfigBuilder::default().with_max_queue_size(QUEUED_SPANS).build();
        let processor = BatchSpanProcessor::builder(Exporter::new(endpoint, config)?);
        let mut resource = Resource::builder();
        let name = Resource::builder().build().get(&Key::new("service.name"));
        if name.is_none_or(|name| name.as_str().starts_with("unknown_service")) {
            resource = resource.with_service_name("codeward");
        }
        let provider = SdkTracerProvider::builder()
            .with_span_processor(processor.with_batch_config(batches).build())
            .with_resource(resource.build())
            .build();
        let (tracer, holds_content) = (provider.tracer("codeward"), config.traces.content);
        Ok(Self(Some((provider, Source { tracer, holds_content }))))
    }

    /// A request's span. As W3C Trace Context asks, a malformed `traceparent` starts a new trace.
    pub fn request(&self, name: &'static str, traceparent: Option<&str>) -> Span {
        let Some((_, source)) = &self.0 else { return Span(None) };
        let carrier = HashMap::<_, _>::from_iter(
            traceparent.map(|value| (TRACEPARENT.to_owned(), value.to_owned())),
        );
        let parent = TraceContextPropagator::new().extract_with_context(&Context::new(), &carrier);
        source.start(SpanBuilder::from_name(name).with_kind(SpanKind::Server), &parent)
    }

    /// Sends the spans that are still queued.
    pub async fn stop(&self) {
        if let Some((provider, _)) = &self.0 {
            let provider = provider.clone();
            let _ = crate::offload::run(move || provider.shutdown_with_timeout(LAST_EXPORT)).await;
        }
    }
}

impl Source {
    fn start(&self, builder: SpanBuilder, parent: &Context) -> Span {
        let span = self.tracer.build_with_context(builder, parent);
        Span(span.is_recording().then(|| Box::new(Recording { span, source: self.clone() })))
    }
}

/// It ends when it is dropped.
#[derive(Default)]
pub struct Span(Option<Box<Recording>>);

struct Recording {
    span: opentelemetry_sdk::trace::Span,
    source: Source,
}

impl Drop for Recording {
    fn drop(&mut self) {
        metrics().span_ended();
    }
}

impl Span {
    pub fn is_recording(&self) -> bool {
        self.0.is_some()
    }

    pub fn child(&self, name: impl Into<Cow<'static, str>>) -> Self {
        let Some(it) = &self.0 else { return Self(None) };
        it.source.start(SpanBuilder::from_name(name), &it.as_parent())
    }

    /// Long text is cut.
    pub fn set(&mut self, key: impl Into<Key>, text: &str) {
        if let Some(it) = &mut self.0 {
            let kept = &text[..text.floor_char_boundary(VALUE_BYTES)];
            it.span.set_attribute(KeyValue::new(key, kept.to_owned()));
        }
    }

    pub fn set_count(&mut self, key: &'static str, count: usize) {
        if let Some(it) = &mut self.0 {
            it.span.set_attribute(KeyValue::new(key, count as i64));
        }
    }

    /// For what a model wrote or its code computed, which only `traces.content` lets out.
    pub fn set_content(&mut self, key: &'static str, text: &str) {
        if self.0.as_ref().is_some_and(|it| it.source.holds_content) {
            self.set(key, text);
        }
    }

    /// Marks the span as an error of this kind.
    pub fn fail(&mut self, kind: &'static str) {
        self.set("error.type", kind);
        if let Some(it) = &mut self.0 {
            it.span.set_status(Status::error(kind));
        }
    }

    /// What makes another program's spans the children of this one.
    pub fn traceparent(&self) -> Option<String> {
        let (parent, mut carrier) = (self.0.as_ref()?.as_parent(), HashMap::new());
        TraceContextPropagator::new().inject_context(&parent, &mut carrier);
        carrier.remove(TRACEPARENT)
    }
}

impl Recording {
    fn as_parent(&self) -> Context {
        Context::new().with_remote_span_context(self.span.span_context().clone())
    }
}
