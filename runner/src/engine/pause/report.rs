//! What callers are told of a run that has paused, or that cannot go on.

use crate::capacity::{Held, Hold};
use crate::engine::request::RunError;
use crate::outcome::{CodeError, Outcome, Question, Status};

/// The outcome of a run with these open questions. Takes as long as they are large.
pub fn paused(
    id: &str,
    open: Vec<(String, Vec<u8>)>,
    text_chars: usize,
    hold: Hold,
) -> Result<Held<Outcome>, RunError> {
    let read = |(id, shown): (String, Vec<u8>)| {
        Ok(Question { id, request: serde_json::from_slice(&shown)? })
    };
    let pending = open.into_iter().map(read).collect::<anyhow::Result<_>>().map_err(unreadable)?;
    let (id, paused) = (id.to_owned(), Some(id.into()));
    let mut value = Outcome { id, status: Status::Paused, paused, pending, ..Outcome::default() };
    value.text = value.worded(text_chars);
    Ok(Held { value, hold })
}

pub fn unreadable(cause: anyhow::Error) -> RunError {
    RunError::unavailable(cause.context("what the store holds of this run cannot be read"))
}

/// `how` reads on from "the code".
pub fn diverged(how: &str) -> CodeError {
    let message = format!(
        "the run diverged: it was resumed by running its code again, and this time the code {how}. \
         No further call was made, approved or not"
    );
    CodeError::new("Diverged", message)
}

pub fn in_doubt(tools: &[&str]) -> CodeError {
    let message = format!(
        "the run was cut off during a call of {}, which is in doubt: it may or may not have acted, \
         and it is not made again. Find out before you try again",
        tools.join(", ")
    );
    CodeError::new("CallInDoubt", message)
}

/// `why` reads on from "since".
pub fn lost(why: &str) -> CodeError {
    let message = format!(
        "the paused run is lost: its worker is gone, and its code cannot be run again, since \
         {why}. No further call was made"
    );
    CodeError::new("PausedRunLost", message)
}

pub fn taken_over() -> CodeError {
    let message = "another runner has taken this run over, or it has expired, so this one stopped";
    CodeError::new("PausedRunLost", message)
}

pub fn unstored(cause: impl std::fmt::Display) -> CodeError {
    let message = format!("the run was stopped, since its progress could not be stored: {cause:#}");
    CodeError::new("StoreError", message)
}
