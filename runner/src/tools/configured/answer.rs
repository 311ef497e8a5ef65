//! What every kind of configured tool asks of an answer.

use std::time::Duration;

use crate::json::{Json, JsonError};

/// The time and size within which a tool must answer.
///
/// The time is not the declaration's `timeout_seconds`, whose clock would also run while a call
/// waits for one of a command's `concurrent_calls`.
#[derive(Clone, Copy)]
pub struct Bounds {
    pub timeout: Duration,
    pub output_bytes: usize,
}

impl Bounds {
    pub fn new(timeout_seconds: f64, output_bytes: usize) -> Self {
        Self { timeout: Duration::from_secs_f64(timeout_seconds), output_bytes }
    }

    pub fn too_large(self) -> String {
        format!("the answer is too large: the limit is {} bytes", self.output_bytes)
    }
}

/// Editors and shells on Windows put a byte-order mark before UTF-8.
pub fn parse_json(bytes: &[u8]) -> Result<Json, JsonError> {
    Json::parse(bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes))
}
