//! The ways in which a policy, and not the code, can fail.

use wasmtime::Trap;

use super::budget::Unusable;

/// All the memory that one decision may use.
pub const MEMORY_BYTES: usize = 256 << 20;
/// The most that a policy can hand to the host at once.
pub const ANSWER_BYTES: usize = 4 << 20;

/// Why a policy gave no usable answer. Each reads on from "the policy".
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub(super) enum Fault {
    #[error("ran out of time (it loops, or does too much work for one decision)")]
    Time,
    #[error("ran out of memory (the limit is {} MiB)", MEMORY_BYTES >> 20)]
    Memory,
    #[error("trapped: {0}")]
    Trap(String),
    #[error("raised {0}")]
    Raised(String),
    #[error("could not read a budget: {0}")]
    NoTotal(String),
    #[error("asked for origins, which were not traced; it must declare that it needs them")]
    Untraced,
    #[error("called `{0}`, which policies are not granted")]
    Forbidden(String),
    #[error("rejected its settings: {0}")]
    Settings(String),
    #[error("gave a bad answer: {0}")]
    BadAnswer(String),
    #[error(
        "asked for earlier calls whose arguments were not kept: there were over {} MiB, the \
         runner was short of memory, or no policy watched calls when they were made",
        super::history::KEPT_BYTES >> 20
    )]
    Forgotten,
    #[error("could not be started: {0}")]
    Unavailable(String),
    #[error("replaced JSON with text that is not JSON")]
    NotJson,
    #[error("cannot be shown a text of more than {} MiB", .0 >> 20)]
    LongText(usize),
}

impl Fault {
    /// The same fault without any words that the policy chose.
    pub fn unquoted(&self) -> Self {
        match self {
            Self::Raised(_) => Self::Raised("an exception".into()),
            Self::BadAnswer(_) => {
                Self::BadAnswer("an undeclared rule, a bad span, or too much text".into())
            }
            other => other.clone(),
        }
    }
}

impl From<Unusable> for Fault {
    fn from(unusable: Unusable) -> Self {
        match unusable {
            Unusable::Misused(how) => Self::BadAnswer(how),
            Unusable::Unreadable(why) => Self::NoTotal(why),
        }
    }
}

impl From<wasmtime::Error> for Fault {
    fn from(error: wasmtime::Error) -> Self {
        if let Some(fault) = error.downcast_ref::<Fault>() {
            return fault.clone();
        }
        match error.downcast_ref::<Trap>() {
            Some(Trap::OutOfFuel) => Self::Time,
            Some(trap) => Self::Trap(trap.to_string().replace("wasm trap: ", "")),
            // What is left is the canonical ABI's: bad text, a wild pointer, or too much data.
            None => Self::BadAnswer(match error.root_cause().to_string() {
                // Wasmtime's type for this is private. Only the wording depends on the match.
                cause if cause.contains("too much data") => format!(
                    "it floods the runner with more than {} MiB of findings or other data",
                    ANSWER_BYTES >> 20
                ),
                cause => cause,
            }),
        }
    }
}
