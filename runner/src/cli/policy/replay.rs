//! `codeward policy replay`

use std::fs::File;
use std::io::{self, BufReader, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result};
use codeward::reload::PolicySets;
use codeward::text::visible;
use codeward::workbench::replay::Replay;

use crate::cli::Options;

const EXAMPLES: &str = "\
Examples:
  codeward policy replay audit.jsonl --config next.toml
  zcat audit.jsonl.2.gz | codeward policy replay - audit.jsonl.1 audit.jsonl --config next.toml

Exit codes:
  0 every verdict stands   1 some verdict changes
  2 a line was skipped, or a log or the configuration cannot be used";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// Audit logs, oldest first; - is standard input
    #[arg(required = true, value_name = "LOG")]
    logs: Vec<PathBuf>,
    /// Print the report as JSON
    #[arg(long)]
    json: bool,
}

pub fn run(args: Args, options: &Options) -> Result<ExitCode> {
    let mut replay = Replay::new(PolicySets::load(&options.config()?)?);
    for path in &args.logs {
        let name = path.to_string_lossy();
        if name == "-" {
            replay.read("standard input", io::stdin().lock())?;
        } else {
            let file = File::open(path).with_context(|| format!("cannot read {name}"))?;
            replay.read(&name, BufReader::with_capacity(1 << 16, file))?;
        }
    }
    let report = replay.finish();
    for skipped in &report.skipped_lines {
        writeln!(io::stderr(), "error: skipped {}", visible(skipped)).ok();
    }
    let text = if args.json { serde_json::to_string(&report)? + "\n" } else { report.to_string() };
    io::stdout().write_all(text.as_bytes())?;
    Ok(ExitCode::from(if report.skipped > 0 { 2 } else { u8::from(!report.is_unchanged()) }))
}
