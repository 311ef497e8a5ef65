//! What an operator sees: Prometheus metrics, OpenTelemetry traces, and log lines on standard error.

mod logs;
mod metrics;
mod otlp;
mod traces;

pub use logs::{flush_logs, init_logs};
pub use metrics::{Counted, Metrics, metrics};
pub(crate) use traces::{Span, Tracer};
