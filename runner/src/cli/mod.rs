//! The command line: thin front doors over the library.

mod approvals;
mod assumed;
mod check;
mod doctor;
mod mcp;
mod options;
mod policy;
mod report;
mod run;
mod saved;
mod serve;
mod signals;
mod source;
mod terminal;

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
    /// Check code, and run it in a confined CPython
    Run(run::Args),
    /// Ask the policies about code, and run nothing
    Check(check::Args),
    /// Run many programs at once, over JSON-RPC on standard input and output
    Serve(serve::Args),
    /// Offer `execute_code` to agents, over the Model Context Protocol
    Mcp(mcp::Args),
    /// Read and answer the questions that need a reviewer
    Approvals(approvals::Args),
    /// Show the interpreter, the confinement and the policies in force
    Doctor(doctor::Args),
    /// Write, build, test and explain policies
    Policy(policy::Args),
    /// Print a completion script for a shell
    #[command(after_help = "Example:\n  source <(codeward completions bash)")]
    Completions { shell: clap_complete::Shell },
}

pub fn main() -> ExitCode {
    let Cli { command, options } = Cli::parse();
    codeward::memory::return_large_blocks_at_once();
    codeward::telemetry::init_logs();
    let ended = match command {
        Command::Run(args) => run::run(args, &options),
        Command::Check(args) => check::run(args, &options),
        Command::Serve(args) => serve::run(args, &options),
        Command::Mcp(args) => mcp::run(args, &options),
        Command::Approvals(args) => approvals::run(args),
        Command::Doctor(args) => doctor::run(args, &options),
        Command::Policy(args) => policy::run(args, &options),
        Command::Completions { shell } => completions(shell),
    };
    codeward::telemetry::flush_logs();
    ended.unwrap_or_else(|error| {
        if !is_closed_pipe(&error) {
            let _ = writeln!(std::io::stderr(), "error: {}", visible(&format!("{error:#}")));
        }
        ExitCode::from(2)
    })
}

/// Runs a command's work on one thread, where a message passes through without a wake-up.
fn block_on<T>(work: impl Future<Output = anyhow::Result<T>>) -> anyhow::Result<T> {
    block_on_threads(1, work)
}

fn block_on_threads<T>(
    threads: usize,
    work: impl Future<Output = anyhow::Result<T>>,
) -> anyhow::Result<T> {
    let mut builder = tokio::runtime::Builder::new_current_thread();
    if threads > 1 {
        builder = tokio::runtime::Builder::new_multi_thread();
        builder.worker_threads(threads);
    }
    let runtime = builder
        // Idle threads take work in turn, so with tokio's ten seconds, looking for a changed file
        // ten times a second would keep a hundred of them, each with its own cache of freed memory.
        .thread_keep_alive(std::time::Duration::from_secs(1))
        .enable_all()
        .build()?;
    let done = runtime.block_on(work);
    // Its threads must drop their tasks, which hold temporary folders. A lone one has done so, and
    // may have left another blocked in a read of standard input.
    runtime.shutdown_timeout(std::time::Duration::from_secs(if threads > 1 { 2 } else { 0 }));
    done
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
