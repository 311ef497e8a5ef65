//! Tools that the configuration declares: commands, MCP servers and outbound HTTP.

mod answer;
mod command;
pub mod exact;
mod http;
mod mcp;
mod process;
mod secrets;
mod web;

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use futures_util::future::{BoxFuture, join_all, try_join_all};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use self::process::{Program, start_folder};
use super::spec::ToolSpec;
use crate::config::Config;
use crate::json::Json;

/// Every configured tool, ready to be called.
#[derive(Default)]
pub struct ConfiguredTools {
    specs: Vec<ToolSpec>,
    targets: HashMap<String, Entry>,
    servers: Vec<Arc<mcp::Server>>,
    stopping: CancellationToken,
    calls: TaskTracker,
}

struct Entry {
    /// The table that declares the tool.
    key: String,
    target: Arc<Target>,
}

enum Target {
    Command(command::Command),
    Mcp(Arc<mcp::RemoteTool>),
    Http(Arc<http::Fetcher>),
}

impl ConfiguredTools {
    /// Checks each declaration, and starts the MCP servers to learn their tools.
    pub async fn start(config: &Config) -> Result<Self> {
        config.validate()?;
        let mut tools = Self::default();
        for (name, declared) in &config.tools.command {
            let key = format!("tools.command.{name}");
            let (spec, command) = command::declare(name, declared, config).context(key.clone())?;
            tools.add(key, spec, Target::Command(command))?;
        }
        for (name, declared) in &config.tools.http {
            let key = format!("tools.http.{name}");
            let (spec, fetcher) = http::declare(name, declared, config).context(key.clone())?;
            tools.add(key, spec, Target::Http(fetcher.into()))?;
        }
        let starting = config.tools.mcp.iter().map(|(name, declared)| async move {
            let key = format!("tools.mcp.{name}");
            let started = mcp::start(name, declared, config).await.context(key.clone())?;
            anyhow::Ok((key, started))
        });
        for (key, (server, listed)) in try_join_all(starting).await? {
            tools.servers.push(server);
            for (spec, tool) in listed {
                tools.add(key.clone(), spec, Target::Mcp(tool.into()))?;
            }
        }
        Ok(tools)
    }

    fn add(&mut self, key: String, spec: ToolSpec, target: Target) -> Result<()> {
        if let Some(first) = self.targets.get(&spec.name) {
            bail!(
                "the tool name {:?} comes from both {} and {key}: rename one, or give an MCP \
                 server a `prefix` or an `allow` list",
                spec.name,
                first.key
            );
        }
        self.targets.insert(spec.name.clone(), Entry { key, target: Arc::new(target) });
        self.specs.push(spec);
        Ok(())
    }

    /// The files that commands and MCP servers execute: each program, and each argument that
    /// names a file, as a script does. Code that could change one would run unconfined.
    pub fn programs(config: &Config) -> Vec<PathBuf> {
        let commands = config.tools.command.values().map(|c| (&c.argv, &c.working_directory));
        let servers = config.tools.mcp.values().map(|s| (&s.argv, &s.working_directory));
        commands
            .chain(servers)
            .flat_map(|(argv, folder)| Program::files(argv, &start_folder(config, folder)))
            .collect()
    }

    /// The tools' declarations.
    pub fn specs(&self) -> &[ToolSpec] {
        &self.specs
    }

    /// Calls a tool. Dropping the future abandons the call and ends its process.
    pub fn call(&self, name: &str, arguments: Json) -> BoxFuture<'static, Result<Json, String>> {
        let target = self.targets.get(name).map(|entry| entry.target.clone());
        let target = target.ok_or_else(|| format!("no tool is named {name:?}"));
        let stopping = self.stopping.clone();
        let call = async move {
            match &*target? {
                Target::Command(command) => command.call(arguments).await,
                Target::Mcp(tool) => tool.call(arguments).await,
                Target::Http(fetcher) => fetcher.call(arguments).await,
            }
        };
        Box::pin(self.calls.track_future(async move {
            let answer = stopping.run_until_cancelled(call).await;
            answer.unwrap_or_else(|| Err("the runner is shutting down".into()))
        }))
    }

    /// Fails the calls under way, and ends every child process.
    pub async fn shutdown(&self) {
        self.stopping.cancel();
        self.calls.close();
        // A call that nobody polls any more ends its process when it is dropped.
        let _ = tokio::time::timeout(Duration::from_secs(1), self.calls.wait()).await;
        join_all(self.servers.iter().map(|server| server.stop())).await;
    }
}
