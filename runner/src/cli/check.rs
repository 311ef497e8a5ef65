//! `codeward check`

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use codeward::{Checker, Request, Status, Verdict};
use serde::Serialize;

use super::assumed::Assumed;
use super::source::Source;
use super::{Options, report};

#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  codeward check -c 'import subprocess'\n  codeward check *.py --json"
)]
pub struct Args {
    /// Python files, or - for standard input [default: -]
    #[arg(value_name = "FILE")]
    files: Vec<PathBuf>,
    /// The code itself
    #[arg(short, value_name = "CODE", conflicts_with = "files", allow_hyphen_values = true)]
    code: Option<String>,
    #[command(flatten)]
    assumed: Assumed,
    /// Print each verdict as one line of JSON
    #[arg(long)]
    json: bool,
}

/// With several files, each verdict says which it is about.
#[derive(Serialize)]
struct Named<'a> {
    #[serde(skip_serializing_if = "Option::is_none")]
    file: Option<&'a str>,
    #[serde(flatten)]
    verdict: &'a Verdict,
}

pub fn run(mut args: Args, options: &Options) -> Result<ExitCode> {
    if args.files.is_empty() && args.code.is_none() {
        args.files.push("-".into());
    }
    let config = options.config()?;
    super::block_on(async {
        let checker = Checker::start(config).await?;
        let checked = check_all(&checker, args).await;
        checker.shutdown().await;
        checked
    })
}

async fn check_all(checker: &Checker, args: Args) -> Result<ExitCode> {
    let assumed = args.assumed.request(checker);
    let several = args.files.len() > 1;
    let files = args.files.iter().map(|path| Source::read(path));
    let (mut worst, mut unreadable) = (Status::Ok, false);
    for source in args.code.map(|code| Ok(Source::given(code))).into_iter().chain(files) {
        let Ok(source) = source.inspect_err(|error| report::note(&format!("error: {error:#}")))
        else {
            unreadable = true;
            continue;
        };
        let request = Request { code: source.code.clone(), ..assumed.clone() };
        let verdict = checker.check(&request).await?;
        if args.json {
            report::json(&Named { file: several.then_some(&source.name), verdict: &verdict })?;
        } else {
            report::findings(&source, &verdict.findings);
            if let Some(error) = &verdict.error {
                let named = format!("File {:?}", source.name);
                report::note(error.traceback.replacen("File \"<code>\"", &named, 1).trim_end());
            }
        }
        if worst != Status::Denied && verdict.status != Status::Ok {
            worst = verdict.status;
        }
    }
    Ok(if unreadable { ExitCode::from(2) } else { report::exit_code(worst) })
}
