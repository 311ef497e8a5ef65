//! The three answers that a policy can give.

use serde::{Deserialize, Serialize};

/// What may happen to a run or a call, from the most lenient to the strictest.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Decision {
    /// It goes ahead.
    #[default]
    Allow,
    /// A person decides.
    Ask,
    /// It is refused.
    Deny,
}

impl Decision {
    /// The name that JSON and cases use.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Allow => "allow",
            Self::Ask => "ask",
            Self::Deny => "deny",
        }
    }
}
