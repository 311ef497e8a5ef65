//! `codeward policy explain`.

use std::fmt::Write as _;
use std::io::Write as _;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use codeward::analysis::{Detail, Fact, Program};
use codeward::policy::{Decision, Opinion};
use codeward::text::visible;
use codeward::workbench::Rehearsal;
use codeward::{Checker, Request};
use serde_json::json;

use super::calls;
use crate::cli::assumed::Assumed;
use crate::cli::source::Source;
use crate::cli::{Options, block_on};

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  codeward policy explain script.py --config codeward.toml
  codeward policy explain -c 'while True: pass' --tree
  codeward policy explain --config codeward.toml --call 'refund={\"amount\": 250}'

Runs nothing. Exits with 0 whatever the verdict, and with 1 if the code does not parse.")]
pub struct Args {
    /// The program, or - for standard input
    #[arg(required_unless_present_any = ["code", "call", "stdout"])]
    file: Option<PathBuf>,
    /// The program's text
    #[arg(short, long, conflicts_with = "file", allow_hyphen_values = true)]
    code: Option<String>,
    /// Also show the syntax tree
    #[arg(long)]
    tree: bool,
    #[command(flatten)]
    assumed: Assumed,
    /// Then decide this call: NAME={ARGUMENTS}, perhaps followed by the tool's answer
    #[arg(long, value_name = "NAME=JSON", value_parser = calls::given)]
    call: Vec<calls::Given>,
    /// Show what the filters would make of this output
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    stdout: Option<String>,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub fn run(mut args: Args, options: &Options) -> Result<ExitCode> {
    let config = options.config()?;
    let code = match &args.file {
        Some(path) => Source::read(path)?.code,
        None => args.code.clone().unwrap_or_default(),
    };
    args.assumed.tool.extend(args.call.iter().map(|given| given.call.name.clone()));
    let judge = block_on(async {
        let checker = Checker::start(config).await?;
        let judge = checker.judge(&Request { code, ..args.assumed.request(&checker) }).await;
        checker.shutdown().await;
        Ok(judge?)
    })?;
    let judge = match judge {
        Ok(judge) => judge,
        Err(error) if args.json => {
            writeln!(std::io::stdout(), "{}", json!({ "verdict": "error", "error": error }))?;
            return Ok(ExitCode::FAILURE);
        }
        Err(error) => {
            write!(std::io::stderr(), "{}", visible(&error.traceback))?;
            return Ok(ExitCode::FAILURE);
        }
    };
    // As in a server, which makes instances ahead of demand.
    judge.policies.replenish();
    let (judgement, program) = (judge.run(), judge.program.clone());
    let validators = judgement.validators.iter().map(|opinion| ("validator", opinion));
    let approvers = judgement.approvers.iter().map(|opinion| ("approver", opinion));
    let opinions: Vec<_> = validators.chain(approvers).collect();
    let verdict = judgement.decision();
    let (mut calls, mut stdout) = (Vec::new(), None);
    if let Some(run) = judgement.ruling.clone().filter(|_| verdict != Decision::Deny) {
        let mut rehearsal = Rehearsal::new(judge, run);
        calls.extend(args.call.into_iter().map(|given| calls::explain(&mut rehearsal, given)));
        stdout = args.stdout.map(|text| calls::explain_stdout(&rehearsal, &text));
    }

    let text = if args.json {
        let mut whole = as_json(&program, args.tree, &opinions, verdict);
        if !calls.is_empty() {
            whole["calls"] = json!(calls);
        }
        if let Some(stdout) = stdout {
            whole["stdout"] = json!(stdout);
        }
        whole.to_string()
    } else {
        let mut text = String::from("Facts\n");
        show_facts(&mut text, &program)?;
        if args.tree {
            show_tree(&mut text, &program)?;
        }
        show_opinions(&mut text, &opinions)?;
        write!(text, "\nVerdict: {}", verdict.as_str())?;
        if !calls.is_empty() {
            text += "\n\nCalls\n";
            calls.iter().try_for_each(|call| write!(text, "{call}"))?;
        }
        if let Some(stdout) = stdout {
            text = format!("{}\n\nOutput\n   the caller gets: {stdout}", text.trim_end());
        }
        visible(text.trim_end()).into_owned()
    };
    writeln!(std::io::stdout(), "{text}")?;
    Ok(ExitCode::SUCCESS)
}

fn as_json(
    program: &Program,
    with_tree: bool,
    opinions: &[(&str, &Opinion)],
    verdict: Decision,
) -> serde_json::Value {
    let facts = program.facts.iter().map(|fact| {
        let (mut value, (line, column)) = (json!(fact), program.position(fact.span.start));
        (value["line"], value["column"]) = (line.into(), column.into());
        value
    });
    let policies = opinions.iter().map(|(role, opinion)| {
        json!({
            "policy": opinion.policy,
            "role": role,
            "verdict": opinion.decision,
            "enforced": opinion.enforced,
            "seconds": opinion.elapsed.as_secs_f64(),
            "findings": opinion.findings,
            "printed": opinion.printed,
        })
    });
    let (facts, policies) = (Vec::from_iter(facts), Vec::from_iter(policies));
    let mut whole = json!({ "verdict": verdict, "facts": facts, "policies": policies });
    if with_tree {
        whole["tree"] = json!(program.tree());
    }
    whole
}

fn place(program: &Program, offset: u32) -> String {
    let (line, column) = program.position(offset);
    format!("{line:>4}:{column:<3}")
}

fn show_facts(out: &mut String, program: &Program) -> std::fmt::Result {
    for Fact { kind, name, usage, span, via, arguments, detail } in &program.facts {
        let (kind, usage) = (kind.as_str(), usage.as_str());
        write!(out, "{} {kind:<9} {usage:<6} {name}", place(program, span.start))?;
        if !arguments.is_empty() {
            let shown = arguments.iter().map(|argument| {
                let value = argument.literal.as_deref().unwrap_or("…");
                match argument.keyword.as_deref() {
                    None => value.into(),
                    Some(stars @ ("*" | "**")) => format!("{stars}{value}"),
                    Some(keyword) => format!("{keyword}={value}"),
                }
            });
            let [open, close] = if *detail == Some(Detail::Item) { ['[', ']'] } else { ['(', ')'] };
            write!(out, "{open}{}{close}", shown.collect::<Vec<_>>().join(", "))?;
        }
        detail.map_or(Ok(()), |detail| write!(out, "  ({})", detail.as_str()))?;
        if !via.is_empty() {
            write!(out, "  by way of {}", via.join(", "))?;
        }
        writeln!(out)?;
    }
    Ok(())
}

fn show_tree(out: &mut String, program: &Program) -> std::fmt::Result {
    writeln!(out, "\nTree")?;
    let mut depths = Vec::new();
    for node in program.tree() {
        let depth = node.parent.map_or(0, |parent| depths[parent as usize] + 1);
        depths.push(depth);
        write!(out, "{} {}", place(program, node.span.start), "  ".repeat(depth))?;
        if node.parent.is_some() {
            write!(out, "{}: ", node.field)?;
        }
        let value = node.value.as_ref().map(|value| format!(" {value}")).unwrap_or_default();
        writeln!(out, "{}{value}", node.kind.as_str())?;
    }
    Ok(())
}

fn show_opinions(out: &mut String, opinions: &[(&str, &Opinion)]) -> std::fmt::Result {
    writeln!(out, "\nPolicies")?;
    let width = opinions.iter().map(|(_, opinion)| opinion.policy.len()).max().unwrap_or(0);
    for (role, opinion) in opinions {
        let Opinion { policy, elapsed, .. } = opinion;
        let note = if opinion.enforced { "" } else { "  (monitor mode: not enforced)" };
        let verdict = opinion.decision.as_str();
        writeln!(out, "   {policy:<width$}  {role:<9}  {verdict:<5}  {elapsed:>7.0?}{note}")?;
        for found in &opinion.findings {
            writeln!(
                out,
                "     {}:{} {}: {}",
                found.line, found.column, found.rule, found.message
            )?;
            if !found.help.is_empty() {
                writeln!(out, "       help: {}", found.help)?;
            }
        }
        for line in opinion.printed.lines() {
            writeln!(out, "     printed: {line}")?;
        }
    }
    Ok(())
}
