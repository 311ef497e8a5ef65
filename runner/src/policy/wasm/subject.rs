//! What a decision is about, shared by all the policies that are asked.

use std::ops::Range;
use std::sync::{Arc, OnceLock};

use super::types::{PackedFact, PackedFacts, Span};
use crate::analysis::{self, Detail, Fact, FactKind, Program};
use crate::policy::{Call, Circumstances, Content, Context};

pub enum Question {
    /// Is this code acceptable?
    Code,
    /// May this run start?
    Run,
    /// May this call be made?
    Call(Call, Circumstances),
    /// What does this filter want to see of this run?
    Scope,
    /// May this text go on, or what instead?
    Content(Content),
}

pub struct Subject {
    pub program: Arc<Program>,
    pub context: Arc<Context>,
    pub question: Question,
    packed: OnceLock<PackedFacts>,
}

impl Subject {
    pub fn new(program: &Arc<Program>, context: &Arc<Context>, question: Question) -> Arc<Self> {
        let (program, context) = (program.clone(), context.clone());
        Arc::new(Self { program, context, question, packed: OnceLock::new() })
    }

    /// The bytes that a policy may have to work through.
    pub fn size(&self) -> usize {
        let arguments = match &self.question {
            Question::Call(call, _) => call.arguments.as_str().len(),
            Question::Content(content) => content.body.as_str().len(),
            _ => 0,
        };
        self.program.source.len() + arguments
    }

    /// Where the call in question is made, if the code has just one such place.
    pub fn place_of_call(&self) -> Option<Range<u32>> {
        let tool = match &self.question {
            Question::Call(call, _) => &call.name,
            Question::Content(content) => content.tool()?,
            _ => return None,
        };
        let could_be =
            |fact: &&Fact| fact.kind == FactKind::Tool && [tool, "*"].contains(&&*fact.name);
        let mut places = self.program.facts.iter().filter(could_be);
        let span = places.next()?.span;
        places.next().is_none().then_some(span.start..span.end)
    }

    pub fn packed_facts(&self) -> &PackedFacts {
        self.packed.get_or_init(|| pack(&self.program.facts))
    }
}

fn pack(facts: &[Fact]) -> PackedFacts {
    let mut text = String::with_capacity(facts.len() * 32);
    let mut add = |string: &str| {
        let start = text.len() as u32;
        text.push_str(string);
        Span { start, end: text.len() as u32 }
    };
    let (mut aliases, mut arguments) = (Vec::new(), Vec::new());
    let packed = facts.iter().map(|fact| {
        aliases.extend(fact.via.iter().map(|alias| add(alias)));
        for argument in &fact.arguments {
            let keyword = add(argument.keyword.as_deref().unwrap_or_default());
            arguments.push((keyword, add(argument.literal.as_deref().unwrap_or_default())));
        }
        PackedFact {
            kind: add(fact.kind.as_str()),
            name: add(&fact.name),
            usage: add(fact.usage.as_str()),
            detail: add(fact.detail.map_or("", Detail::as_str)),
            span: fact.span.into(),
            aliases: fact.via.len() as u32,
            arguments: fact.arguments.len() as u32,
        }
    });
    let facts = packed.collect();
    PackedFacts { text, facts, aliases, arguments }
}

impl From<analysis::Span> for Span {
    fn from(analysis::Span { start, end }: analysis::Span) -> Self {
        Self { start, end }
    }
}
