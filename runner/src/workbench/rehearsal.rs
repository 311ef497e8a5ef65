//! The tool calls of one run, decided in order as the engine would, with no tool and no store.

use std::sync::Arc;

use super::books::Books;
use crate::json::Json;
use crate::outcome::Status;
use crate::policy::{Call, CallHistory, Circumstances, Judge, Origins, Ruling};

/// Takes a run through its calls, for a case or an explanation. Budgets start empty.
pub struct Rehearsal {
    judge: Judge,
    run: Ruling,
    history: CallHistory,
    pub(super) books: Arc<Books>,
}

impl Rehearsal {
    /// For a run that started under the ruling `run`.
    pub fn new(judge: Judge, run: Ruling) -> Self {
        Self { judge, run, history: CallHistory::default(), books: Arc::default() }
    }

    /// The run was given this input.
    pub fn add_input(&mut self, value: &Json) {
        self.history.provenance().add_input(value);
    }

    /// The origins that the runner would find for the next call.
    pub fn origins(&mut self, call: &Call) -> Origins {
        self.history.provenance().trace(&self.judge.program, &self.judge.context, call)
    }

    /// Decides the next call.
    pub fn decide(&self, call: &Call, origins: Origins) -> Ruling {
        // As in the engine, so that a policy which forgets to declare them fails here too.
        let origins = self.judge.policies.needs_origins().then(|| origins.into());
        let (earlier, totals) = (self.history.clone(), Some(self.books.clone() as _));
        self.judge.call(&self.run, call, Circumstances { earlier, origins, totals })
    }

    /// How that call ended, and what the code got from it.
    pub fn end(&mut self, call: Call, ruling: &Ruling, status: Status, answer: Option<&Json>) {
        if !matches!(status, Status::Denied | Status::NotApproved) {
            self.books.book(&ruling.spending.charges);
            answer.inspect(|answer| self.history.provenance().add_answer(&call.name, answer));
        }
        let index = self.history.push(call);
        self.history.set_status(index, status);
    }
}
