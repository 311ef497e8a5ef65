//! Large sets of tools, which the log declares on a line of their own, and not again for each run.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, PoisonError, Weak};

use super::file::Preface;
use super::record::{ToolsRecord, line};
use crate::json::Json;
use crate::tools::ToolSpec;

const KEPT_SETS: usize = 16;

/// A `tools` line.
#[derive(Clone)]
pub(super) struct Declaration {
    pub sha256: String,
    pub line: Preface,
}

/// The latest declarations, by the list that their runs share. The last is the newest.
#[derive(Default)]
pub(super) struct Declarations(Mutex<VecDeque<(Weak<[ToolSpec]>, Declaration)>>);

impl Declarations {
    /// Blocks, unless these tools have been declared lately.
    pub fn of(&self, tools: &Arc<[ToolSpec]>) -> Declaration {
        let (key, lock) =
            (Arc::downgrade(tools), || self.0.lock().unwrap_or_else(PoisonError::into_inner));
        if let Some((_, known)) = lock().iter().find(|(known, _)| known.ptr_eq(&key)) {
            return known.clone();
        }
        let sha256 = crate::digest::sha256(Json::of(tools).as_str());
        let record = ToolsRecord { sha256: sha256.clone(), tools: tools.clone() };
        let declaration = Declaration { sha256, line: line("tools", &record).into() };
        let mut kept = lock();
        kept.retain(|(tools, _)| tools.strong_count() > 0);
        if kept.len() == KEPT_SETS {
            kept.pop_front();
        }
        kept.push_back((key, declaration.clone()));
        declaration
    }
}
