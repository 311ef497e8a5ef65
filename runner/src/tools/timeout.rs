//! The time limit of a tool, whoever provides it.

use std::time::Duration;

/// Drops `work` if it takes longer than `limit`. The error is for the code.
pub async fn within<T>(
    limit: Duration,
    work: impl Future<Output = Result<T, String>>,
) -> Result<T, String> {
    tokio::time::timeout(limit, work).await.unwrap_or_else(|_| Err(late(limit)))
}

/// What the code is told of a call that took longer than `limit`.
pub fn late(limit: Duration) -> String {
    format!("timed out: no answer within {} seconds", limit.as_secs_f64())
}
