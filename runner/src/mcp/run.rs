//! One call of `execute_code`. It is a task of its own, since it can outlive the request that
//! began it while a person decides.

use std::sync::Arc;

use serde::Deserialize;
use tokio::sync::mpsc;
use tokio::task::JoinHandle;
use tokio_util::sync::{CancellationToken, DropGuard};

use super::approval::{Question, Questions};
use super::identity::Identity;
use super::paused;
use crate::capacity::Held;
use crate::outcome::Outcome;
use crate::{Content, GivenFile, NoHost, Request, Resumption, RunError, Runner};

/// The value of `session` that opens one.
pub const NEW_SESSION: &str = "new";

/// What the model asks for. Nothing here chooses a caller, a profile or a label.
#[derive(Clone, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Call {
    pub code: String,
    session: Option<String>,
    end_session: Option<bool>,
    files: Option<Vec<SentFile>>,
}

/// A file with its content. A model never names one of the host.
#[derive(Clone, PartialEq, Deserialize)]
#[serde(try_from = "GivenFile")]
struct SentFile(GivenFile);

impl TryFrom<GivenFile> for SentFile {
    type Error = &'static str;

    fn try_from(file: GivenFile) -> Result<Self, Self::Error> {
        match file.content {
            Content::Data(_) => Ok(Self(file)),
            Content::Host(_) => Err("a file needs `text` or `data`; `host` cannot be used here"),
        }
    }
}

pub struct Finished {
    pub outcome: Held<Outcome>,
    /// The session, if it is still open.
    pub session: Option<String>,
}

/// Dropping it cancels the run.
pub struct Run {
    pub call: Call,
    pub identity: Identity,
    pub questions: mpsc::UnboundedReceiver<Question>,
    pub task: JoinHandle<Result<Finished, RunError>>,
    pub cancel: CancellationToken,
    _cancel_on_drop: DropGuard,
}

/// What a request asks of the engine.
enum Step {
    Execute(Request, Arc<Questions>),
    Resume(Resumption),
}

impl Run {
    /// If it `may_pause`, its questions go to the store, unless it is in a session.
    pub fn start(
        runner: &Runner,
        call: Call,
        identity: Identity,
        traceparent: Option<String>,
        may_pause: bool,
    ) -> Self {
        let Call { code, session, end_session, files } = call.clone();
        // Models often fill an optional string with an empty one.
        let session = session.filter(|id| !id.is_empty());
        Self::spawn(call, identity, |identity, cancel, host| {
            let request = Request {
                code,
                pause: may_pause && session.is_none(),
                questions_expire: true,
                session,
                end_session: end_session == Some(true),
                files: files.into_iter().flatten().map(|file| file.0).collect(),
                traceparent,
                cancel,
                ..identity.request()
            };
            execute(runner.clone(), request, identity, host)
        })
    }

    /// Goes on with a run that paused, here or at another replica.
    pub fn resume(runner: &Runner, call: Call, identity: Identity, wish: Resumption) -> Self {
        let runner = runner.clone();
        Self::spawn(call, identity, |identity, cancel, _| async move {
            let step = Step::Resume(Resumption { cancel, ..wish });
            Ok(Finished { outcome: attend(&runner, &identity, step).await?, session: None })
        })
    }

    fn spawn<F: Future<Output = Result<Finished, RunError>> + Send + 'static>(
        call: Call,
        identity: Identity,
        work: impl FnOnce(Identity, CancellationToken, Questions) -> F,
    ) -> Self {
        let ((sender, questions), cancel) = (mpsc::unbounded_channel(), CancellationToken::new());
        let task = tokio::spawn(work(identity.clone(), cancel.clone(), Questions(sender)));
        let _cancel_on_drop = cancel.clone().drop_guard();
        Self { call, identity, questions, task, cancel, _cancel_on_drop }
    }
}

/// Waits until the run ends or needs its caller, and cancels it if that caller is revoked.
async fn attend(
    runner: &Runner,
    identity: &Identity,
    step: Step,
) -> Result<Held<Outcome>, RunError> {
    let (Step::Execute(Request { cancel, traceparent, .. }, _)
    | Step::Resume(Resumption { cancel, traceparent, .. })) = &step;
    let (cancel, traceparent) = (cancel.clone(), traceparent.clone());
    let cancel_if_revoked = async {
        identity.revoked().await;
        cancel.cancel();
        std::future::pending().await
    };
    let running = async {
        let outcome = match step {
            Step::Execute(request, host) => runner.execute_held(request, host).await?,
            Step::Resume(wish) => runner.resume_held(wish, Arc::new(NoHost)).await?,
        };
        paused::past_reviewers(runner, outcome, identity, traceparent, &cancel).await
    };
    tokio::select! {
        biased;
        never = cancel_if_revoked => never,
        ended = running => ended,
    }
}

async fn execute(
    runner: Runner,
    mut request: Request,
    identity: Identity,
    host: Questions,
) -> Result<Finished, RunError> {
    let opens = request.session.as_deref() == Some(NEW_SESSION);
    if opens {
        request.session = Some(open_session(&runner, &identity).await?);
    } else if let Some(id) = &request.session {
        if runner.wake_session(&request).await? {
            close_when_revoked(&runner, &identity, id)?;
        }
        // A request without a profile would get the session's, which an earlier token chose.
        if runner.session(id, identity.caller.as_deref())?.0 != identity.profile {
            return Err(RunError::Invalid("the session was opened with another profile".into()));
        }
    }
    let (mut session, is_last) = (request.session.clone(), request.end_session);
    let cancel = request.cancel.clone();
    let ended = attend(&runner, &identity, Step::Execute(request, Arc::new(host))).await;
    let close = match &ended {
        // The caller will never learn the id of a session that such a call opened.
        Err(_) => opens,
        Ok(_) if opens && cancel.is_cancelled() => true,
        Ok(outcome) => outcome.value.session_lost || is_last,
    };
    if let Some(id) = session.take_if(|_| close) {
        // One that was lost or ended is closed already.
        let _ = runner.close_session(&id, identity.caller.as_deref());
    }
    Ok(Finished { outcome: ended?, session })
}

async fn open_session(runner: &Runner, identity: &Identity) -> Result<String, RunError> {
    let id = runner.open_session_with(identity.request()).await?;
    close_when_revoked(runner, identity, &id).map(|()| id)
}

/// That frees the session's worker and its place.
fn close_when_revoked(runner: &Runner, identity: &Identity, id: &str) -> Result<(), RunError> {
    let (_, closed) = runner.session(id, identity.caller.as_deref())?;
    let (runner, identity, session) = (runner.clone(), identity.clone(), id.to_owned());
    tokio::spawn(closed.run_until_cancelled_owned(async move {
        identity.revoked().await;
        let _ = runner.close_session(&session, identity.caller.as_deref());
    }));
    Ok(())
}
