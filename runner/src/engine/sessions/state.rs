//! What one session keeps between its calls.

use std::collections::HashMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use tokio::task::JoinHandle;
use tokio::time::Instant;

use crate::analysis::{History, Program, working_bytes};
use crate::capacity::{Budget, Claimant, Hold};
use crate::engine::approval::Transcript;
use crate::engine::given::{Inputs, Inventory};
use crate::engine::request::Request;
use crate::offload;
use crate::policy::{CallHistory, Context};
use crate::worker::Lease;

/// A session that has run more code than this cannot be saved.
pub const MAX_CODE_BYTES: usize = 8 << 20;

/// What a session's calls have left. Whoever holds it has the session's turn.
pub struct State {
    /// Absent during each call, and before the first unless there were files to put in place.
    pub worker: Option<Lease>,
    /// Whether a worker has held anything of the session's, so that no other can stand in for it.
    pub is_bound: bool,
    /// From the opening, for the first call that runs.
    pub inputs: Arc<Inputs>,
    pub calls: CallHistory,
    pub transcript: Transcript,
    /// The calls that reached the worker.
    pub runs: usize,
    /// What the policies were told of the last of them.
    pub context: Option<Arc<Context>>,
    pub last_used: Instant,
    /// What the snapshot that it came from did not keep, until a call has been told.
    pub left_out: Vec<String>,
    /// The calls that make up `history`, and their size. Given up past [`MAX_CODE_BYTES`].
    code: Option<(Vec<Ran>, usize)>,
    history: Arc<History>,
    /// The history with the last call added, which is worked out while nobody waits for it.
    next_history: Option<JoinHandle<Arc<History>>>,
    budget: Budget,
    owner: Claimant,
    hold: Hold,
}

/// What a session starts with. Most of it is empty, unless it comes from a snapshot.
#[derive(Default)]
pub struct Beginning {
    pub worker: Option<Lease>,
    pub inventory: Inventory,
    pub inputs: Arc<Inputs>,
    pub calls: CallHistory,
    pub transcript: Transcript,
    pub runs: usize,
    pub context: Option<Arc<Context>>,
    pub left_out: Vec<String>,
    pub code: Vec<Ran>,
    pub history: History,
}

/// A call, with all that it takes to analyse it again.
#[derive(Clone, Serialize, Deserialize)]
pub struct Ran {
    pub source: Arc<str>,
    /// Those that it names.
    pub tools: Vec<String>,
    pub is_finished: bool,
}

impl Ran {
    /// Whether later code could run a part of it.
    pub fn may_define(&self) -> bool {
        ["def", "lambda"].iter().any(|word| self.source.contains(word))
    }

    pub fn bytes(&self) -> usize {
        let tools = self.tools.iter().map(|name| size_of::<String>() + name.len());
        size_of::<Self>() + self.source.len() + tools.sum::<usize>()
    }
}

impl State {
    /// `None` if the runner has no memory for it.
    pub(super) fn new(from: Beginning, owner: &Claimant, budget: &Budget) -> Option<Self> {
        let Beginning { worker, inputs, calls, transcript, runs, context, left_out, .. } = from;
        let code_bytes = from.code.iter().map(Ran::bytes).sum();
        let mut state = Self {
            is_bound: worker.is_some(),
            worker,
            inputs,
            calls,
            transcript,
            runs,
            context,
            last_used: Instant::now(),
            left_out,
            code: Some((from.code, code_bytes)),
            history: from.history.into(),
            next_history: None,
            budget: budget.clone(),
            owner: owner.clone(),
            hold: budget.hold(owner),
        };
        let bytes = state.code_bytes() + state.calls.bytes() + Request::input_bytes(&state.inputs);
        state.hold.try_resize(bytes).then_some(state)
    }

    /// The calls that have run, unless there has been too much code to keep.
    pub fn code(&self) -> Option<&[Ran]> {
        self.code.as_ref().map(|(code, _)| &code[..])
    }

    /// The first of these `variables` that `source` may use, itself or through an earlier function.
    /// A helper module's variable has that module's name before it.
    pub fn first_used<'a>(&self, variables: &'a [String], source: &str) -> Option<&'a String> {
        let earlier = self.code().into_iter().flatten().filter(|ran| ran.may_define());
        let sources = earlier.map(|ran| &*ran.source).chain([source]);
        let words = sources.flat_map(|it| it.split(|it| !unicode_ident::is_xid_continue(it)));
        let by_name = |variable: &'a String| Some((variable.rsplit('.').next()?, variable));
        let variables = HashMap::<_, _>::from_iter(variables.iter().filter_map(by_name));
        words.take_while(|_| !variables.is_empty()).find_map(|word| variables.get(word).copied())
    }

    pub fn is_lost(&self) -> bool {
        self.is_bound && self.worker.is_none()
    }

    /// What the earlier calls mean for the analysis of the next. Safe to cancel.
    pub async fn history(&mut self) -> Arc<History> {
        if let Some(next) = &mut self.next_history {
            let next = next.await;
            self.next_history = None;
            self.history = offload::joined(next).await;
        }
        self.history.clone()
    }

    /// Adds a call that has run.
    pub fn add_to_history(&mut self, program: Arc<Program>, is_finished: bool) {
        if let Some((code, bytes)) = &mut self.code {
            let (source, tools) = (program.source.as_str().into(), program.tools_named.clone());
            let ran = Ran { source, tools, is_finished };
            *bytes += ran.bytes();
            code.push(ran);
        }
        self.code.take_if(|(_, bytes)| *bytes > MAX_CODE_BYTES);
        let mut history = std::mem::take(&mut self.history);
        let (budget, owner) = (self.budget.clone(), self.owner.clone());
        self.next_history = Some(tokio::spawn(async move {
            let bytes = working_bytes(program.source.len()) + history.working_bytes();
            let working = budget.for_work(&owner, bytes).await;
            let record = move || {
                let (changed, _working) = (Arc::make_mut(&mut history), working);
                changed.record(&program);
                if is_finished {
                    changed.finished();
                }
                history
            };
            offload::run(record).await
        }));
    }

    /// Whether the runner has the memory for what the session keeps between calls. The arguments
    /// of earlier calls are given up first, after which an approver that asks for them denies.
    pub fn fits_in_memory(&mut self) -> bool {
        let code = self.code_bytes();
        let mut fits = |calls: &CallHistory| self.hold.try_resize(code + calls.bytes());
        fits(&self.calls) || {
            self.calls.forget_arguments();
            fits(&self.calls)
        }
    }

    fn code_bytes(&self) -> usize {
        let kept = self.code.as_ref().map_or(0, |(_, bytes)| *bytes);
        kept + self.transcript.bytes() + self.history.bytes()
    }
}
