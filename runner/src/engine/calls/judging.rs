//! Taking the next call to its schema and the approvers, and into the history that they see.

use std::sync::Arc;

use super::{Authority, Calls, ERROR_BYTES, Waiting};
use crate::engine::approval::question;
use crate::engine::case::Ruled;
use crate::engine::charges::Charges;
use crate::engine::examination::{Examination, Examined};
use crate::engine::request::ApprovalRequest;
use crate::json::{self};
use crate::offload;
use crate::outcome::{Finding, Reply, Status};
use crate::policy::{Call, Provenance, Ruling};

const MAX_FINDINGS: usize = 1000;

impl Calls<'_> {
    /// The memory that [`Self::examine`] takes while it works.
    pub fn working_bytes(&self) -> usize {
        let (Ruled { toolbox, judge, .. }, call) = (&*self.in_force, &self.waiting[0].call);
        let is_traced = judge.policies.needs_origins();
        let tracing = if is_traced { Provenance::working_bytes(&judge.program, call) } else { 0 };
        toolbox.working_bytes(&call.name, &call.arguments).max(tracing)
    }

    /// Takes the next call to its schema, the approvers and the audit log.
    pub async fn examine(&mut self) -> Examined {
        let is_abandoned = self.records[self.next_index()].status.is_some();
        let room = self.authority.profile.limits.stub_bytes;
        let examination = self.examination().await;
        let examined = match examination.is_quick() {
            true => examination.examine(is_abandoned, room),
            false => offload::run(move || examination.examine(is_abandoned, room)).await,
        };
        let Call { name, arguments } = &self.waiting[0].call;
        if matches!(examined, Examined::Open(_))
            && self.in_force.toolbox.tool(name).checks_arguments
            && let Err(why) = self.authority.host.check_call(name, arguments.clone()).await
        {
            let why = json::prefix_within(&why, ERROR_BYTES);
            let problem = format!("the arguments of {name} are not valid: {why}");
            Charges::returned(self.charges.take()).await;
            return Examined::Unfit(Status::Error, problem);
        }
        examined
    }

    pub(super) async fn examination(&mut self) -> Examination {
        let is_swapped = self.follow_policies().await;
        let Waiting { call, earlier, asked, reply, .. } = &self.waiting[0];
        let (call, earlier) = (call.clone(), earlier.as_ref().or(self.history.as_deref()).cloned());
        let answered = asked.clone().zip(reply.clone());
        if self.in_force.ruling.watches(&call.name) {
            self.charges.get_or_insert_with(|| self.authority.budgets.for_call());
        }
        Examination {
            ruled: self.in_force.clone(),
            is_swapped,
            log: self.authority.log.clone(),
            index: self.logged,
            call,
            answered,
            earlier: earlier.unwrap_or_default(),
            provenance: self.provenance(),
            charges: self.charges.clone(),
        }
    }

    /// Has the run ruled on again if other policies have come into force, and says whether so.
    pub(super) async fn follow_policies(&mut self) -> bool {
        let Authority { ruled, profile, profiles, .. } = self.authority;
        let Ok(now) = profiles.get(profile.name()) else { return false };
        if Arc::ptr_eq(&now.rulebook.policies, &self.in_force.judge.policies) {
            return false;
        }
        let started = ruled.clone();
        self.in_force = offload::run(move || started.under(&now.rulebook)).await.into();
        true
    }

    /// What the code has been given, if a policy wants to know where arguments came from.
    pub(super) fn provenance(&mut self) -> Option<Provenance> {
        let is_wanted = self.in_force.judge.policies.needs_origins();
        self.history.as_mut().filter(|_| is_wanted).map(|history| history.provenance().clone())
    }

    /// Makes the instances that will decide the next call, while this one is under way.
    pub fn prepare_for_next(&self) {
        if self.in_force.ruling.reviews_calls() || self.in_force.screen.is_some() {
            self.in_force.judge.policies.replenish();
        }
    }

    /// What to ask a person about the next call.
    pub fn question(&self, ruling: &Ruling) -> ApprovalRequest {
        let Call { name, arguments } = self.waiting[0].call.clone();
        let code = self.authority.ruled.judge.program.source.clone();
        ApprovalRequest { tool: Some(name), arguments: Some(arguments), ..question(ruling, code) }
    }

    /// Puts the answer on record. It is `None` if nobody was asked.
    pub async fn answered(&mut self, ruling: Ruling, reply: Option<Reply>) -> Examined {
        let examination = self.examination().await;
        offload::run(move || examination.answered(ruling, reply)).await
    }

    /// Makes the next call one that the approvers will see from now on.
    pub fn remember(&mut self, examined: &Examined) {
        match examined {
            Examined::Open(_) if self.authority.pause.is_none() => self.add_to_history(true),
            Examined::Decided(ruling, _) => {
                self.add_to_history(false);
                self.add_findings(&ruling.findings);
            }
            _ => {}
        }
    }

    pub(super) fn add_to_history(&mut self, may_be_judged_again: bool) {
        let Waiting { index, call, earlier: earlier @ None, .. } = &mut self.waiting[0] else {
            return;
        };
        let Some(history) = &mut self.history else { return };
        *earlier = may_be_judged_again.then(|| history.clone());
        // A later run of a session may have tools that an approver watches.
        let may_be_read = self.authority.is_in_session || self.in_force.ruling.reviews_calls();
        let at =
            if may_be_read { history.push(call.clone()) } else { history.push_name(&call.name) };
        self.records[*index].in_history = Some(at);
    }

    pub(super) fn add_findings(&mut self, findings: &[Finding]) {
        let room = MAX_FINDINGS.saturating_sub(self.findings.len());
        self.findings.extend(findings.iter().take(room).cloned());
    }
}
