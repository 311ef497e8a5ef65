//! One connection to an MCP server, and the process behind it.

use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Shared};
use reqwest::header::HeaderMap;
use rmcp::model::{
    ClientConfig, ClientRequest, Implementation, PingRequest, ProtocolVersion, SubscriptionFilter,
};
use rmcp::service::{ClientInitializeError, NotificationContext, RunningService};
use rmcp::transport::StreamableHttpClientTransport;
use rmcp::transport::async_rw::AsyncRwTransport;
use rmcp::transport::streamable_http_client::StreamableHttpClientTransportConfig;
use rmcp::{ClientHandler, ClientLifecycleMode, ClientServiceExt, Peer, RoleClient, ServiceError};
use tokio::sync::Notify;
use tokio::time::timeout;
use tokio_util::sync::{CancellationToken, DropGuard};
use url::Url;

use super::integers;
use super::poster::Poster;
use crate::tools::configured::answer::Bounds;
use crate::tools::configured::process::{Pipes, Program, quoting};
use crate::tools::configured::secrets::Secrets;
use crate::web;

/// How long a server may take to exit once its input is closed.
const EXIT_GRACE: Duration = Duration::from_millis(500);
/// How long a server may take to show that it is not stuck.
const PING_TIMEOUT: Duration = Duration::from_secs(2);
const RESUBSCRIBE_PAUSE: Duration = Duration::from_secs(2);

/// Where a server is.
pub enum Endpoint {
    Stdio(Arc<Program>),
    Http { url: Url, headers: HeaderMap, secrets: Secrets },
}

/// Dropping it kills the server's process.
pub struct Connection {
    pub service: RunningService<RoleClient, Listener>,
    child: Option<Child>,
}

/// Our side of the connection, which serves no request and passes on one piece of news.
pub struct Listener {
    about: ClientConfig,
    changed: Arc<Notify>,
}

impl ClientHandler for Listener {
    fn get_info(&self) -> ClientConfig {
        self.about.clone()
    }

    async fn on_tool_list_changed(&self, _: NotificationContext<RoleClient>) {
        self.changed.notify_one();
    }
}

/// Since revision 2026-07-28, a server tells of changed tools only those who subscribe.
async fn subscribe(server: Peer<RoleClient>, changed: Arc<Notify>) {
    let wanted = || SubscriptionFilter::builder().tools_list_changed().build();
    while !server.is_transport_closed() {
        match server.listen(wanted()).await {
            Ok(mut news) => {
                // Something may have changed while nobody was subscribed.
                changed.notify_one();
                while let Ok(Some(_)) = news.next().await {
                    changed.notify_one();
                }
            }
            Err(ServiceError::McpError(_)) => break,
            Err(_) => {}
        }
        tokio::time::sleep(RESUBSCRIBE_PAUSE).await;
    }
}

struct Child {
    /// How the process ended.
    ending: Shared<BoxFuture<'static, String>>,
    kill: DropGuard,
}

impl Endpoint {
    /// `changed` is told whenever the server's tools may have changed.
    pub async fn connect(
        &self,
        bounds: Bounds,
        changed: &Arc<Notify>,
    ) -> Result<Connection, String> {
        let newest_first = ClientLifecycleMode::Auto {
            preferred_versions: vec![ProtocolVersion::LATEST],
            legacy_version: Some(ProtocolVersion::LATEST_WITH_INITIALIZE),
        };
        match self.connect_by(newest_first, bounds, changed).await {
            Ok(connection) => Ok(connection),
            // Some older servers exit on any first message but `initialize`.
            Err(_) => self.connect_by(ClientLifecycleMode::Initialize, bounds, changed).await,
        }
    }

