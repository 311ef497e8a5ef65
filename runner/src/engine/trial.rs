//! All that happens to a request between its turn and its approval: on the spot if that is brief
//! and delays nobody, and otherwise in one hop off the serving thread.

use std::sync::Arc;

use super::case::{Case, Ruled};
use super::given::{self, Inputs};
use super::helpers;
use super::profile::Profile;
use super::record::Record;
use super::request::{Request, RunError};
use super::sessions::State;
use crate::analysis::{History, working_bytes};
use crate::audit::RunLog;
use crate::capacity::Hold;
use crate::offload::{self, SMALL_BYTES};
use crate::outcome::Verdict;
use crate::policy::{Decision, Judgement};
use crate::worker::{Afterwards, Mounts, Order, Repeat, Sources};

/// The policies' word on a request.
pub type Judged = (Verdict, Option<Accepted>);

/// Code that the validators accept, made ready for a worker.
pub struct Accepted {
    pub ruled: Arc<Ruled>,
    pub order: Order,
    /// The request's mounts as they were checked, if a worker is to get them at once.
    pub mounts: Option<Arc<Mounts>>,
}

pub struct Trial {
    pub profile: Arc<Profile>,
    pub request: Arc<Request>,
    pub log: RunLog,
    pub afterwards: Afterwards,
    pub past: Past,
    /// Whether helper modules are still looked for.
    pub may_link: bool,
    /// For a run that may pause, with whether it has done so before.
    pub repeat: Option<(Repeat, bool)>,
}

/// What a session has from before this call.
#[derive(Default)]
pub struct Past {
    history: Option<Arc<History>>,
    runs: usize,
    inputs: Arc<Inputs>,
    /// Its worker's working directory and mounts.
    places: Option<(Arc<cap_std::fs::Dir>, Arc<Mounts>)>,
}

pub enum Tried {
    Judged(Judged),
    /// The code with the helper modules that it imports, which takes more memory to try.
    Linked(String),
}

impl Past {
    pub async fn of(state: &mut State) -> Self {
        let places = state
            .worker
            .as_ref()
            .map(|it| (it.folder.clone(), it.mounts.clone().unwrap_or_default()));
        Self {
            history: Some(state.history().await),
            runs: state.runs,
            inputs: state.inputs.clone(),
            places,
        }
    }
}

impl Trial {
    pub fn working_bytes(&self) -> usize {
        let earlier = self.past.history.as_ref().map_or(0, |history| history.working_bytes());
        working_bytes(self.request.code.len()) + earlier
    }

    /// `working` covers the [memory](Self::working_bytes) that this takes. Beside other runs the
    /// work always goes to the pool, where it holds up none of them and can use another core.
    pub async fn hold(self, working: Hold, is_alone: bool) -> Result<Tried, RunError> {
        let Self { profile, request, past, .. } = &self;
        let prepare = || Case::prepare_briefly(&profile.rulebook, request, past.history.as_deref());
        let case = (is_alone && self.may_be_brief()).then(prepare).flatten();
        // Helper modules are looked for in files.
        let is_whole =
            |case: &&Case| case.judge.as_ref().is_ok_and(|it| it.program.wanted.is_empty());
        match case.as_ref().filter(is_whole).and_then(Case::judge_briefly) {
            Some(judgement) => self.finish(case, Some(judgement)),
            None => offload::run(move || (self.finish(case, None), working).0).await,
        }
    }

    /// Whether no file has to be looked at or written, and all that the code is given is small.
    fn may_be_brief(&self) -> bool {
        let Self { profile, request, past, log, .. } = self;
        !log.is_kept()
            && request.files.is_empty()
            && (request.mounts.is_empty() || past.places.is_some())
            && request.bytes() + Request::input_bytes(&past.inputs) <= 3 * SMALL_BYTES
            && profile.rulebook.policies.may_be_brief()
    }

    /// Does what is left after a brief attempt. Blocks, unless that got as far as a judgement.
    fn finish(self, case: Option<Case>, judgement: Option<Judgement>) -> Result<Tried, RunError> {
        let Self { profile, request, past, .. } = &self;
        let prepare = || Case::prepare(&profile.rulebook, request, past.history.as_deref());
        let case = case.map_or_else(prepare, Ok)?;
        let (session, mounts) = past.places.clone().unzip();
        let mounts = mounts.map_or_else(|| given::mounts(profile, &request.mounts), Ok)?;
        given::check(profile, &case.toolbox, request, &mounts)?;
        given::check_inputs(&past.inputs, &case.toolbox, usize::MAX)?;
        if let Ok(judge) = &case.judge
            && self.may_link
            && !judge.program.wanted.is_empty()
        {
            let sources = Sources { files: &request.files, session, mounts: mounts.clone() };
            if let Some(code) = helpers::link(profile, &sources, &request.code, judge)? {
                return Ok(Tried::Linked(code));
            }
        }
        Record::begin(&self.log, &profile.rulebook, request, &case, past.runs)?;
        let (verdict, ruled) = case.decide_with(judgement);
        let accept = |ruled: Ruled| {
            let program = &ruled.judge.program;
            let tools = ruled.toolbox.offer.for_code(&program.source, past.history.is_none());
            let inputs = past.inputs.iter().chain(&request.inputs).collect();
            let repeat = self.repeat.as_ref().filter(|it| it.1 || ruled.may_ask_about_calls());
            let order =
                Order::new(program, &tools, inputs, self.afterwards, repeat.map(|it| &it.0));
            let may_wait = ruled.ruling.decision != Decision::Allow || self.repeat.is_some();
            let is_own = !request.mounts.is_empty() && !mounts.has_overlays();
            let mounts = (is_own && !may_wait).then_some(mounts);
            Accepted { ruled: ruled.into(), order, mounts }
        };
        Ok(Tried::Judged((verdict, ruled.map(accept))))
    }
}
