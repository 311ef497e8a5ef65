//! One call of `execute_code`. It is a task of its own, since it can outlive the request that
//! began it while a person decides.

use serde::Deserialize;
use tokio::sync::mpsc;
use tokio::task::JoinHandle;
use tokio_util::sync::{CancellationToken, DropGuard};

use super::approval::{Question, Questions};
use crate::capacity::Held;
use crate::outcome::Outcome;
use crate::{Request, RunError, Runner};

/// The value of `session` that opens one.
pub const NEW_SESSION: &str = "new";

/// What was asked, and by whom.
#[derive(Clone, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Call {
    code: String,
    session: Option<String>,
    end_session: Option<bool>,
    #[serde(skip)]
    pub caller: Option<String>,
}

pub struct Finished {
    pub outcome: Held<Outcome>,
    /// The session, if it is still open.
    pub session: Option<String>,
}

/// Dropping it cancels the run.
pub struct Run {
    pub call: Call,
    pub questions: mpsc::UnboundedReceiver<Question>,
    pub task: JoinHandle<Result<Finished, RunError>>,
    pub cancel: CancellationToken,
    _cancel_on_drop: DropGuard,
}

impl Run {
    pub fn start(runner: &Runner, call: Call) -> Self {
        let (sender, questions) = mpsc::unbounded_channel();
        let cancel = CancellationToken::new();
        let running = execute(runner.clone(), call.clone(), Questions(sender), cancel.clone());
        let _cancel_on_drop = cancel.clone().drop_guard();
        Self { call, questions, task: tokio::spawn(running), cancel, _cancel_on_drop }
    }
}

async fn execute(
    runner: Runner,
    Call { code, session, end_session, caller }: Call,
    host: Questions,
    cancel: CancellationToken,
) -> Result<Finished, RunError> {
    let opens = session.as_deref() == Some(NEW_SESSION);
    let mut session = match opens {
        true => Some(runner.open_session(caller.as_deref())?),
        // Models often fill an optional string with an empty one.
        false => session.filter(|id| !id.is_empty()),
    };
    let request = Request {
        code,
        session: session.clone(),
        end_session: end_session == Some(true),
        caller: caller.clone(),
        cancel: cancel.clone(),
        ..Request::default()
    };
    let ended = runner.execute_held(request, &host).await;
    let close = match &ended {
        // The caller will never learn the id of a session that such a call opened.
        Err(_) => opens,
        Ok(_) if opens && cancel.is_cancelled() => true,
        Ok(outcome) => outcome.value.session_lost || end_session == Some(true),
    };
    if let Some(id) = session.take_if(|_| close) {
        // One that was lost or ended is closed already.
        let _ = runner.close_session(&id, caller.as_deref());
    }
    Ok(Finished { outcome: ended?, session })
}
