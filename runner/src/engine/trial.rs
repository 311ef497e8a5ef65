//! All that happens to a request between its turn and its approval, in one hop off the serving
//! thread.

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
use crate::outcome::Verdict;
use crate::worker::{Afterwards, Mounts, Order, Repeat, Sources};

/// The policies' word on a request, with the code made ready for a worker if it may need one.
pub type Judged = (Verdict, Option<(Arc<Ruled>, Order)>);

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

    /// Blocks.
    pub fn hold(self) -> Result<Tried, RunError> {
        let Self { profile, request, past, .. } = &self;
        let case = Case::prepare(&profile.rulebook, request, past.history.as_deref())?;
        let (session, mounts) = past.places.clone().unzip();
        let mounts = mounts.map_or_else(|| given::mounts(profile, &request.mounts), Ok)?;
        given::check(profile, &case.toolbox, request, &mounts)?;
        given::check_inputs(&past.inputs, &case.toolbox, usize::MAX)?;
        if let Ok(judge) = &case.judge
            && self.may_link
            && !judge.program.wanted.is_empty()
        {
            let sources = Sources { files: &request.files, session, mounts };
            if let Some(code) = helpers::link(profile, &sources, &request.code, judge)? {
                return Ok(Tried::Linked(code));
            }
        }
        Record::begin(&self.log, &profile.rulebook, request, &case, past.runs)?;
        let (verdict, ruled) = case.decide();
        let with_order = |ruled: Ruled| {
            let program = &ruled.judge.program;
            let tools = ruled.toolbox.offer.for_code(&program.source, past.history.is_none());
            let inputs = past.inputs.iter().chain(&request.inputs).collect();
            let repeat = self.repeat.as_ref().filter(|it| it.1 || ruled.may_ask_about_calls());
            let order =
                Order::new(program, &tools, inputs, self.afterwards, repeat.map(|it| &it.0));
            (Arc::new(ruled), order)
        };
        Ok(Tried::Judged((verdict, ruled.map(with_order))))
    }
}
