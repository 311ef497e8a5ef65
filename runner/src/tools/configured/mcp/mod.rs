//! The tools of another MCP server, made callable from code.

mod connection;
mod integers;
mod poster;
mod roster;
mod server;
mod thread;
mod tool;

use std::sync::Arc;

use anyhow::{Result, bail};
use tokio::sync::watch;

use self::connection::Endpoint;
pub use self::roster::Listed;
use self::roster::Roster;
pub use self::server::Server;
pub use self::tool::RemoteTool;
use super::answer::Bounds;
use super::process::{Program, start_folder};
use super::secrets::Secrets;
use crate::config::{Config, McpTools};
use crate::web;

/// The server, and its tools as they change. There are none until it has been reached.
pub async fn start(
    name: &str,
    declared: &McpTools,
    config: &Config,
) -> Result<(Arc<Server>, watch::Receiver<Option<Listed>>)> {
    let bounds = Bounds::new(declared.timeout_seconds, declared.output_bytes);
    let start = Bounds::new(declared.start_timeout_seconds, declared.output_bytes);
    let server = Arc::new(Server::new(name, endpoint(declared, config)?, bounds, start)?);
    let mut roster = Roster::new(server.clone(), declared.clone());
    let first = match server.list().await {
        Ok(listed) => {
            roster.check_names(&listed)?;
            Some(roster.read(&listed))
        }
        Err(cause) if declared.required => bail!(cause),
        Err(cause) => {
            roster.report_failure(&cause);
            None
        }
    };
    let (sender, receiver) = watch::channel(first);
    server.thread.spawn(roster.follow(sender));
    Ok((server, receiver))
}

fn endpoint(declared: &McpTools, config: &Config) -> Result<Endpoint> {
    let Some(url) = &declared.url else {
        let folder = start_folder(config, &declared.working_directory);
        return Ok(Endpoint::Stdio(Arc::new(Program::new(&declared.argv, &declared.env, folder)?)));
    };
    let mut secrets = Secrets::default();
    let headers = web::headers(&declared.headers, config, |secret| secrets.add(secret))?;
    Ok(Endpoint::Http { url: web::parse_url(url)?, headers, secrets })
}
