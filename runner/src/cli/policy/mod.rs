//! `codeward policy`: the policy author's workbench.

mod calls;
mod explain;
mod replay;
mod test;

use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::Result;
use codeward::policy::BUILTIN_NAMES;
use codeward::text::visible;
use codeward::workbench::{COMPONENT_FILE, Language, Project};

use super::Options;

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  codeward policy new team-rules
  codeward policy test team-rules --mutate
  codeward policy build team-rules
  codeward policy explain script.py --config codeward.toml")]
pub struct Args {
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Write a working policy, with cases, in a new folder
    #[command(after_help = "Example:\n  codeward policy new team-rules --language python")]
    New {
        dir: PathBuf,
        /// What to write it in
        #[arg(long, value_enum, default_value_t = Language::Rust)]
        language: Language,
    },
    /// Build a policy's component, DIR/policy.wasm
    #[command(after_help = "Example:\n  codeward policy build team-rules")]
    Build {
        #[arg(default_value = ".")]
        dir: PathBuf,
    },
    /// Run a policy's cases
    Test(test::Args),
    /// Show the facts of a program, and each policy's verdict and time
    Explain(explain::Args),
    /// Decide the runs of an audit log again, and show which verdicts change
    Replay(replay::Args),
}

pub fn run(args: Args, options: &Options) -> Result<ExitCode> {
    match args.command {
        Command::New { dir, language } => new(&dir, language),
        Command::Build { dir } => build(&dir),
        Command::Test(args) => test::run(args, options),
        Command::Explain(args) => explain::run(args, options),
        Command::Replay(args) => replay::run(args, options),
    }
}

fn new(dir: &Path, language: Language) -> Result<ExitCode> {
    Project::create(dir, language)?;
    let source = dir.join(if language == Language::Rust { "src/lib.rs" } else { "policy.py" });
    let (source, cases) = (source.display(), dir.join("cases.toml"));
    say(&format!(
        "Wrote a policy in {source}, and its cases in {}.\n\
         `codeward policy test` runs the cases, and `codeward policy build` makes the component.",
        cases.display()
    ))
}

fn build(dir: &Path) -> Result<ExitCode> {
    let project = Project::open(dir)?;
    let component = project.build()?;
    let path = dir.join(COMPONENT_FILE).display().to_string();
    // Under a built-in's name it would replace that built-in, which nobody should do by accident.
    let prefix = if BUILTIN_NAMES.contains(&project.name()) { "team-" } else { "" };
    say(&format!(
        "Built {path}. To put it in force, add this to a configuration in this folder:\n\n\
         [policies.{prefix}{}]\ncomponent = {}\n# sha256 = \"{}\"",
        project.name(),
        toml::Value::from(&*path),
        component.sha256()
    ))
}

fn say(text: &str) -> Result<ExitCode> {
    writeln!(std::io::stdout(), "{}", visible(text))?;
    Ok(ExitCode::SUCCESS)
}
