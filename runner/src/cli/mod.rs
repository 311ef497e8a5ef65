//! The command line: thin front doors over the library.

mod options;
mod policy;

use std::io::Write;
use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};
use codeward::text::visible;

pub use options::Options;

const EXAMPLES: &str = "\
Examples:
  codeward run -c 'print(6 * 7)'
  codeward run report.py --mount data:/input --json
  codeward check *.py
  codeward serve --config codeward.toml
  codeward policy new my-rules

Exit codes:
  0 ok   1 the code failed or hit a limit   2 bad usage, configuration or runner fault
  3 denied   4 not approved";

/// Runs model-written Python in a kernel-confined CPython, under WebAssembly policies.
#[derive(Parser)]
#[command(name = "codeward", version, after_help = EXAMPLES)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    options: Options,
}

#[derive(Subcommand)]
enum Command {
    /// Write, build, test and explain policies
    Policy(policy::Args),
    /// Print a completion script for a shell
    #[command(after_help = "Example:\n  source <(codeward completions bash)")]
    Completions { shell: clap_complete::Shell },
}

pub fn main() -> ExitCode {
    let Cli { command, options } = Cli::parse();
    let ended = match command {
        Command::Policy(args) => policy::run(args, &options),
        Command::Completions { shell } => completions(shell),
    };
    ended.unwrap_or_else(|error| {
        if !is_closed_pipe(&error) {
            let _ = writeln!(std::io::stderr(), "error: {}", visible(&format!("{error:#}")));
        }
        ExitCode::from(2)
    })
}

/// As in `codeward ... | head`, where the reader has seen enough and wants no complaint.
fn is_closed_pipe(error: &anyhow::Error) -> bool {
    let kind = error.downcast_ref::<std::io::Error>().map(std::io::Error::kind);
    kind == Some(std::io::ErrorKind::BrokenPipe) && error.chain().count() == 1
}

fn completions(shell: clap_complete::Shell) -> anyhow::Result<ExitCode> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "codeward", &mut script);
    std::io::stdout().write_all(&script)?;
    Ok(ExitCode::SUCCESS)
}
