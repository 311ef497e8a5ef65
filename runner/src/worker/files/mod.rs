//! The files that code can reach: mounts, its private folders, and what it changed in them.

pub mod capture;
#[cfg(target_os = "linux")]
pub mod metadata;
pub mod mounts;
pub mod scratch;
pub mod trail;
mod walk;
