//! Gives each run the tools that the log declared ahead of it.

use std::collections::VecDeque;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use crate::audit::record::{RunRecord, TOOLS_REACH_BYTES, ToolsRecord};
use crate::tools::ToolSpec;

/// The `tools` lines to which a run's line may still refer.
#[derive(Default)]
pub(super) struct Toolsets {
    /// By digest, each with the place of its latest line.
    known: FxHashMap<String, (u64, Arc<[ToolSpec]>)>,
    /// Each line's place and digest, oldest first. A place counts the bytes of `tools` lines.
    lines: VecDeque<(u64, String)>,
    end: u64,
}

impl Toolsets {
    /// Takes a line of this many bytes.
    pub fn declare(&mut self, ToolsRecord { sha256, tools }: ToolsRecord, bytes: usize) {
        self.end += bytes as u64;
        self.known.insert(sha256.clone(), (self.end, tools));
        self.lines.push_back((self.end, sha256));
        let is_out_of_reach = |(place, _): &mut (u64, _)| self.end - *place > TOOLS_REACH_BYTES;
        while let Some((place, sha256)) = self.lines.pop_front_if(is_out_of_reach) {
            if self.known[&sha256].0 == place {
                self.known.remove(&sha256);
            }
        }
    }

    pub fn complete(&self, mut run: RunRecord) -> Result<RunRecord, String> {
        if let Some(sha256) = &run.tools_sha256 {
            let missing = "the `tools` line that declares this run's tools is missing";
            let (_, tools) = self.known.get(sha256).ok_or(missing)?;
            Arc::make_mut(&mut run.context).tools = tools.clone();
        }
        Ok(run)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_sets_out_of_reach_are_forgotten() {
        let mut sets = Toolsets::default();
        for name in ["old", "again", "kept", "again", "new"] {
            let record = ToolsRecord { sha256: name.into(), tools: [].into() };
            sets.declare(record, TOOLS_REACH_BYTES as usize / 2);
        }
        let mut known = Vec::from_iter(sets.known.keys());
        known.sort();
        assert_eq!(known, ["again", "kept", "new"]);
    }
}
