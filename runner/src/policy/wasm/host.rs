//! What one instance can ask of the runner, and what that costs it.

use wasmtime::Result;
use wasmtime::component::Resource;

use super::state::State;
use super::types::{self, Content, Program, Request};
use super::{Question, Subject};
use crate::json::Json;
use crate::outcome::Status;
use crate::policy::fault::Fault;
use crate::policy::{self, Account, Body, Call, Circumstances};
use crate::tools::ToolSpec;

/// In the unit of fuel.
const ITEM_COST: usize = 500;

impl State {
    /// Charges what `cost` says, and only then does the work.
    fn serve<T>(
        &mut self,
        cost: impl FnOnce(&Subject) -> usize,
        work: impl FnOnce(&Subject) -> T,
    ) -> Result<T> {
        let subject = self.subject.clone().ok_or(Fault::Forbidden("program".into()))?;
        self.charge(cost(&subject))?;
        Ok(work(&subject))
    }

    /// For answers that are no larger than the run's context.
    fn serve_list<T>(&mut self, work: impl FnOnce(&Subject) -> Vec<T>) -> Result<Vec<T>> {
        let list = self.serve(|_| 0, work)?;
        self.charge(list.len() * ITEM_COST)?;
        Ok(list)
    }

    fn serve_tool(
        &mut self,
        name: &str,
        part: fn(&ToolSpec) -> Option<&str>,
    ) -> Result<Option<String>> {
        let text = self.serve(
            |subject| name.len() + subject.context.tools.len() * 8,
            |subject| subject.context.tool(name).and_then(part).map(String::from),
        )?;
        self.charge(text.as_ref().map_or(0, String::len))?;
        Ok(text)
    }

    fn request(&mut self, work: usize) -> Result<(Call, Circumstances)> {
        self.charge(work)?;
        match self.subject.as_ref().map(|subject| &subject.question) {
            Some(Question::Call(call, known)) => Ok((call.clone(), known.clone())),
            _ => Err(Fault::Forbidden("request".into()).into()),
        }
    }

    /// A copy of one part of the text that is being filtered.
    fn shown(&mut self, part: fn(&policy::Content) -> Option<&str>) -> Result<Option<String>> {
        let subject = self.subject.clone();
        let Some(Question::Content(content)) = subject.as_ref().map(|it| &it.question) else {
            return Err(Fault::Forbidden("content".into()).into());
        };
        self.charge(part(content).map_or(0, str::len))?;
        Ok(part(content).map(String::from))
    }

    /// The policy's own account of this name, and its total.
    fn open(&mut self, account: types::Account) -> Result<(Account, u64)> {
        let types::Account { budget, key, window_seconds } = account;
        let (_, known) = self.request(budget.len() + key.len() + ITEM_COST)?;
        let account = Account { policy: self.setup.policy.clone(), budget, key, window_seconds };
        let total = self.spending.read(&account, known.totals.as_ref()).map_err(Fault::from)?;
        Ok((account, total))
    }

    fn charge_for(&mut self, texts: &[String]) -> Result<()> {
        self.charge(texts.iter().map(|text| text.len() + ITEM_COST).sum())
    }
}

impl types::Host for State {
    fn need_origins(&mut self) -> Result<()> {
        self.declared.needs_origins = true;
        self.charge(0)
    }

    fn mention_tools(&mut self, patterns: Vec<String>) -> Result<()> {
        self.charge_for(&patterns)?;
        self.declared.mentioned_tools = patterns;
        Ok(())
    }

    fn save(&mut self, prepared: Vec<u8>) -> Result<()> {
        self.charge(prepared.len())?;
        self.declared.saved = Some(prepared);
        Ok(())
    }

    fn saved(&mut self) -> Result<Option<Vec<u8>>> {
        self.charge(self.setup.saved.as_ref().map_or(0, Vec::len))?;
        Ok(self.setup.saved.clone())
    }

    fn fail(&mut self, exception: String) -> Result<()> {
        Err(Fault::Raised(exception).into())
    }
}

impl types::HostProgram for State {
    fn source(&mut self, _: Resource<Program>) -> Result<String> {
        self.serve(|subject| subject.program.source.len(), |subject| subject.program.source.clone())
    }

    fn facts(&mut self, _: Resource<Program>) -> Result<Vec<types::Fact>> {
        let argument = |argument: &crate::analysis::Argument| types::Argument {
            keyword: argument.keyword.clone(),
            literal: argument.literal.clone(),
        };
        let fact = |fact: &crate::analysis::Fact| types::Fact {
            kind: fact.kind.as_str().into(),
            name: fact.name.clone(),
            usage: fact.usage.as_str().into(),
            span: fact.span.into(),
            via: fact.via.clone(),
            arguments: fact.arguments.iter().map(argument).collect(),
            detail: fact.detail.map(|detail| detail.as_str().into()),
        };
        self.serve(
            |subject| packed_cost(subject) * 4,
            |subject| subject.program.facts.iter().map(fact).collect(),
        )
    }

    fn packed_facts(&mut self, _: Resource<Program>) -> Result<types::PackedFacts> {
        self.serve(packed_cost, |subject| subject.packed_facts().clone())
    }

    fn tree(&mut self, _: Resource<Program>) -> Result<Vec<types::Node>> {
        let node = |node: &crate::analysis::Node| types::Node {
            kind: node.kind.as_str().into(),
            parent: node.parent,
            field: node.field.into(),
            value: node.value.clone(),
            span: node.span.into(),
        };
        self.serve(
            |subject| subject.program.source.len() * ITEM_COST / 2,
            |subject| subject.program.tree().iter().map(node).collect(),
        )
    }

