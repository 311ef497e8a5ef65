//! What each session has done so far. The log does not say when one ends, so the longest unused
//! are forgotten to keep memory bounded.

use std::collections::{BTreeMap, HashMap};

use crate::analysis::{History, Program};
use crate::audit::record::RunRecord;
use crate::outcome::Status;
use crate::policy::{Call, CallHistory};

const MAX_BYTES: usize = 64 << 20;
/// Estimates, which need only grow with the real thing.
const SESSION_BYTES: usize = 16 << 10;
const CALL_BYTES: usize = 128;
/// A history keeps no more arguments than this.
const MAX_SESSION_BYTES: usize = 32 << 20;

/// What policies were shown of the time before a run.
#[derive(Default)]
pub(super) struct Past {
    pub code: History,
    pub calls: CallHistory,
    /// Part of it was masked, or is in an older log.
    pub code_is_inexact: bool,
    pub calls_are_inexact: bool,
    runs: usize,
    call_bytes: usize,
}

impl Past {
    pub fn add(&mut self, program: &Program, run: &RunRecord) {
        self.code.record(program);
        if run.status == Some(Status::Ok) {
            self.code.finished();
        }
        self.code_is_inexact |= run.masked;
        self.runs += 1;
    }

    pub fn push(&mut self, call: Call) -> usize {
        self.call_bytes += CALL_BYTES + call.arguments.as_str().len();
        self.calls.push(call)
    }

    fn bytes(&self) -> usize {
        SESSION_BYTES + self.call_bytes.min(MAX_SESSION_BYTES)
    }
}

#[derive(Default)]
pub(super) struct Sessions {
    pasts: HashMap<String, (u64, Past)>,
    by_last_use: BTreeMap<u64, String>,
    clock: u64,
    bytes: usize,
}

impl Sessions {
    /// Takes out the past of a run's session; a run without one has none.
    pub fn take(&mut self, run: &RunRecord) -> Past {
        let Some(session) = &run.session else { return Past::default() };
        let known = self.remove(&session.id).filter(|past| past.runs <= session.earlier_runs);
        let mut past = known.unwrap_or_default();
        if past.runs < session.earlier_runs {
            (past.runs, past.code_is_inexact) = (session.earlier_runs, true);
        }
        past
    }

    pub fn put_back(&mut self, run: &RunRecord, past: Past) {
        let Some(session) = &run.session else { return };
        self.clock += 1;
        self.bytes += past.bytes();
        self.by_last_use.insert(self.clock, session.id.clone());
        self.pasts.insert(session.id.clone(), (self.clock, past));
        while self.bytes > MAX_BYTES
            && let Some((_, oldest)) = self.by_last_use.pop_first()
        {
            self.remove(&oldest);
        }
    }

    fn remove(&mut self, id: &str) -> Option<Past> {
        let (last_use, past) = self.pasts.remove(id)?;
        self.by_last_use.remove(&last_use);
        self.bytes -= past.bytes();
        Some(past)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::audit::record::SessionRecord;

    fn run(id: usize, earlier_runs: usize) -> RunRecord {
        let session = Some(SessionRecord { id: id.to_string(), earlier_runs });
        RunRecord { session, ..RunRecord::default() }
    }

    #[test]
    fn a_forgotten_session_is_known_to_be_incomplete() {
        let mut sessions = Sessions::default();
        let newest = 2 * MAX_BYTES / SESSION_BYTES;
        for id in 0..=newest {
            let mut past = sessions.take(&run(id, 0));
            past.add(&Program::default(), &run(id, 0));
            sessions.put_back(&run(id, 0), past);
        }
        assert_eq!(sessions.pasts.len(), MAX_BYTES / SESSION_BYTES);
        assert!(sessions.take(&run(0, 1)).code_is_inexact);
        assert!(!sessions.take(&run(newest, 1)).code_is_inexact);
    }
}
