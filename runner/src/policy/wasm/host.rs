//! What one instance can ask of the runner, and what that costs it.

use std::sync::Arc;

use wasmtime::component::Resource;
use wasmtime::{ResourceLimiter, Result};

use super::engines::TABLE_ELEMENTS;
use super::types::{self, Program, Request};
use super::{Question, Subject};
use crate::json::Json;
use crate::outcome::Status;
use crate::policy::fault::Fault;
use crate::policy::{Call, CallHistory};
use crate::tools::ToolSpec;

/// The host's work is priced in the unit of fuel: about one instruction, or one byte copied.
const CALL_COST: usize = 1000;
const ITEM_COST: usize = 500;
const PRINTED_BYTES: usize = 8 << 10;

/// The host's side of one instance.
#[derive(Default)]
pub struct State {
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
    pub fn charge(&mut self, work: usize) -> Result<()> {
        let cost = work.saturating_add(CALL_COST) as u64;
        self.credit = self.credit.checked_sub(cost).ok_or(Fault::Time)?;
        Ok(())
    }

    pub fn print(&mut self, bytes: &[u8]) {
        let room = PRINTED_BYTES - self.printed.len();
        self.printed.extend(&bytes[..bytes.len().min(room)]);
    }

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

    fn request(&mut self, work: usize) -> Result<(Call, CallHistory)> {
        self.charge(work)?;
        match self.subject.as_ref().map(|subject| &subject.question) {
            Some(Question::Call(call, history)) => Ok((call.clone(), history.clone())),
            _ => Err(Fault::Forbidden("request".into()).into()),
        }
    }
}

impl types::Host for State {}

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
        let (_, history) = self.request(tool.as_ref().map_or(0, String::len))?;
        Ok(history.count(tool.as_deref()).try_into().unwrap_or(u32::MAX))
    }

    fn earlier(
        &mut self,
        _: Resource<Request>,
        tool: Option<String>,
    ) -> Result<Vec<types::EarlierCall>> {
        let (_, history) = self.request(tool.as_ref().map_or(0, String::len))?;
        history.map(tool.as_deref(), |call| {
            let arguments = call.arguments.ok_or(Fault::Forgotten)?.as_str();
            self.charge(arguments.len())?;
            Ok(types::EarlierCall {
                tool: call.tool.into(),
                arguments: arguments.into(),
                status: call.status.map_or("pending", Status::as_str).into(),
            })
        })
    }

    fn drop(&mut self, _: Resource<Request>) -> Result<()> {
        Ok(())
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
