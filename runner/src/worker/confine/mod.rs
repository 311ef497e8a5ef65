//! How the kernel confines a worker: namespaces, Landlock and seccomp, as lists of system calls.

#[cfg(target_os = "linux")]
mod linked;
#[cfg(target_os = "linux")]
pub mod plan;
#[cfg(target_os = "linux")]
mod readable;
#[cfg(target_os = "linux")]
pub mod root;
#[cfg(target_os = "linux")]
pub mod ruleset;
#[cfg(target_os = "linux")]
pub mod seccomp;
#[cfg(target_os = "linux")]
pub mod steps;
mod tier;

pub use tier::Confinement;
