//! `codeward policy test`.

use std::io::{BufWriter, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use codeward::reload::PolicySets;
use codeward::text::visible;
use codeward::workbench::{COMPONENT_FILE, Harness, Junit, Project, Target, case_files};

use crate::cli::Options;

#[derive(clap::Args)]
#[command(after_help = r#"Cases are in DIR/cases.toml and DIR/cases/*.toml:
  [[case]]
  name = "a long pause"
  code = "import time\ntime.sleep(60)"
  verdict = "deny"
  findings = [{ rule = "long-sleep", line = 2 }]

A folder with cases and no policy tests the policies of --config together.
Exits with 1 if a case fails, a rewrite slips through, or there is no case."#)]
pub struct Args {
    #[arg(default_value = ".")]
    dir: PathBuf,
    /// Run only the cases whose name holds this text
    #[arg(long, value_name = "TEXT")]
    filter: Option<String>,
    /// Also rewrite each denied case through aliases, and report what slips through
    #[arg(long)]
    mutate: bool,
    /// Fail if a declared rule is fired by no case
    #[arg(long, conflicts_with = "filter")]
    require_coverage: bool,
    /// Write the results as JUnit XML
    #[arg(long, value_name = "FILE")]
    junit: Option<PathBuf>,
    /// Test this component, in place of the folder's own
    #[arg(long, value_name = "FILE")]
    component: Option<PathBuf>,
    /// Also list the cases that pass
    #[arg(long, short)]
    verbose: bool,
}

#[derive(Default)]
struct Tally {
    passed: usize,
    failed: usize,
    rewrites: usize,
    slipped: usize,
}

pub fn run(args: Args, options: &Options) -> Result<ExitCode> {
    let project = Project::open(&args.dir)?;
    let files = case_files(&args.dir)?;
    let mut junit = args.junit.as_ref().map(|_| Junit::new()).transpose()?;
    let out = &mut BufWriter::new(std::io::stdout());
    let mut passed = false;
    if files.is_empty() {
        let folder = args.dir.display().to_string();
        writeln!(out, "FAILED: no cases in {0}/cases.toml or {0}/cases/", visible(&folder))?;
    } else {
        let mut harness = Harness::new(target(&args, &project, options)?);
        harness.filter = args.filter.clone().unwrap_or_default();
        harness.mutate = args.mutate;
        let (mut tally, start) = (Tally::default(), Instant::now());
        for file in &files {
            run_file(&args, &mut harness, file, &mut tally, junit.as_mut(), out)?;
        }
        passed = summarise(&args, &harness, &tally, start, out)?;
        if passed && args.component.is_none() && project.is_stale()? {
            writeln!(
                out,
                "This source is not yet in {COMPONENT_FILE}: run `codeward policy build`."
            )?;
        }
    }
    if let Some((junit, path)) = junit.zip(args.junit) {
        junit
            .save(project.name(), &path)
            .with_context(|| format!("cannot write {}", path.display()))?;
    }
    out.flush()?;
    Ok(if passed { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn target(args: &Args, project: &Project, options: &Options) -> Result<Target> {
    let component = match &args.component {
        Some(path) => Some(project.load(path.clone())?),
        None => project.component()?,
    };
    if let Some(component) = component {
        return Ok(Target::Policy(component.into()));
    }
    let config = options.config()?;
    ensure!(
        config.file.is_some(),
        "{} holds no policy; name one with --component, or a configuration with --config",
        args.dir.display()
    );
    Ok(Target::Configured(PolicySets::load(&config)?))
}

fn run_file(
    args: &Args,
    harness: &mut Harness,
    path: &Path,
    tally: &mut Tally,
    mut junit: Option<&mut Junit>,
    out: &mut impl Write,
) -> Result<()> {
    let file = path.display().to_string();
    harness.run_file(path, |result| {
        tally.rewrites += result.rewrites;
        tally.slipped += result.slipped.len();
        if !result.passed() {
            tally.failed += 1;
            let account = result.account().replace('\n', "\n    ");
            let text = format!("FAIL {} ({file})\n    {}\n", result.name, account.trim_end());
            writeln!(out, "{}", visible(&text))?;
            out.flush()?;
        } else {
            tally.passed += 1;
            if args.verbose {
                writeln!(out, "ok   {}", visible(&result.name))?;
            }
        }
        Ok(junit.as_mut().map_or(Ok(()), |junit| junit.add(&file, &result))?)
    })
}

/// Returns whether the whole run passed.
fn summarise(
    args: &Args,
    harness: &Harness,
    &Tally { passed, failed, rewrites, slipped }: &Tally,
    start: Instant,
    out: &mut impl Write,
) -> Result<bool> {
    if passed + failed == 0 {
        match &args.filter {
            Some(filter) => writeln!(out, "FAILED: no cases have {filter:?} in their name")?,
            None => writeln!(out, "FAILED: no cases; each is a [[case]] table")?,
        }
        return Ok(false);
    }
    let unfired: Vec<_> = harness.unfired().filter(|_| args.filter.is_none()).collect();
    if !unfired.is_empty() {
        writeln!(out, "Rules that no passing case fires:")?;
        for (policy, rule) in &unfired {
            writeln!(out, "    {rule} ({})", visible(policy))?;
        }
    }
    if args.mutate {
        writeln!(out, "{rewrites} rewrites tried, {slipped} slipped through")?;
    }
    let ok = failed == 0 && (unfired.is_empty() || !args.require_coverage);
    writeln!(
        out,
        "{}: {passed} passed, {failed} failed; {} decisions in {:.1?}",
        if ok { "ok" } else { "FAILED" },
        harness.decisions(),
        start.elapsed()
    )?;
    Ok(ok)
}
