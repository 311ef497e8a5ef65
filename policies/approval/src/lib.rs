//! Asks a person about runs and tool calls, and bans tools.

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
const BANNED: Rule = Rule {
    id: "tool-banned",
    summary: "Some tools may not be called",
    help: "Do without this tool.",
};

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Approval {
    ask: When,
    /// Tools to treat as if they required approval.
    tools: Vec<String>,
    /// Tools whose every call is asked about, whatever `ask` says.
    per_call: Vec<String>,
    /// Tools that may not be called at all.
    deny: Vec<String>,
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
        tool.requires_approval || listed(&self.tools, &tool.name)
    }
}

impl Policy for Approval {
    const RULES: &[Rule] = &[RUN, TOOLS, CALL, BANNED];

    fn prepare(&mut self) -> Result<(), String> {
        match self.mentioned_tools().iter().any(String::is_empty) {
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
        let banned = format!("These tools may not be called: `{}`.", self.deny.join("`, `"));
        if !self.deny.is_empty() {
            sentences.push(&banned);
        }
        sentences.join(" ")
    }

    fn mentioned_tools(&self) -> Vec<String> {
        [&self.tools[..], &self.per_call, &self.deny].concat()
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
        match listed(&self.deny, call.tool) {
            true => BANNED.deny(format!("the tool `{}` is banned", call.tool)),
            false => CALL.ask(format!("each call of `{}` needs approval", call.tool)),
        }
    }

    fn watches(&self, tool: &Tool) -> bool {
        listed(&self.deny, &tool.name)
            || listed(&self.per_call, &tool.name)
            || (self.ask == When::PerCall && self.needs_approval(tool))
    }

    fn covers(&self, tool: &Tool) -> bool {
        self.needs_approval(tool) && !self.watches(tool)
    }
}

fn listed(patterns: &[String], tool: &str) -> bool {
    patterns.iter().any(|pattern| matches_pattern(pattern, tool))
}

export!(Approval: Approver);
