//! The tool calls of one run, decided in order as the engine would, with no tool and no store.

use std::sync::Arc;

use super::books::Books;
use crate::json::Json;
use crate::outcome::Status;
use crate::policy::{
    Body, Call, CallHistory, Circumstances, Content, ContentKind, Judge, Origins, Ruling, Screen,
    Treated,
};

/// Takes a run through its calls, for a case or an explanation. Budgets start empty.
pub struct Rehearsal {
    judge: Judge,
    run: Ruling,
    screen: Option<Screen>,
    history: CallHistory,
    pub(super) books: Arc<Books>,
}

impl Rehearsal {
    /// For a run that started under the ruling `run`.
    pub fn new(judge: Judge, run: Ruling) -> Self {
        Self {
            screen: judge.screen(),
            judge,
            run,
            history: CallHistory::default(),
            books: Arc::default(),
        }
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

    /// How that call ended. Returns what the filters make of its answer, if it was made.
    pub fn end(
        &mut self,
        call: Call,
        ruling: &Ruling,
        status: Status,
        answer: Option<Json>,
    ) -> Option<Treated> {
        let was_made = !matches!(status, Status::Denied | Status::NotApproved);
        if was_made {
            self.books.book(&ruling.spending.charges);
        }
        let treated = answer.filter(|_| was_made).map(|answer| {
            let (name, arguments) = (Some(call.name.clone()), Some(call.arguments.clone()));
            self.treat(Content {
                kind: ContentKind::Answer,
                name,
                arguments,
                body: Body::Json(answer),
            })
        });
        if let Some(Treated { body: Some(Body::Json(left)), .. }) = &treated {
            self.history.provenance().add_answer(&call.name, left);
        }
        let index = self.history.push(call);
        self.history.set_status(index, status);
        treated
    }

    /// What the filters make of a text.
    pub fn treat(&self, content: Content) -> Treated {
        match &self.screen {
            Some(screen) => screen.treat(content),
            None => Treated { body: Some(content.body), is_replaced: false, opinions: Vec::new() },
        }
    }
}
