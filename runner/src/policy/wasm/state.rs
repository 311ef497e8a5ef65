//! The host's side of one instance: what it was given, what it has used, and what it has said.

use std::sync::Arc;

use wasmtime::{ResourceLimiter, Result};

use super::engines::TABLE_ELEMENTS;
use super::subject::Subject;
use crate::policy::Spending;
use crate::policy::fault::Fault;

/// The host's work is priced in the unit of fuel: about one instruction, or one byte copied.
const CALL_COST: usize = 1000;
const PRINTED_BYTES: usize = 8 << 10;

/// What every instance of a policy starts from.
#[derive(Clone)]
pub struct Setup {
    /// Its name in the configuration.
    pub policy: String,
    pub settings: String,
    pub saved: Option<Vec<u8>>,
}

/// What a policy says while it describes itself, beside its description.
#[derive(Default)]
pub struct Declared {
    pub needs_origins: bool,
    pub mentioned_tools: Vec<String>,
    pub saved: Option<Vec<u8>>,
}

pub struct State {
    pub setup: Arc<Setup>,
    pub declared: Declared,
    pub spending: Spending,
    /// Absent while the policy takes its settings.
    pub subject: Option<Arc<Subject>>,
    /// The work that the host will still do. Fuel counts only the guest's own.
    pub credit: u64,
    pub memory_limit: usize,
    pub printed: Vec<u8>,
    pub random: u64,
    pub memory_bytes: usize,
    table_elements: usize,
}

impl State {
    pub fn new(setup: Arc<Setup>) -> Self {
        Self {
            setup,
            declared: Declared::default(),
            spending: Spending::default(),
            subject: None,
            credit: 0,
            memory_limit: 0,
            printed: Vec::new(),
            random: 0,
            memory_bytes: 0,
            table_elements: 0,
        }
    }

    pub fn charge(&mut self, work: usize) -> Result<()> {
        let cost = work.saturating_add(CALL_COST) as u64;
        self.credit = self.credit.checked_sub(cost).ok_or(Fault::Time)?;
        Ok(())
    }

    pub fn print(&mut self, bytes: &[u8]) {
        let room = PRINTED_BYTES - self.printed.len();
        self.printed.extend(&bytes[..bytes.len().min(room)]);
    }
}

/// Growth past a limit traps. Were it merely refused, a policy could tell which lane it was in.
impl ResourceLimiter for State {
    fn memory_growing(&mut self, from: usize, to: usize, most: Option<usize>) -> Result<bool> {
        let total = self.memory_bytes.saturating_add(to - from);
        if total > self.memory_limit || most.is_some_and(|most| to > most) {
            return Err(Fault::Memory.into());
        }
        self.memory_bytes = total;
        Ok(true)
    }

    fn table_growing(&mut self, from: usize, to: usize, most: Option<usize>) -> Result<bool> {
        let total = self.table_elements.saturating_add(to - from);
        if total > TABLE_ELEMENTS || most.is_some_and(|most| to > most) {
            return Err(Fault::Memory.into());
        }
        self.table_elements = total;
        Ok(true)
    }

    fn memory_grow_failed(&mut self, _: wasmtime::Error) -> Result<()> {
        Err(Fault::Memory.into())
    }

    fn table_grow_failed(&mut self, _: wasmtime::Error) -> Result<()> {
        Err(Fault::Memory.into())
    }

    /// Each one reserves address space, however small it is.
    fn memories(&self) -> usize {
        8
    }
}
