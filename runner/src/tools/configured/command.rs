//! A tool that is a program: one process for each call, JSON in and JSON out.

use std::sync::Arc;

use anyhow::Result;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::sync::Semaphore;

use super::answer::{Bounds, parse_json};
use super::identity::Identity;
use super::process::{Pipes, Program, quoting, start_folder};
use crate::config::{CommandTool, Config};
use crate::json::Json;
use crate::offload;
use crate::tools::spec::ToolSpec;
use crate::tools::timeout::within;
use crate::tools::undelivered;

pub struct Command {
    program: Arc<Program>,
    bounds: Bounds,
    slots: Semaphore,
}

pub fn declare(name: &str, declared: &CommandTool, config: &Config) -> Result<(ToolSpec, Command)> {
    let folder = start_folder(config, &declared.working_directory);
    let command = Command {
        program: Program::new(&declared.argv, &declared.env, folder)?.into(),
        bounds: Bounds::new(declared.timeout_seconds, declared.output_bytes),
        slots: Semaphore::new(declared.concurrent_calls),
    };
    let spec = ToolSpec {
        timeout_seconds: None,
        checks_arguments: false,
        name: name.into(),
        description: declared.description.clone(),
        input_schema: declared.input_schema.as_ref().map(Json::of),
        output_schema: declared.output_schema.as_ref().map(Json::of),
        requires_approval: declared.requires_approval,
    };
    Ok((spec, command))
}

impl Command {
    pub async fn call(&self, arguments: Json, identity: &Identity) -> Result<Json, String> {
        let _slot = self.slots.acquire().await;
        within(self.bounds.timeout, self.run(arguments, identity)).await
    }

    async fn run(&self, arguments: Json, identity: &Identity) -> Result<Json, String> {
        let (program, told) = (self.program.clone(), identity.variables());
        let (mut process, Pipes { mut stdin, stdout, stderr }) =
            offload::on_lasting_thread(move || program.spawn(told)).await?;
        let feed = async move {
            // A program that needs no arguments may exit without reading them.
            let mut line = bytes::Buf::chain(arguments.as_str().as_bytes(), &b"\n"[..]);
            let _ = stdin.write_all_buf(&mut line).await;
            Ok(())
        };
        let collect = async {
            let mut answer = Vec::new();
            let mut stdout = stdout.take((self.bounds.output_bytes as u64).saturating_add(1));
            match stdout.read_to_end(&mut answer).await {
                Ok(size) if size > self.bounds.output_bytes => Err(self.bounds.too_large()),
                Ok(_) => Ok(answer),
                Err(error) => Err(format!("cannot read the command's answer: {error}")),
            }
        };
        let last_words = async { Ok(self.program.last_words(stderr).await) };
        let ((), answer, last_words, status) =
            tokio::try_join!(feed, collect, last_words, process.wait())?;
        if !status.success() {
            return Err(quoting(format!("the command failed ({status})"), &last_words));
        }
        if answer.trim_ascii().is_empty() {
            return Err(quoting(
                undelivered("the command printed nothing, which is not JSON"),
                &last_words,
            ));
        }
        let parsed = offload::if_large(answer.len(), move || parse_json(&answer)).await;
        parsed.map_err(|error| undelivered(format!("the command's answer is {error}")))
    }
}
