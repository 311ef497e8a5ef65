//! Takes one tool call to its schema, the approvers and the audit log. All of this blocks.

use std::sync::Arc;

use super::case::Ruled;
use super::charges::Charges;
use super::pause::Asked;
use crate::audit::RunLog;
use crate::json::Json;
use crate::outcome::{Answer, Reply, Status};
use crate::policy::{Call, CallHistory, Circumstances, Decision, Provenance, Ruling};
use crate::tools::{FIND_TOOLS, Query};

/// A call, and all that it is judged by.
pub struct Examination {
    /// The run, as the policies now in force rule on it.
    pub ruled: Arc<Ruled>,
    /// Whether those have only just come into force.
    pub is_swapped: bool,
    pub log: RunLog,
    pub index: usize,
    pub call: Call,
    /// For a call that a pause has put to a person: the question, and the answer.
    pub answered: Option<(Asked, Reply)>,
    pub earlier: CallHistory,
    /// Present if a policy wants to know where arguments came from.
    pub provenance: Option<Provenance>,
    /// Present if a policy has watched the call.
    pub charges: Option<Arc<Charges>>,
}

/// What was found of the next call.
pub enum Examined {
    /// It never reached the approvers.
    Unfit(Status, String),
    /// It asks `find_tools`, which acts on nothing, and this is the answer.
    Found(Json),
    /// A person decides.
    Open(Ruling),
    /// It is on record, and is to be made unless there is a refusal.
    Decided(Ruling, Option<(Status, String)>),
    /// The audit log will take no more of this run.
    PastLimit(String),
}

impl Examination {
    /// Whether [`Self::examine`] takes less time than a hop to another thread would.
    pub fn is_quick(&self) -> bool {
        let Self { ruled, log, call, provenance, .. } = self;
        !log.is_kept()
            && !ruled.ruling.watches(&call.name)
            && !provenance.as_ref().is_some_and(Provenance::is_unsettled)
            && ruled.toolbox.admits_quickly(&call.name, &call.arguments)
    }

    /// `room` bounds the answer of `find_tools`.
    pub fn examine(self, is_abandoned: bool, room: usize) -> Examined {
        let Self { ruled, log, index, call, provenance, .. } = &self;
        if let Err(limit) = log.call(*index, call) {
            return Examined::PastLimit(limit);
        }
        self.record_swap();
        provenance.as_ref().inspect(|provenance| provenance.settle());
        if is_abandoned {
            return Examined::Unfit(Status::Cancelled, String::new());
        }
        if call.name == FIND_TOOLS && ruled.toolbox.get(FIND_TOOLS).is_none() {
            return match call.arguments.to::<Query>() {
                Ok(Query { query }) => Examined::Found(Json::of(&ruled.toolbox.find(&query, room))),
                Err(_) => Examined::Unfit(Status::Error, Query::MISUSED.into()),
            };
        }
        if let Err(problem) = ruled.toolbox.admit(&call.name, &call.arguments) {
            return Examined::Unfit(Status::Error, problem);
        }
        match (self.judge(), &self.answered) {
            (ruling, Some((asked, reply))) if reply.is_yes() && !asked.covers(&ruling) => {
                Examined::Open(ruling)
            }
            (mut ruling, Some((asked, reply))) => {
                // A no stands, even if the policies now in force would not have asked.
                if ruling.decision == Decision::Allow {
                    (ruling.decision, ruling.reason) = (Decision::Ask, asked.reason.clone());
                }
                self.decide(ruling, Some(reply))
            }
            (ruling, None) if ruling.decision == Decision::Ask => Examined::Open(ruling),
            (ruling, None) => self.decide(ruling, None),
        }
    }

    /// Puts a person's answer on record. A yes does not outrank what came into force meanwhile.
    /// A charge counts from the yes, since the first one may have lapsed by then.
    pub fn answered(self, mut ruling: Ruling, reply: Option<Reply>) -> Examined {
        self.record_swap();
        let is_yes = reply.as_ref().is_some_and(Reply::is_yes);
        if (self.is_swapped || !ruling.spending.read.is_empty()) && is_yes {
            let again = self.judge();
            if again.decision == Decision::Deny {
                ruling.inherit(&again);
                ruling.spending = again.spending;
            } else if again.outranks(&ruling) {
                let too_late = Reply::Answered(Answer::no("a reviewer is needed now"));
                return self.decide(again, Some(&too_late));
            }
        }
        self.decide(ruling, reply.as_ref())
    }

    fn decide(&self, ruling: Ruling, reply: Option<&Reply>) -> Examined {
        let refusal = record(&self.log, self.index, &self.call.name, &ruling, reply);
        if let (Some(charges), Some(_)) = (&self.charges, &refusal) {
            charges.give_back();
        }
        Examined::Decided(ruling, refusal)
    }

    fn judge(&self) -> Ruling {
        let (Ruled { judge, ruling: run, .. }, call) = (&*self.ruled, &self.call);
        let provenance = self.provenance.as_ref().filter(|_| run.watches(&call.name));
        let origins = provenance.map(|it| Arc::new(it.trace(&judge.program, &judge.context, call)));
        origins.as_ref().inspect(|origins| self.log.call_traced(self.index, origins));
        let known = Circumstances { earlier: self.earlier.clone(), origins, totals: None };
        match &self.charges {
            Some(charges) => charges.decide(|totals| {
                judge.call(run, call, Circumstances { totals: Some(totals), ..known.clone() })
            }),
            None => judge.call(run, call, known),
        }
    }

    fn record_swap(&self) {
        if self.is_swapped {
            self.log.policies_swapped(self.index, &self.ruled.judge.policies);
        }
    }
}

/// Records a ruling and any answer to it, and then the call if it is to be made. Returns the
/// refusal otherwise. Blocks.
fn record(
    log: &RunLog,
    index: usize,
    name: &str,
    ruling: &Ruling,
    reply: Option<&Reply>,
) -> Option<(Status, String)> {
    log.call_ruled(index, ruling, reply);
    let why = || match reply.filter(|_| ruling.decision == Decision::Ask) {
        Some(reply) => reply.explain(&ruling.reason),
        None => ruling.reason.clone(),
    };
    let refused = |status, how: &str| (status, format!("the call of {name} {how}: {}", why()));
    match (ruling.decision, reply.map(Reply::is_yes)) {
        (Decision::Deny, _) => Some(refused(Status::Denied, "was denied")),
        (Decision::Ask, Some(false)) => Some(refused(Status::NotApproved, "was not approved")),
        (Decision::Ask, None) => Some(refused(
            Status::NotApproved,
            "was not approved, and nobody was asked, since this run has used up \
             approval_timeout_seconds on questions that were not approved",
        )),
        _ => log.before_call(index).err().map(|_| {
            (Status::Error, format!("{name} was not called: the audit log cannot be written"))
        }),
    }
}
