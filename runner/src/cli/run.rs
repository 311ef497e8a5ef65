//! `codeward run`

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;

use anyhow::{Result, ensure};
use codeward::{Config, Content, GivenFile, Json, Outcome, Request, Runner};

use super::saved::Output;
use super::source::Source;
use super::terminal::{self, Terminal};
use super::{Options, report, signals};

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  codeward run -c 'print(6 * 7)'
  codeward run report.py --mount data:/input --timeout 120
  codeward run report.py --file sales.csv --input year=2026
  echo 'sum(range(10))' | codeward run --json")]
pub struct Args {
    /// A Python file, or - for standard input
    #[arg(default_value = "-")]
    file: PathBuf,
    /// The code itself
    #[arg(short, value_name = "CODE", conflicts_with = "file", allow_hyphen_values = true)]
    code: Option<String>,
    /// Put a copy of a file in the code's working directory, under its own name or under NAME
    #[arg(long = "file", value_name = "[NAME=]PATH")]
    files: Vec<PathBuf>,
    /// Set a variable of the code
    #[arg(long = "input", value_name = "NAME=JSON", value_parser = input)]
    inputs: Vec<(String, Json)>,
    /// Print the outcome as one line of JSON, with the files that fit the limits; larger ones are saved
    #[arg(long)]
    json: bool,
    /// Answer yes to every request for approval
    #[arg(long)]
    approve: bool,
    /// The time limit [default: limits.timeout_seconds, or 30]
    #[arg(long, value_name = "SECONDS")]
    timeout: Option<f64>,
}

pub fn run(args: Args, options: &Options) -> Result<ExitCode> {
    let mut config = options.config()?;
    config.limits.timeout_seconds = args.timeout.unwrap_or(config.limits.timeout_seconds);
    let source =
        args.code.map_or_else(|| Source::read(&args.file), |code| Ok(Source::given(code)))?;
    let output = Output::new()?;
    let mut inputs = BTreeMap::new();
    for (name, value) in args.inputs {
        ensure!(inputs.insert(name.clone(), value).is_none(), "the input {name:?} is given twice");
    }
    let request = Request {
        code: source.code.clone(),
        files: args.files.into_iter().map(given_file).collect(),
        inputs,
        stream: !args.json,
        output_folder: Some(output.folder()),
        ..Request::default()
    };
    super::block_on(async {
        let runner = Runner::start_once(config).await?;
        if !args.json {
            explain_mounts(&runner);
        }
        signals::cancel_on_interrupt(request.cancel.clone())?;
        let host = Arc::new(Terminal { approve_all: args.approve, cancel: request.cancel.clone() });
        let reported = async {
            let mut outcome = runner.execute(request, host).await?;
            if args.json {
                output.inline(&mut outcome.files, &runner.config().limits);
            }
            output.publish(&mut outcome.files);
            match args.json {
                true => report::json(&outcome)?,
                false => show(&source, &outcome, runner.config())?,
            }
            Ok(report::exit_code(outcome.status))
        };
        let reported = reported.await;
        runner.drain().await;
        // The process is about to end, which frees the policies' memory sooner.
        std::mem::forget(runner);
        reported
    })
}

/// A path that exists is taken whole, even with `=` in it.
fn given_file(argument: PathBuf) -> GivenFile {
    let named = argument.to_str().filter(|_| !argument.exists()).and_then(|it| it.split_once('='));
    let (path, host) = match named {
        Some((name, host)) => (name.into(), host.into()),
        None => (argument.file_name().unwrap_or_default().to_string_lossy().into(), argument),
    };
    GivenFile { path, content: Content::Host(host) }
}

fn input(text: &str) -> Result<(String, Json), String> {
    let (name, value) = text.split_once('=').ok_or("expected NAME=JSON")?;
    let not_json = |error| format!("the value is not JSON ({error}); text needs double quotes");
    Ok((name.into(), serde_json::from_str(value).map_err(not_json)?))
}

fn explain_mounts(runner: &Runner) {
    if let Some(cause) = &runner.confinement().namespaces_refused {
        for mount in &runner.config().mounts {
            let host = std::path::absolute(&mount.host).unwrap_or_else(|_| mount.host.clone());
            report::note(&format!(
                "note: code finds {} at {} ({cause})",
                mount.path,
                host.display()
            ));
        }
    }
}

fn show(source: &Source, outcome: &Outcome, config: &Config) -> Result<()> {
    report::findings(source, &outcome.findings);
    let limits = &config.limits;
    for (cut, name, limit) in [
        (outcome.stdout_truncated, "stdout_bytes", limits.stdout_bytes),
        (outcome.stderr_truncated, "stderr_bytes", limits.stderr_bytes),
    ] {
        if cut {
            report::note(&format!("\nnote: the output was cut at {name} ({limit})"));
        }
    }
    outcome.error.iter().for_each(report::error);
    outcome.files.iter().for_each(super::saved::announce);
    if let Some(result) = &outcome.result {
        let text = result.to::<String>().unwrap_or_else(|_| result.as_str().into());
        // Standard output stays exactly what the code printed, if it printed anything.
        match outcome.stdout.as_bytes().last() {
            None => terminal::write(std::io::stdout(), &format!("{text}\n"))?,
            Some(b'\n') => report::note(&format!("result: {text}")),
            Some(_) => report::note(&format!("\nresult: {text}")),
        }
    }
    Ok(())
}
