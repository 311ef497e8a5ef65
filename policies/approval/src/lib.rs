//! Asks a person about runs and tool calls.

use codeward_sdk::*;

const RUN: Rule = Rule {
    id: "run-needs-approval",
    summary: "Every run needs approval",
    help: "A person must approve the code before it runs.",
};
const TOOLS: Rule = Rule {
    id: "tools-need-approval",
    summary: "A run needs approval if any registered tool does",
    help: "A person must approve the code before it runs.",
};
const CALL: Rule = Rule {
    id: "call-needs-approval",
    summary: "Each call of such a tool needs approval",
    help: "A person must approve this call; if they refuse, it raises an exception.",
};

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Approval {
    ask: When,
    /// Tools to treat as if they required approval.
    tools: Vec<String>,
    /// Tools whose every call is asked about, whatever `ask` says.
    per_call: Vec<String>,
}

#[derive(Default, PartialEq, Deserialize)]
#[serde(rename_all = "kebab-case")]
enum When {
    #[default]
    IfAnyTool,
    Always,
    PerCall,
}

impl Approval {
    fn needs_approval(&self, tool: &Tool) -> bool {
        tool.requires_approval || listed(&self.tools, tool)
    }
}

impl Policy for Approval {
    const RULES: &[Rule] = &[RUN, TOOLS, CALL];

    fn prepare(&mut self) -> Result<(), String> {
        match self.tools.iter().chain(&self.per_call).any(String::is_empty) {
            true => Err("a tool's name cannot be empty".into()),
            false => Ok(()),
        }
    }

    fn instructions(&self) -> String {
        let mut sentences = Vec::new();
        if self.ask == When::Always {
            sentences.push("A person approves each program before it runs.");
        }
        if self.ask == When::PerCall || !self.per_call.is_empty() {
            sentences.push("A person approves some tool calls; a refusal raises an exception.");
        }
        sentences.join(" ")
    }
}

impl Approver for Approval {
    fn approve_run(&self, program: &Program) -> Decision {
        let covered = program.tools().iter().filter(|tool| self.covers(tool));
        let names: Vec<_> = covered.map(|tool| format!("`{}`", tool.name)).collect();
        let these_need = |names: &[String]| match names {
            [name] => format!("the code can call {name}, which needs approval"),
            _ => format!("the code can call {}, which need approval", names.join(", ")),
        };
        match (&self.ask, names.is_empty()) {
            (When::Always, true) => RUN.ask("every run needs approval"),
            (When::Always, false) => {
                RUN.ask(format!("every run needs approval, and {}", these_need(&names)))
            }
            (_, false) => TOOLS.ask(these_need(&names)),
            (_, true) => Decision::Allow,
        }
    }

    fn approve_call(&self, _: &Program, call: &Call) -> Decision {
        CALL.ask(format!("each call of `{}` needs approval", call.tool))
    }

    fn watches(&self, tool: &Tool) -> bool {
        listed(&self.per_call, tool) || (self.ask == When::PerCall && self.needs_approval(tool))
    }

    fn covers(&self, tool: &Tool) -> bool {
        self.needs_approval(tool) && !self.watches(tool)
    }
}

fn listed(patterns: &[String], tool: &Tool) -> bool {
    patterns.iter().any(|pattern| matches(pattern, &tool.name))
}

/// `*` stands for any text.
fn matches(pattern: &str, name: &str) -> bool {
    let Some((head, last)) = pattern.rsplit_once('*') else { return pattern == name };
    let mut parts = head.split('*');
    let middle = name.strip_prefix(parts.next().unwrap_or_default());
    let middle = middle.and_then(|rest| rest.strip_suffix(last));
    let found = |rest| parts.try_fold(rest, |rest: &str, part| Some(rest.split_once(part)?.1));
    middle.and_then(found).is_some()
}

export!(Approval: Approver);
