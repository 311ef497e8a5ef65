//! Tools that the configuration declares: commands, MCP servers and outbound HTTP.

mod answer;
mod command;
mod directory;
pub mod exact;
mod http;
mod identity;
mod mcp;
mod process;
mod secrets;

use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use anyhow::{Context, Result};
use futures_util::FutureExt;
use futures_util::future::{BoxFuture, join_all, ready, try_join_all};
use serde_json::json;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use self::directory::{Directory, Offer, Target};
pub use self::identity::Identity;
use self::process::{Program, start_folder};
use super::spec::ToolSpec;
use crate::config::{Config, Tools};
use crate::json::Json;

/// What a run under way is told of a tool that a swap has taken away.
pub const WITHDRAWN: &str = "it was removed or changed since this run began, and was not called";

/// Every configured tool, ready to be called.
#[derive(Default)]
pub struct ConfiguredTools {
    directory: Mutex<Directory>,
    sources: Vec<Arc<Source>>,
}

/// One table under `[tools]`. It outlives a swap that leaves the table as it was.
struct Source {
    key: String,
    declared: serde_json::Value,
    offer: Offer,
    server: Option<Arc<mcp::Server>>,
    /// Closed once it takes no more calls.
    calls: TaskTracker,
    stopping: CancellationToken,
}

impl ConfiguredTools {
    /// Checks each declaration, and starts the MCP servers to learn their tools.
    pub async fn start(config: &Config) -> Result<Self> {
        config.validate()?;
        Self::start_after(config, None).await
    }

    /// As [`Self::start`], but keeps whatever `previous` has that is declared as before.
    pub async fn start_after(config: &Config, previous: Option<&Self>) -> Result<Self> {
        let starting = declarations(config).into_iter().map(async |(kind, name, declared)| {
            let key = format!("tools.{kind}.{name}");
            let mut known = previous.iter().flat_map(|tools| &tools.sources);
            let same = |it: &&Arc<Source>| it.key == key && it.declared == declared;
            if let Some(source) = known.find(same).filter(|it| !it.calls.is_closed()) {
                return Ok(source.clone());
            }
            let (offer, server) = start_source(kind, name, config).await.context(key.clone())?;
            let (calls, stopping) = Default::default();
            anyhow::Ok(Arc::new(Source { key, declared, offer, server, calls, stopping }))
        });
        let sources = try_join_all(starting).await?;
        let offers = sources.iter().map(|source| (source.key.clone(), source.offer.clone()));
        let directory = Directory::new(offers.collect()).map_err(anyhow::Error::msg)?.into();
        Ok(Self { directory, sources })
    }

    fn directory(&self) -> MutexGuard<'_, Directory> {
        self.directory.lock().expect("not poisoned")
    }

    /// Takes no more calls for the tools whose tables `config` lacks.
    pub fn revoke_removed(&self, config: &Config) {
        let keys = declarations(config).into_iter();
        let keys: Vec<_> = keys.map(|(kind, name, _)| format!("tools.{kind}.{name}")).collect();
        self.sources
            .iter()
            .filter(|it| !keys.contains(&it.key))
            .for_each(|it| _ = it.calls.close());
    }

    /// Takes no more calls for what `next` does not share. The future lets the calls under way
    /// finish, and then ends the processes.
    pub fn retire(&self, next: &Self) -> impl Future<Output = ()> + use<> {
        let is_shared =
            |source: &Arc<Source>| next.sources.iter().any(|it| Arc::ptr_eq(it, source));
        let retired =
            self.sources.iter().filter(|source| !is_shared(source)).cloned().map(|source| {
                source.calls.close();
                async move {
                    source.calls.wait().await;
                    source.stop().await;
                }
            });
        join_all(retired).map(drop)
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

    /// The tools' declarations as they are now: the same allocation until they change.
    pub fn specs(&self) -> Arc<[ToolSpec]> {
        self.directory().specs()
    }

    /// Whether the tools of a server are missing, since it has not been reached yet.
    pub fn is_incomplete(&self) -> bool {
        self.directory().is_incomplete()
    }

    /// Whether a call would be made now, and not be refused as [`WITHDRAWN`].
    pub fn can_call(&self, name: &str) -> bool {
        self.callable(name).is_some()
    }

    fn callable(&self, name: &str) -> Option<(Arc<Source>, Target)> {
        let (place, target) = self.directory().find(name)?;
        Some((self.sources[place].clone(), target)).filter(|(source, _)| !source.calls.is_closed())
    }

    /// Calls a tool. Dropping the future abandons the call and ends its process.
    pub fn call(
        &self,
        name: &str,
        arguments: Json,
        identity: Identity,
    ) -> BoxFuture<'static, Result<Json, String>> {
        let Some((source, target)) = self.callable(name) else {
            return ready(Err(WITHDRAWN.into())).boxed();
        };
        let calls = source.calls.clone();
        Box::pin(calls.track_future(async move {
            let call = async {
                match &target {
                    Target::Command(command) => command.call(arguments, &identity).await,
                    Target::Mcp(tool) => tool.call(arguments, &identity).await,
                    Target::Http(fetcher) => fetcher.call(arguments, &identity).await,
                }
            };
            let answer = source.stopping.run_until_cancelled(call).await;
            answer.unwrap_or_else(|| Err("the runner is shutting down".into()))
        }))
    }

    /// Fails the calls under way, and ends every child process.
    pub async fn shutdown(&self) {
        join_all(self.sources.iter().map(|source| source.stop())).await;
    }
}

impl Source {
    async fn stop(&self) {
        self.stopping.cancel();
        self.calls.close();
        // A call that nobody polls any more ends its process when it is dropped.
        let _ = tokio::time::timeout(Duration::from_secs(1), self.calls.wait()).await;
        if let Some(server) = &self.server {
            server.stop().await;
        }
    }
}

/// Each table under `[tools]`: its kind, its name and its keys.
fn declarations(config: &Config) -> Vec<(&'static str, &str, serde_json::Value)> {
    let Tools { command, http, mcp } = &config.tools;
    let commands = command.iter().map(|(name, it)| ("command", &**name, json!(it)));
    let fetchers = http.iter().map(|(name, it)| ("http", &**name, json!(it)));
    let servers = mcp.iter().map(|(name, it)| ("mcp", &**name, json!(it)));
    commands.chain(fetchers).chain(servers).collect()
}

async fn start_source(
    kind: &str,
    name: &str,
    config: &Config,
) -> Result<(Offer, Option<Arc<mcp::Server>>)> {
    Ok(match kind {
        "command" => {
            let (spec, command) = command::declare(name, &config.tools.command[name], config)?;
            (Offer::One(spec, Target::Command(command.into())), None)
        }
        "http" => {
            let (spec, fetcher) = http::declare(name, &config.tools.http[name], config)?;
            (Offer::One(spec, Target::Http(fetcher.into())), None)
        }
        _ => {
            let (server, listed) = mcp::start(name, &config.tools.mcp[name], config).await?;
            (Offer::Server(listed), Some(server))
        }
    })
}
