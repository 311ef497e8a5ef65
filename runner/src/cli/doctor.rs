//! `codeward doctor`

use std::fmt::Write;
use std::process::ExitCode;

use anyhow::Result;
use codeward::doctor::{Report, examine_with_imports};
use codeward::text::visible;

use super::{Options, report, terminal};

#[derive(clap::Args)]
#[command(after_help = "Example:\n  codeward doctor --config codeward.toml --import scipy.fft")]
pub struct Args {
    /// Import this module in a worker, and list the system calls and paths that it is refused
    #[arg(long, value_name = "NAME")]
    import: Vec<String>,
    /// Print the report as one line of JSON
    #[arg(long)]
    json: bool,
}

pub fn run(args: Args, options: &Options) -> Result<ExitCode> {
    let config = options.config()?;
    let found = super::block_on(async { Ok(examine_with_imports(&config, &args.import).await) })?;
    match args.json {
        true => report::json(&found)?,
        false => terminal::write(std::io::stdout(), &visible(&show(&found)?))?,
    }
    Ok(ExitCode::from(if found.ok { 0 } else { 2 }))
}

fn show(found: &Report) -> Result<String> {
    let mut text = String::new();
    let lowercase = |name: &dyn std::fmt::Debug| format!("{name:?}").to_lowercase();
    if let Some(python) = &found.interpreter {
        let [major, minor, micro] = python.version;
        writeln!(
            text,
            "Interpreter: CPython {major}.{minor}.{micro}, {}",
            python.executable.display()
        )?;
    }
    if let Some(confinement) = &found.isolation {
        writeln!(text, "Isolation: {}", lowercase(&confinement.tier))?;
    }
    for layer in &found.layers {
        let mark = if layer.active { "ok" } else { "missing" };
        writeln!(text, "  {mark:7}  {:11}  {}", layer.name, layer.detail)?;
        if let Some(remedy) = layer.remedy {
            writeln!(text, "{:24}remedy: {remedy}", "")?;
        }
    }
    for import in &found.imports {
        let outcome = if import.error.is_some() { "failed" } else { "ok" };
        writeln!(text, "Import of {}: {outcome}", import.module)?;
        for refusal in &import.refused {
            let path = refusal.path.as_ref().map(|path| format!(" {path}")).unwrap_or_default();
            writeln!(text, "  refused  {}{path}: {}", refusal.call, refusal.error)?;
            writeln!(text, "{:11}remedy: {}", "", refusal.remedy)?;
        }
        if let Some(cause) = &import.not_traced {
            writeln!(text, "  refusals cannot be listed: {cause}")?;
        }
    }
    writeln!(text, "Policies:{}", if found.policies.is_empty() { " none" } else { "" })?;
    for policy in &found.policies {
        let mode = lowercase(&policy.mode);
        writeln!(
            text,
            "  {mode:7}  {:11}  {}  sha256:{}",
            policy.name, policy.version, policy.sha256
        )?;
    }
    for problem in &found.problems {
        writeln!(text, "Problem: {problem}")?;
    }
    Ok(text)
}