    async fn connect_by(
        &self,
        lifecycle: ClientLifecycleMode,
        bounds: Bounds,
        changed: &Arc<Notify>,
    ) -> Result<Connection, String> {
        let mut about = ClientConfig::default();
        about.client_info = Implementation::new("codeward", env!("CARGO_PKG_VERSION"));
        if matches!(lifecycle, ClientLifecycleMode::Initialize) {
            about.protocol_version = ProtocolVersion::LATEST_WITH_INITIALIZE;
        }
        let (client, max_bytes) =
            (Listener { about, changed: changed.clone() }, bounds.output_bytes);
        let (service, child) = match self {
            Self::Stdio(program) => {
                let (child, stdout, stdin) = Child::spawn(program.clone())?;
                let stdout = integers::marking(stdout, max_bytes);
                let transport =
                    AsyncRwTransport::new(stdout, stdin).with_max_line_length(max_bytes);
                (client.serve_with_lifecycle(transport, lifecycle).await, Some(child))
            }
            Self::Http { url, headers, .. } => {
                let http = web::client_for(url).default_headers(headers.clone());
                let settings = StreamableHttpClientTransportConfig::with_uri(url.as_str())
                    .max_concurrent_requests(256);
                let http = http.build().map_err(web::explain)?;
                let poster = Poster { client: http, bounds, changed: changed.clone() };
                let transport = StreamableHttpClientTransport::with_client(poster, settings);
                (client.serve_with_lifecycle(transport, lifecycle).await, None)
            }
        };
        match service {
            Ok(service) => {
                if let Some(server) = service.peer_info()
                    && !server.protocol_version.has_initialize()
                    && server
                        .capabilities
                        .tools
                        .as_ref()
                        .is_some_and(|it| it.list_changed == Some(true))
                {
                    tokio::spawn(subscribe(service.peer().clone(), changed.clone()));
                }
                Ok(Connection { service, child })
            }
            Err(error) => Err(match (Child::ending(&child).await, error) {
                (Some(ending), _) => ending,
                (None, ClientInitializeError::TransportError { error, .. }) => {
                    web::explain(anyhow::Error::from_boxed(error.error))
                }
                (None, error) => error.to_string(),
            }),
        }
    }

    pub fn secrets(&self) -> &Secrets {
        match self {
            Self::Stdio(program) => &program.secrets,
            Self::Http { secrets, .. } => secrets,
        }
    }
}

impl Child {
    fn spawn(
        program: Arc<Program>,
    ) -> Result<(Self, tokio::process::ChildStdout, tokio::process::ChildStdin), String> {
        let (mut process, Pipes { stdin, stdout, stderr }) = program.spawn(Vec::new())?;
        let unwanted = CancellationToken::new();
        let kill = unwanted.clone().drop_guard();
        let watching = tokio::spawn(async move {
            let exit = async {
                unwanted.run_until_cancelled(process.wait()).await;
                process.kill();
                process.wait().await
            };
            let (status, last_words) = tokio::join!(exit, program.last_words(stderr));
            let status = status.map_or_else(|error| error, |status| status.to_string());
            quoting(format!("its process ended ({status})"), &last_words)
        });
        let ending = watching.map(Result::unwrap_or_default).boxed().shared();
        Ok((Self { ending, kill }, stdout, stdin))
    }

    async fn ending(child: &Option<Self>) -> Option<String> {
        timeout(EXIT_GRACE, child.as_ref()?.ending.clone()).await.ok()
    }
}

impl Connection {
    pub fn is_closed(&self) -> bool {
        self.service.is_transport_closed()
    }

    /// How the server's process ended, if it has one and that has ended.
    pub async fn ending(&self) -> Option<String> {
        Child::ending(&self.child).await
    }

    /// Whether the server's process has stopped answering. An error is an answer.
    pub async fn is_stuck(&self) -> bool {
        let ping = self.service.send_request(ClientRequest::PingRequest(PingRequest::default()));
        self.child.is_some()
            && !matches!(
                timeout(PING_TIMEOUT, ping).await,
                Ok(Ok(_) | Err(ServiceError::McpError(_)))
            )
    }

    /// Closes the connection, and kills a process that does not then exit.
    pub async fn close(mut self) {
        let _ = self.service.close_with_timeout(EXIT_GRACE).await;
        self.ending().await;
        if let Some(Child { ending, kill }) = self.child {
            drop(kill);
            let _ = timeout(EXIT_GRACE, ending).await;
        }
    }
}
