//! One run that may pause: what it has done, what it has been answered, and its place in the store.
//! The store hears nothing of it until its first question.

mod storing;

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard};

use futures_util::future::BoxFuture;
use tokio_util::sync::CancellationToken;

use super::journal::{Asked, Journal, Standing};
use super::kept::{Pauses, Wake};
use super::origin::{self, Checkpoint, Version};
use super::relay::{Listener, Relay};
use super::report;
use crate::audit::RunLog;
use crate::digest::sha256;
use crate::engine::case::Ruled;
use crate::engine::profile::Profile;
use crate::engine::request::Request;
use crate::engine::review::Subject;
use crate::json::Json;
use crate::outcome::{ApprovalRequest, CodeError, Finding, Outcome, Reply, Status};
use crate::policy::Ruling;
use crate::store::{Answers, Asking, Claim};
use crate::worker::Repeat;
use crate::{offload, random};

pub struct Pausable {
    pub claim: Claim,
    pub relay: Relay,
    pub cancel: CancellationToken,
    pauses: Arc<Pauses>,
    journal: Mutex<Journal>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    request: Arc<Request>,
    profile: Option<String>,
    /// Of the request's host files, as the code gets them.
    versions: Vec<Option<Version>>,
    seed: String,
    /// Until the store has it.
    checkpoint: Option<Checkpoint>,
    has_started: bool,
    is_stored: bool,
    /// Of the request and its questions.
    stored_bytes: usize,
    /// Whether this runner has the lease.
    is_held: bool,
    /// This execution ends, and the run stays in the store.
    is_left: bool,
    answers: Answers,
    /// The questions that the store does not have yet.
    unshown: HashMap<String, Asking>,
    /// Why the code cannot be run again, whatever it goes on to do.
    flaw: Option<String>,
    /// The limit that has refused it a pause, and refuses all later ones.
    full: Option<&'static str>,
    /// Why the run cannot go on.
    obstacle: Option<CodeError>,
}

/// A run at a point where it can do nothing without an answer.
pub struct Halt<'a> {
    /// What filters have found so far.
    pub filtered: Vec<Finding>,
    /// The ids of the questions.
    pub open: Vec<String>,
    pub profile: &'a Profile,
    pub cancel: &'a CancellationToken,
    /// If its code has begun: resolves when the worker dies.
    pub worker: Option<BoxFuture<'a, ()>>,
    pub has_changed_the_host: bool,
    pub seconds: f64,
}

/// How an execution ends early.
pub type Stop = (Status, CodeError);

impl Pausable {
    /// A new run.
    pub fn new(pauses: Arc<Pauses>, listener: Listener) -> Self {
        let state = State { seed: random::sure_id() + &random::sure_id(), ..State::default() };
        Self::of(pauses, Claim::first(&random::sure_id()), listener, state)
    }

    /// A run that was claimed, and is still to be [loaded](Self::load).
    pub fn claimed(pauses: Arc<Pauses>, claim: Claim, Wake { listener, answers }: Wake) -> Self {
        let state = State { is_stored: true, is_held: true, answers, ..State::default() };
        Self::of(pauses, claim, listener, state)
    }

    fn of(pauses: Arc<Pauses>, claim: Claim, listener: Listener, state: State) -> Self {
        let (relay, cancel, journal) = (Relay::new(listener), Default::default(), Mutex::default());
        Self { claim, relay, cancel, pauses, journal, state: state.into() }
    }

    /// The run can only end, with this error.
    pub fn obstruct(&self, error: CodeError) {
        self.state().obstacle = Some(error);
    }

    /// Takes its session as it is before the code runs, or why that cannot be had.
    pub fn set_checkpoint(&self, checkpoint: Result<Checkpoint, String>) {
        match checkpoint {
            Ok(checkpoint) => self.state().checkpoint = Some(checkpoint),
            Err(why) => self.cannot_be_repeated(why),
        }
    }

    /// Takes the request as it was admitted. The error says why the run cannot go on.
    pub async fn begin(&self, request: Arc<Request>, profile: &Profile) -> Result<(), CodeError> {
        let (given, files) = (request.clone(), request.files.len());
        let bytes = if files == 0 { 0 } else { usize::MAX };
        let versions = offload::if_large(bytes, move || origin::versions(&given)).await;
        self.journal().limit(profile.limits.paused_bytes);
        let mut state = self.state();
        (state.request, state.versions) = (request, versions);
        state.profile = profile.name().map(Into::into);
        state.obstacle.clone().map_or(Ok(()), Err)
    }

