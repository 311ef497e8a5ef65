//! The code of one run, and what it is given.

use std::cell::OnceCell;

use crate::glue::types;
use crate::tree::Tree;
use crate::{Fact, Mount, Node, Span, Tool, facts, is_within};

/// The code of one run, and what it is given. Each part is fetched when it is first asked for.
pub struct Program<'a> {
    host: &'a types::Program,
    source: OnceCell<&'static str>,
    facts: OnceCell<&'static [Fact]>,
    tree: OnceCell<&'static Tree>,
    tools: OnceCell<&'static [Tool]>,
    labels: OnceCell<&'static [(String, String)]>,
}

impl<'a> Program<'a> {
    pub(crate) fn new(host: &'a types::Program) -> Self {
        Self {
            host,
            source: OnceCell::new(),
            facts: OnceCell::new(),
            tree: OnceCell::new(),
            tools: OnceCell::new(),
            labels: OnceCell::new(),
        }
    }

    /// Exactly the text that would run.
    pub fn source(&self) -> &'static str {
        self.source.get_or_init(|| self.host.source().leak())
    }

    /// The code in a span.
    pub fn text(&self, span: Span) -> &'static str {
        &self.source()[span.start as usize..span.end as usize]
    }

    /// Everything that the code imports, reaches and calls.
    pub fn facts(&self) -> &'static [Fact] {
        self.facts.get_or_init(|| facts::unpack(self.host.packed_facts()))
    }

    /// Every place where the code gets hold of a qualified name such as `time.sleep`, or could:
    /// under any alias, and where `time` itself escapes. Build rules that forbid on this.
    pub fn uses(&self, name: &str) -> impl Iterator<Item = &'static Fact> {
        self.facts().iter().filter(move |fact| fact.reaches(name))
    }

    /// The imports of a module, or of anything within it.
    pub fn imports(&self, module: &str) -> impl Iterator<Item = &'static Fact> {
        let imports = self.facts().iter().filter(|fact| fact.kind == "import");
        imports.filter(move |fact| is_within(fact.name, module))
    }

    /// Where the code names a tool, or calls one whose name it computes. Only an
    /// [`Approver`](crate::Approver) is sure to see every call.
    pub fn tool_uses(&self, tool: &str) -> impl Iterator<Item = &'static Fact> {
        self.facts()
            .iter()
            .filter(move |fact| fact.kind == "tool" && [tool, "*"].contains(&fact.name))
    }

    /// Every node of the syntax tree, in pre-order.
    pub fn tree(&self) -> impl Iterator<Item = Node> + use<> {
        self.tree.get_or_init(|| Tree::new(self.host.tree())).nodes()
    }

    /// The nodes of one class of Python's `ast` module, such as `While`.
    pub fn nodes(&self, kind: &str) -> impl Iterator<Item = Node> {
        self.tree().filter(move |node| node.kind() == kind)
    }

    /// The registered tools, whether the code calls them or not.
    pub fn tools(&self) -> &'static [Tool] {
        self.tools.get_or_init(|| self.host.tools().leak())
    }

    /// A tool's description for the model.
    pub fn tool_description(&self, tool: &str) -> Option<String> {
        self.host.tool_description(tool)
    }

    /// The JSON Schema of a tool's arguments.
    pub fn tool_schema(&self, tool: &str) -> Option<serde_json::Value> {
        serde_json::from_str(&self.host.tool_schema(tool)?).ok()
    }

    /// The host files and folders that the code may use.
    pub fn mounts(&self) -> Vec<Mount> {
        self.host.mounts()
    }

    /// The names of the configured environment variables.
    pub fn variables(&self) -> Vec<String> {
        self.host.variables()
    }

    /// What the caller attached to the run, sorted by key.
    pub fn labels(&self) -> &'static [(String, String)] {
        self.labels.get_or_init(|| self.host.labels().leak())
    }

    /// The value of one label.
    pub fn label(&self, key: &str) -> Option<&'static str> {
        self.labels().iter().find(|(name, _)| name == key).map(|(_, value)| value.as_str())
    }

    /// The name of the token that the run came with.
    pub fn caller(&self) -> Option<String> {
        self.host.caller()
    }

    /// The name of the run's profile; `None` for the top level of the configuration.
    pub fn profile(&self) -> Option<String> {
        self.host.profile()
    }
}
