//! Waiting on descriptors that Tokio has no type for.

use std::os::fd::OwnedFd;
use std::sync::Arc;

use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

/// A descriptor that the runtime watches.
pub type Registered = AsyncFd<Arc<OwnedFd>>;

pub fn register(
    descriptor: impl Into<Arc<OwnedFd>>,
    interest: Interest,
) -> std::io::Result<Registered> {
    // SAFETY: the `Arc` keeps this one descriptor open for as long as it is registered.
    Ok(unsafe { AsyncFd::register_with_interest(descriptor.into(), interest) }?)
}