    pub fn journal(&self) -> MutexGuard<'_, Journal> {
        self.journal.lock().expect("not poisoned")
    }

    pub fn is_stored(&self) -> bool {
        self.state().is_stored
    }

    /// What a worker needs in order to do as any earlier one did.
    pub fn repeat(&self) -> Repeat {
        Repeat { seed: self.state().seed.clone(), readings: self.journal().readings() }
    }

    /// The hash seed that the code must have: its first, which is `own` if it has not run yet.
    pub fn hash_seed(&self, own: u32) -> u32 {
        let mut journal = self.journal();
        let (hash_seed, standing) = (journal.standing.hash_seed.unwrap_or(own), &journal.standing);
        let standing = Standing { hash_seed: Some(hash_seed), ..standing.clone() };
        journal.stand(standing);
        hash_seed
    }

    /// From now on only its worker can go on with the run. `why` reads on from "since".
    pub fn cannot_be_repeated(&self, why: impl Into<String>) {
        self.state().flaw.get_or_insert(why.into());
        self.journal().keep_no_answers();
    }

    /// Opens a question, which is put when the run pauses.
    pub fn ask(&self, question: ApprovalRequest, ruling: &Ruling) -> Asked {
        let mut state = self.state();
        let profile = state.profile.as_deref();
        let asking = Subject::stored(&question, &self.claim.run, &state.request, profile);
        let ApprovalRequest { reason, needs_reviewer, .. } = question;
        let asked = Asked { id: random::sure_id(), reason, needs_reviewer, scope: ruling.scope() };
        state.unshown.insert(asked.id.clone(), asking);
        asked
    }

    /// The code no longer waits for the answer.
    pub fn withdraw(&self, asked: &Asked) {
        self.state().unshown.remove(&asked.id);
    }

    /// The answer to this question about the code, or else the id under which it is open. An answer
    /// covers only the code that was shown, and the rules that asked.
    pub fn ask_of_run(&self, question: &ApprovalRequest, ruled: &Ruled) -> Result<Reply, String> {
        let (source, ruling) = (&ruled.judge.program.source, &ruled.ruling);
        let digest =
            sha256(Json::of(&(source, &ruling.reason, ruling.scope(), ruling.needs_reviewer)));
        let known = self.journal().run_questions().get(&digest).cloned();
        let asked = known.unwrap_or_else(|| {
            let asked = self.ask(question.clone(), ruling);
            self.journal().asked_of_run(digest, asked.clone());
            asked
        });
        self.reply_to(&asked).ok_or(asked.id)
    }

    /// A no to the code, with why that was asked. It stands whatever the policies now say.
    pub fn refusal_of_run(&self) -> Option<(String, Reply)> {
        let asked = Vec::from_iter(self.journal().run_questions().values().cloned());
        let answered = asked.into_iter().filter_map(|it| Some((self.reply_to(&it)?, it.reason)));
        answered.map(|(reply, reason)| (reason, reply)).find(|(_, reply)| !reply.is_yes())
    }

    /// The code has gone to a worker.
    pub fn started(&self) {
        self.state().has_started = true;
    }

    pub fn reply_to(&self, asked: &Asked) -> Option<Reply> {
        self.state().answers.get(&asked.id).cloned()
    }

    /// The memory that it takes.
    pub fn bytes(&self) -> usize {
        let (journal, state) = ({ self.journal().bytes() }, self.state());
        let checkpoint = state.checkpoint.as_ref().map_or(0, |it| it.data.len());
        journal + checkpoint + state.unshown.values().map(Asking::bytes).sum::<usize>()
    }

    /// Corrects the outcome of an execution that never came as far as an earlier one.
    pub fn amend(&self, outcome: &mut Outcome, log: &RunLog) {
        let has_begun = self.state().has_started;
        if outcome.status == Status::Paused {
            outcome.error = None;
        }
        let journal = self.journal();
        if !journal.is_catching_up() {
            return;
        }
        outcome.tool_calls = journal.past_calls();
        log.made_earlier(journal.unrepeated());
        let how = match (outcome.status, &outcome.error) {
            _ if !has_begun => return,
            (Status::Ok, _) => "ended before it had made its earlier calls".into(),
            (Status::Error | Status::Timeout, Some(error)) if error.kind != "Diverged" => {
                format!("stopped before it had made its earlier calls ({})", error.kind)
            }
            _ => return,
        };
        (outcome.status, outcome.result) = (Status::Error, None);
        outcome.error = Some(report::diverged(&how));
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().expect("not poisoned")
    }
}
