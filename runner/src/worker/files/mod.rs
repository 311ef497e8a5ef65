//! The files that code can reach: mounts, its private folders, and what it changed in them.

mod backup;
pub mod changes;
pub mod given;
pub mod inspector;
// Only Linux can report a worker's writes.
#[cfg_attr(not(target_os = "linux"), allow(dead_code))]
mod journal;
pub mod landmark;
#[cfg(target_os = "linux")]
pub mod metadata;
pub mod mounts;
mod nearby;
mod overlay;
mod place;
pub mod scratch;
pub mod sources;
pub mod tracker;
pub mod trail;
pub mod walk;
#[cfg(target_os = "linux")]
pub mod watch;
