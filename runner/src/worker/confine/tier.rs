//! Which tier of confinement is in force.

use serde::Serialize;

use crate::config::Isolation;

/// The confinement in force.
#[derive(Clone, Debug, Serialize)]
pub struct Confinement {
    /// `namespaces`, `landlock` or `process`.
    pub tier: Isolation,
    /// The version of Landlock in use.
    pub landlock_abi: Option<u32>,
    /// Why a private root has to do without Landlock.
    pub landlock_refused: Option<String>,
    /// Why `kernel` had to do without namespaces.
    pub namespaces_refused: Option<String>,
}

impl Confinement {
    pub(crate) const NONE: Self = Self {
        tier: Isolation::Process,
        landlock_abi: None,
        landlock_refused: None,
        namespaces_refused: None,
    };

    /// Whether the kernel holds code to what it was given.
    pub fn is_confined(&self) -> bool {
        self.tier != Isolation::Process
    }

    /// Whether mounts appear at their `path`, and not where the host has them.
    pub fn has_private_root(&self) -> bool {
        self.tier == Isolation::Namespaces
    }
}
