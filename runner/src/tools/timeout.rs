//! The time limit of a tool, whoever provides it.

use std::time::Duration;

/// Drops `work` if it takes longer than `limit`. The error is for the code.
pub async fn within<T>(
    limit: Duration,
    work: impl Future<Output = Result<T, String>>,
) -> Result<T, String> {
    let late = |_| Err(format!("timed out: no answer within {} seconds", limit.as_secs_f64()));
    tokio::time::timeout(limit, work).await.unwrap_or_else(late)
}
