//! What an operator sees: Prometheus metrics, and log lines on standard error.

mod logs;
mod metrics;

pub use logs::{flush_logs, init_logs};
pub use metrics::{Counted, Metrics, metrics};
