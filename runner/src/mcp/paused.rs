//! Calls whose questions any replica can take the answers to. Their runs pause into the store, and
//! `requestState` names the run. It needs no signature: the store gives a run only to its own caller.

use std::sync::Arc;
use std::time::Duration;

use rmcp::model::{InputRequest, InputRequests, InputRequiredResult, InputResponses};
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;

use super::approval::{answer_in, elicitation};
use super::identity::Identity;
use crate::capacity::Held;
use crate::digest::sha256;
use crate::{Answer, NoHost, Outcome, Resumption, RunError, Runner};

/// The questions of one round, so that it fits in what clients accept. Others come in the next.
const ROUND_BYTES: usize = 256 << 10;
const FIRST_POLL: Duration = Duration::from_millis(50);
const SLOWEST_POLL: Duration = Duration::from_secs(1);
const OUT_OF_PATIENCE: &str = "nobody was asked, since an earlier question of this run expired";

type Ended = Result<Held<Outcome>, RunError>;

/// What puts a paused run's questions to the client. With none, the client only comes again.
pub fn input_required(Outcome { id, pending, .. }: &Outcome, code: &str) -> InputRequiredResult {
    let (mut requests, mut bytes) = (InputRequests::new(), 0);
    for question in pending.iter().filter(|it| !it.request.needs_reviewer) {
        bytes += question.request.bytes();
        if bytes > ROUND_BYTES && !requests.is_empty() {
            break;
        }
        let request = InputRequest::Elicitation(elicitation(&question.request));
        requests.insert(question.id.clone(), request);
    }
    let requests = Some(requests).filter(|requests| !requests.is_empty());
    InputRequiredResult::new(requests, Some(format!("{id}.{}", sha256(code))))
}

/// What a repeated call asks for, if `state` is of a paused run with this code.
pub fn resumption(
    state: &str,
    code: &str,
    responses: &InputResponses,
    identity: &Identity,
) -> Option<Resumption> {
    let (id, _) = state.split_once('.').filter(|(_, digest)| *digest == sha256(code))?;
    let answers = responses.iter().map(|(id, result)| (id.clone(), answer_in(result, identity)));
    Some(Resumption { answers: answers.collect(), ..of(id, identity) })
}

/// Sees a run on for as long as it waits only for reviewers. If this replica cannot go on with it,
/// it is left paused, since an error would have the client start it afresh.
pub async fn past_reviewers(
    runner: &Runner,
    mut outcome: Held<Outcome>,
    identity: &Identity,
    traceparent: Option<String>,
    cancel: &CancellationToken,
) -> Ended {
    let limits = runner.limits(identity.profile.as_deref());
    let patience = Duration::from_secs_f64(limits.approval_timeout_seconds);
    let (mut since, mut period, mut has_expired) = (Instant::now(), FIRST_POLL, false);
    loop {
        let Outcome { id, pending, .. } = &outcome.value;
        let open = Vec::from_iter(pending.iter().map(|question| question.id.clone()));
        if open.is_empty() {
            return Ok(outcome);
        }
        let (traceparent, cancel) = (traceparent.clone(), cancel.clone());
        let mut next = Resumption { traceparent, cancel: cancel.clone(), ..of(id, identity) };
        if cancel.is_cancelled() {
            // The engine takes a run up, and so ends it, only if it has an answer.
            next.answers = refusals(open, "the run was cancelled");
            return runner.resume_held(next, Arc::new(NoHost)).await;
        }
        if pending.iter().any(|question| !question.request.needs_reviewer) {
            return Ok(outcome);
        }
        // Otherwise code could stay alive for ever by asking again.
        if has_expired {
            next.answers = refusals(open.clone(), OUT_OF_PATIENCE);
        } else if cancel.run_until_cancelled(sleep(period)).await.is_none() {
            continue;
        }
        let is_late = since.elapsed() + FIRST_POLL >= patience;
        outcome = match runner.resume_held(next, Arc::new(NoHost)).await {
            Err(RunError::Busy(_) | RunError::Unavailable(_)) => return Ok(outcome),
            ended => ended?,
        };
        period = SLOWEST_POLL.min(period * 2);
        if !outcome.value.pending.iter().any(|question| open.contains(&question.id)) {
            (since, period, has_expired) = (Instant::now(), FIRST_POLL, has_expired || is_late);
        }
    }
}

fn refusals(open: Vec<String>, reason: &str) -> Vec<(String, Answer)> {
    open.into_iter().map(|id| (id, Answer::no(reason))).collect()
}

fn of(id: &str, Identity { caller, profile, .. }: &Identity) -> Resumption {
    let (caller, profile) = (caller.clone(), profile.clone());
    Resumption { paused: id.into(), caller, profile, ..Resumption::default() }
}
