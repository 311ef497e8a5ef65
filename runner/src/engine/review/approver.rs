//! Who reviews, and whose questions they may see.

use std::collections::BTreeMap;

/// Somebody who has proved that they may answer the questions that need a reviewer.
#[derive(Clone, Debug, PartialEq)]
pub struct Approver {
    /// Spelt as a caller's is, so that their own runs can be told.
    pub name: String,
    /// They review the runs that are within any of these.
    pub remits: Vec<Remit>,
}

/// Some of the runs. The default holds all.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Remit {
    /// Only the runs of this profile.
    pub profile: Option<String>,
    /// Only the runs that have all of these.
    pub labels: BTreeMap<String, String>,
}

impl Approver {
    pub(super) fn reviews(&self, profile: Option<&str>, labels: &BTreeMap<String, String>) -> bool {
        self.remits.iter().any(|remit| {
            remit.profile.as_deref().is_none_or(|only| profile == Some(only))
                && remit.labels.iter().all(|(name, value)| labels.get(name) == Some(value))
        })
    }
}
