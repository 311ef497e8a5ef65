//! Runs programs through the library and times them. The benchmark drives this.
//!
//! `timed CONFIG` reads a [`Batch`] from each line, and answers with `[seconds, outcomes]`.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Instant;

use anyhow::{Context, Result};
use codeward::config::Config;
use codeward::outcome::Outcome;
use codeward::{GivenFile, Host, Json, Request, Runner};
use futures_util::future::try_join_all;
use serde::Deserialize;
use tokio::io::{AsyncBufReadExt, BufReader};

#[derive(Deserialize)]
struct Batch {
    programs: Vec<String>,
    /// One after another in a session, instead of all at once.
    in_session: bool,
    files: Vec<GivenFile>,
    inputs: BTreeMap<String, Json>,
}

/// Has no tools and approves nothing, as the trait's defaults say.
struct Nobody;

impl Host for Nobody {}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let config = std::env::args_os().nth(1).context("usage: timed CONFIG")?;
    let runner = Runner::start(Config::load(config)?).await?;
    let mut lines = BufReader::new(tokio::io::stdin()).lines();
    while let Some(line) = lines.next_line().await? {
        let batch = serde_json::from_str(&line)?;
        let start = Instant::now();
        let outcomes = run(&runner, batch).await?;
        println!("{}", serde_json::to_string(&(start.elapsed().as_secs_f64(), outcomes))?);
    }
    runner.drain().await;
    Ok(())
}

async fn run(runner: &Runner, batch: Batch) -> Result<Vec<Outcome>> {
    let execute = |code, session| {
        let (files, inputs) = (batch.files.clone(), batch.inputs.clone());
        let request = Request { code, session, files, inputs, ..Request::default() };
        runner.execute(request, Arc::new(Nobody))
    };
    if !batch.in_session {
        return Ok(try_join_all(batch.programs.into_iter().map(|code| execute(code, None))).await?);
    }
    let session = runner.open_session(None)?;
    let mut outcomes = Vec::new();
    for code in batch.programs {
        outcomes.push(execute(code, Some(session.clone())).await?);
    }
    runner.close_session(&session, None)?;
    Ok(outcomes)
}
