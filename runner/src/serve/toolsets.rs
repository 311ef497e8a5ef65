//! Tools that a client has named, so that it need not send them with every request.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};

use crate::Request;
use crate::tools::ToolSpec;

const KEPT: usize = 16;
const KEPT_BYTES: usize = 16 << 20;
const NAME_BYTES: usize = 256;

type Tools = Arc<[ToolSpec]>;

/// Most recently used first.
#[derive(Clone, Default)]
pub struct Toolsets(Arc<Mutex<VecDeque<(String, Tools)>>>);

impl Toolsets {
    /// Keeps the tools under the name, or without them finds those that were kept.
    pub fn resolve(&self, name: String, given: Option<Vec<ToolSpec>>) -> Option<Tools> {
        let mut kept = self.0.lock().expect("not poisoned");
        let known =
            kept.iter().position(|(known, _)| *known == name).and_then(|at| kept.remove(at));
        let tools = match given {
            None => known?.1,
            Some(given) => {
                let mut bytes = Request::bytes_of(&given);
                kept.truncate(KEPT - 1);
                kept.retain(|(_, older)| {
                    bytes += Request::bytes_of(older);
                    bytes <= KEPT_BYTES
                });
                given.into()
            }
        };
        if name.len() <= NAME_BYTES {
            kept.push_front((name, tools.clone()));
        }
        Some(tools)
    }
}
