//! What a person said to a question, or why nothing was said.

use serde::{Deserialize, Serialize};

const APPROVER_BYTES: usize = 512;
const REASON_BYTES: usize = 4096;

/// A person's answer. The default is a no from nobody in particular.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Answer {
    /// Whether the run or the call may go ahead.
    pub approved: bool,
    /// Who answered.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub approver: Option<String>,
    /// Why. After a no, the code is told.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    /// `approver` comes from a credential that was checked, and is not merely claimed.
    #[serde(default)]
    pub verified: bool,
}

impl Answer {
    /// A no, for this reason.
    pub fn no(reason: impl Into<String>) -> Self {
        Self { reason: Some(reason.into()), ..Self::default() }
    }

    /// The same, as a client's word, which cannot vouch for itself.
    pub fn claimed(self) -> Self {
        Self { verified: false, ..self }.bounded()
    }

    /// Drops blank texts, and cuts those that are too long to keep.
    pub(crate) fn bounded(self) -> Self {
        let cut = |text: Option<String>, bytes| {
            let text = text.filter(|text| !text.trim().is_empty())?;
            let end = text.floor_char_boundary(bytes);
            Some(if end < text.len() { format!("{}…", &text[..end]) } else { text })
        };
        let approver = cut(self.approver, APPROVER_BYTES);
        let verified = self.verified && approver.is_some();
        Self { approver, verified, reason: cut(self.reason, REASON_BYTES), ..self }
    }
}

impl From<bool> for Answer {
    fn from(approved: bool) -> Self {
        Self { approved, ..Self::default() }
    }
}

/// How a question ended.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Reply {
    /// Somebody answered in time.
    Answered(Answer),
    /// Nobody did.
    Expired,
    /// The run was cancelled first.
    Cancelled,
}

impl Reply {
    /// Only a yes in time is a yes.
    pub fn is_yes(&self) -> bool {
        self.answer().is_some_and(|answer| answer.approved)
    }

    /// The answer, if there was one.
    pub fn answer(&self) -> Option<&Answer> {
        match self {
            Self::Answered(answer) => Some(answer),
            Self::Expired | Self::Cancelled => None,
        }
    }

    /// What the code is told after a no to a question that was `asked` for this reason. It does not
    /// learn who answered.
    pub(crate) fn explain(&self, asked: &str) -> String {
        match self {
            Self::Answered(Answer { reason: Some(reason), .. }) => {
                format!("{asked}; it was refused: {reason}")
            }
            Self::Answered(_) => format!("{asked}; it was refused"),
            Self::Expired => format!("{asked}; the question expired before anybody answered"),
            Self::Cancelled => format!("{asked}; the run was cancelled"),
        }
    }

    /// As traces and metrics name it.
    pub(crate) fn as_str(&self) -> &'static str {
        match self {
            Self::Answered(Answer { approved: true, .. }) => "approved",
            Self::Answered(_) => "refused",
            Self::Expired => "timeout",
            Self::Cancelled => "cancelled",
        }
    }
}
