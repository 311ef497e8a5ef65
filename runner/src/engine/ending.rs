//! The ways in which running code ends, and what the outcome says of each.

use std::time::Duration;

use crate::json::Json;
use crate::outcome::{CodeError, Status};
use crate::worker::{Exit, Violation};

/// The status with which the shim gives up.
const SHIM_FAILED: i32 = 70;

pub enum End {
    /// The worker said how the code ended.
    Reported(Status, Option<Json>, Option<CodeError>),
    /// The runner ends it.
    Stopped(Status, CodeError),
    /// The worker closed its channel without a word.
    Vanished,
}

impl End {
    pub fn cancelled() -> Self {
        Self::Stopped(Status::Cancelled, cancellation())
    }

    /// A run that was waiting for the runner's memory is told that the fault is not its own.
    pub fn late(limit: Duration, had_room: bool) -> Self {
        let seconds = limit.as_secs_f64();
        let mut message = format!("the code ran past its time limit of {seconds} seconds");
        if !had_room {
            message += ", while other runs held the runner's memory (runner_memory_bytes)";
        }
        Self::Stopped(Status::Timeout, CodeError::new("TimeoutError", message))
    }

    pub fn exceeded(limit: String) -> Self {
        Self::Stopped(Status::LimitExceeded, excess(limit))
    }

    pub fn broken(why: Violation) -> Self {
        Self::Stopped(Status::Error, CodeError::new("WorkerError", why.to_string()))
    }
}

impl From<(Status, CodeError)> for End {
    fn from((status, error): (Status, CodeError)) -> Self {
        Self::Stopped(status, error)
    }
}

pub fn cancellation() -> CodeError {
    CodeError::new("Cancelled", "the run was cancelled")
}

/// Gives a time-out or a cancellation the place where the code was interrupted.
pub fn locate(error: &mut CodeError, raised: CodeError) {
    if let Some(stack) = raised.traceback.strip_suffix("KeyboardInterrupt\n") {
        error.line = raised.line;
        error.traceback.insert_str(0, stack);
    }
}

pub fn excess(limit: String) -> CodeError {
    CodeError::new("LimitExceeded", limit)
}

/// Why a worker vanished, given how it exited if it has. `None` means success, as by `os._exit(0)`.
pub fn cause_of_death(exit: Option<Exit>) -> Option<CodeError> {
    let (kind, message) = match exit {
        Some(Exit::Code(0)) => return None,
        None => ("WorkerError", Violation::Closed.to_string()),
        Some(Exit::Code(SHIM_FAILED)) => {
            ("WorkerError", "the worker gave up, with status 70; see stderr".into())
        }
        // Windows ends a process that faults with the fault's code, which is in this range.
        Some(Exit::Code(code)) if cfg!(windows) && code.cast_unsigned() >> 28 == 0xC => {
            ("WorkerCrash", format!("the worker was ended by exception {code:#X}"))
        }
        Some(Exit::Code(code)) => ("SystemExit", format!("the code exited with status {code}")),
        Some(Exit::Signal(signal)) => {
            let name = match signal {
                6 => " (SIGABRT)",
                9 => " (SIGKILL)",
                11 => " (SIGSEGV)",
                _ => "",
            };
            ("WorkerCrash", format!("the worker was killed by signal {signal}{name}"))
        }
    };
    Some(CodeError::new(kind, message))
}
