//! The flags with which `check` and `explain` stand in for a caller.

use codeward::{Checker, Request, ToolSpec};

use super::report;

#[derive(clap::Args)]
pub struct Assumed {
    /// Decide as if this tool were registered
    #[arg(long, value_name = "NAME")]
    pub tool: Vec<String>,
    /// Decide as if the caller had attached this label
    #[arg(long, value_name = "K=V", value_parser = label)]
    label: Vec<(String, String)>,
    /// Decide as if the run came with the token of this name
    #[arg(long, value_name = "NAME")]
    caller: Option<String>,
}

impl Assumed {
    /// The request without its code. Warns of tools that policies name and that it lacks.
    pub fn request(&self, checker: &Checker) -> Request {
        let mut tools = checker.configured_tools().to_vec();
        let configured = tools.len();
        for name in &self.tool {
            if tools.iter().all(|tool| tool.name != *name) {
                tools.push(ToolSpec { name: name.clone(), ..ToolSpec::default() });
            }
        }
        for warning in checker.policies().unmatched_tools(&tools) {
            report::note(&format!("warning: {warning}"));
        }
        Request {
            tools: tools.split_off(configured),
            labels: self.label.iter().cloned().collect(),
            caller: self.caller.clone(),
            ..Request::default()
        }
    }
}

fn label(text: &str) -> Result<(String, String), &'static str> {
    let (key, value) = text.split_once('=').ok_or("a label is written KEY=VALUE")?;
    Ok((key.into(), value.into()))
}
