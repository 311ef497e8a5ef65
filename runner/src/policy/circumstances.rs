//! What approvers know about a call, beside its arguments.

use std::sync::Arc;

use super::budget::Totals;
use super::history::CallHistory;
use super::origins::Origins;

/// All that a decision about a call depends on, beside the call and its run. The engine has it from
/// the run and the store, replay from the audit log, and a case from its file.
#[derive(Clone, Default)]
pub struct Circumstances {
    /// The calls before this one.
    pub earlier: CallHistory,
    /// Absent if they were not traced. A policy that asks for them then faults.
    pub origins: Option<Arc<Origins>>,
    /// Asked only when a policy uses a budget. Without it, that policy faults.
    pub totals: Option<Arc<dyn Totals>>,
}