    fn tools(&mut self, _: Resource<Program>) -> Result<Vec<types::Tool>> {
        let tool = |tool: &ToolSpec| types::Tool {
            name: tool.name.clone(),
            requires_approval: tool.requires_approval,
        };
        self.serve_list(|subject| subject.context.tools.iter().map(tool).collect())
    }

    fn tool_description(&mut self, _: Resource<Program>, name: String) -> Result<Option<String>> {
        self.serve_tool(&name, |tool| tool.description.as_deref())
    }

    fn tool_schema(&mut self, _: Resource<Program>, name: String) -> Result<Option<String>> {
        self.serve_tool(&name, |tool| tool.input_schema.as_ref().map(Json::as_str))
    }

    fn mounts(&mut self, _: Resource<Program>) -> Result<Vec<types::Mount>> {
        let mount = |mount: &crate::policy::MountInfo| types::Mount {
            path: mount.path.clone(),
            writable: mount.writable,
        };
        self.serve_list(|subject| subject.context.mounts.iter().map(mount).collect())
    }

    fn variables(&mut self, _: Resource<Program>) -> Result<Vec<String>> {
        self.serve_list(|subject| subject.context.variables.clone())
    }

    fn labels(&mut self, _: Resource<Program>) -> Result<Vec<(String, String)>> {
        let labels = self.serve_list(|s| s.context.labels.clone().into_iter().collect())?;
        self.charge(labels.iter().map(|(key, value)| key.len() + value.len()).sum())?;
        Ok(labels)
    }

    fn caller(&mut self, _: Resource<Program>) -> Result<Option<String>> {
        self.serve(|_| 0, |subject| subject.context.caller.clone())
    }

    fn profile(&mut self, _: Resource<Program>) -> Result<Option<String>> {
        self.serve(|_| 0, |subject| subject.context.profile.clone())
    }

    fn drop(&mut self, _: Resource<Program>) -> Result<()> {
        Ok(())
    }
}

fn packed_cost(subject: &Subject) -> usize {
    let packed = subject.packed_facts();
    packed.text.len() + (packed.facts.len() + packed.aliases.len() + packed.arguments.len()) * 100
}

impl types::HostRequest for State {
    fn tool(&mut self, _: Resource<Request>) -> Result<String> {
        Ok(self.request(0)?.0.name)
    }

    fn arguments(&mut self, _: Resource<Request>) -> Result<String> {
        let (call, _) = self.request(0)?;
        self.charge(call.arguments.as_str().len())?;
        Ok(call.arguments.as_str().into())
    }

    fn count(&mut self, _: Resource<Request>, tool: Option<String>) -> Result<u32> {
        let (_, known) = self.request(tool.as_ref().map_or(0, String::len))?;
        Ok(known.earlier.count(tool.as_deref()).try_into().unwrap_or(u32::MAX))
    }

    fn earlier(
        &mut self,
        _: Resource<Request>,
        tool: Option<String>,
    ) -> Result<Vec<types::EarlierCall>> {
        let (_, known) = self.request(tool.as_ref().map_or(0, String::len))?;
        known.earlier.map(tool.as_deref(), |call| {
            let arguments = call.arguments.ok_or(Fault::Forgotten)?.as_str();
            self.charge(arguments.len())?;
            Ok(types::EarlierCall {
                tool: call.tool.into(),
                arguments: arguments.into(),
                status: call.status.map_or("pending", Status::as_str).into(),
            })
        })
    }

    fn called(&mut self, _: Resource<Request>, distinct: bool) -> Result<Vec<String>> {
        let tools = self.request(0)?.1.earlier.called(distinct);
        self.charge_for(&tools)?;
        Ok(tools)
    }

    fn origins(&mut self, _: Resource<Request>) -> Result<Vec<(String, Vec<String>)>> {
        let origins = self.request(0)?.1.origins.ok_or(Fault::Untraced)?;
        let copies = origins.iter().map(|(argument, origins)| {
            self.charge(argument.len())?;
            self.charge_for(origins)?;
            Ok((argument.clone(), origins.clone()))
        });
        copies.collect()
    }

    fn spent(&mut self, _: Resource<Request>, account: types::Account) -> Result<u64> {
        Ok(self.open(account)?.1)
    }

    fn charge(&mut self, _: Resource<Request>, to: types::Account, millionths: u64) -> Result<()> {
        let (account, _) = self.open(to)?;
        Ok(self.spending.charge(account, millionths).map_err(Fault::from)?)
    }

    fn drop(&mut self, _: Resource<Request>) -> Result<()> {
        Ok(())
    }
}

impl types::HostContent for State {
    fn kind(&mut self, _: Resource<Content>) -> Result<String> {
        Ok(self.shown(|content| Some(content.kind.as_str()))?.unwrap_or_default())
    }

    fn name(&mut self, _: Resource<Content>) -> Result<Option<String>> {
        self.shown(|content| content.name.as_deref())
    }

    fn arguments(&mut self, _: Resource<Content>) -> Result<Option<String>> {
        self.shown(|content| content.arguments.as_ref().map(Json::as_str))
    }

    fn is_json(&mut self, _: Resource<Content>) -> Result<bool> {
        Ok(self.shown(|content| matches!(content.body, Body::Json(_)).then_some(""))?.is_some())
    }

    fn text(&mut self, _: Resource<Content>) -> Result<String> {
        Ok(self.shown(|content| Some(content.body.as_str()))?.unwrap_or_default())
    }

    fn drop(&mut self, _: Resource<Content>) -> Result<()> {
        Ok(())
    }
}
