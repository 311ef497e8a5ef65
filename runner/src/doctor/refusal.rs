//! What `doctor --import` reports.

use serde::Serialize;

/// A system call that failed because of confinement.
#[derive(Debug, PartialEq, Serialize)]
pub struct Refusal {
    /// Its name.
    pub call: String,
    /// The path that it was about, if any.
    pub path: Option<String>,
    /// The error that it gave.
    pub error: String,
    /// What would let it succeed, if the module needs it.
    pub remedy: String,
}
