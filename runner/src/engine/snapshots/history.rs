//! The runner's part of a snapshot: all that later calls are judged in the light of.

use std::collections::BTreeSet;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::analysis::{History, Program, analyse, working_bytes};
use crate::capacity::Hold;
use crate::engine::approval::Transcript;
use crate::engine::given::{Inputs, Inventory};
use crate::engine::profile::Profile;
use crate::engine::request::Request;
use crate::engine::sessions::{Beginning, MAX_CODE_BYTES, Ran, Session, State};
use crate::offload;
use crate::policy::{CallHistory, Context};
use crate::worker::opening_with;

/// Of both parts. It changes when either can no longer be read as it was written.
pub const FORMAT: i64 = 1;
/// For the chunks on their way between the worker and the store.
pub const CHUNKS_BYTES: usize = 8 << 20;
pub const CHUNKS_IN_FLIGHT: usize = 4;

/// It holds the earlier code itself, and not what the analysis made of it. So a later release
/// judges a restored session by its own analysis.
#[derive(Serialize, Deserialize)]
pub struct SavedHistory {
    code: Vec<Ran>,
    runs: usize,
    calls: CallHistory,
    context: Option<Arc<Context>>,
    inputs: Arc<Inputs>,
    pub inventory: Inventory,
}

/// Bytecode and pickles last only within one feature release.
pub fn python_of(profile: &Profile) -> String {
    let [major, minor, _] = profile.workers.pool.interpreter().version;
    format!("{major}.{minor}")
}

impl SavedHistory {
    pub fn of(session: &Session, state: &State) -> Result<Self, String> {
        let too_long = || format!("it has run more than {MAX_CODE_BYTES} bytes of code");
        Ok(Self {
            code: state.code().ok_or_else(too_long)?.to_vec(),
            runs: state.runs,
            calls: state.calls.clone(),
            context: state.context.clone(),
            inputs: state.inputs.clone(),
            inventory: session.opened_with.clone(),
        })
    }

    /// About the size of its JSON.
    pub fn bytes(&self) -> usize {
        let code: usize = self.code.iter().map(Ran::bytes).sum();
        let tools = self.context.as_ref().map_or(0, |it| Request::bytes_of(&it.tools));
        2 * code + self.calls.bytes() + tools + Request::input_bytes(&self.inputs)
    }

    /// Analyses the code again, call by call. `hold` covers `held` bytes already. Also returns a
    /// program to choose the worker by.
    pub async fn revive(
        self,
        hold: &mut Hold,
        held: usize,
    ) -> Result<(Beginning, Program), String> {
        let Self { code, runs, calls, context, inputs, inventory } = self;
        let mut past = (History::default(), Transcript::default(), BTreeSet::new());
        for ran in &code {
            hold.resize(held + working_bytes(ran.source.len()) + past.0.working_bytes()).await;
            let ran = ran.clone();
            let record = move || {
                let (history, transcript, imports) = &mut past;
                let tools: Vec<_> = ran.tools.iter().map(String::as_str).collect();
                let program = analyse(&ran.source, &tools, Some(history));
                let program = program.or(Err("its earlier code can no longer be analysed"))?;
                imports.extend(program.imports().map(str::to_owned));
                history.record(&program);
                if ran.is_finished {
                    history.finished();
                }
                transcript.add(&ran.source, None);
                Ok::<_, &str>(past)
            };
            past = offload::run(record).await?;
        }
        let (history, transcript, imports) = past;
        let opening = offload::run(|| opening_with(imports)).await;
        let rest = Beginning::default();
        let beginning = Beginning {
            code,
            runs,
            calls,
            context,
            inputs,
            inventory,
            history,
            transcript,
            ..rest
        };
        Ok((beginning, opening))
    }
}
