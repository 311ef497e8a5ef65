//! One connection to an MCP server, and the process behind it.

use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Shared};
use reqwest::header::HeaderMap;
use rmcp::model::{ClientConfig, ClientRequest, Implementation, PingRequest, ProtocolVersion};
use rmcp::service::{ClientInitializeError, RunningService};
use rmcp::transport::StreamableHttpClientTransport;
use rmcp::transport::async_rw::AsyncRwTransport;
use rmcp::transport::streamable_http_client::StreamableHttpClientTransportConfig;
use rmcp::{ClientLifecycleMode, ClientServiceExt, RoleClient, ServiceError};
use tokio::time::timeout;
use tokio_util::sync::{CancellationToken, DropGuard};
use url::Url;

use crate::tools::configured::process::{Pipes, Program, quoting};
use crate::tools::configured::secrets::Secrets;
use crate::tools::configured::web;

/// How long a server may take to exit once its input is closed.
const EXIT_GRACE: Duration = Duration::from_millis(500);
/// How long a server may take to show that it is not stuck.
const PING_TIMEOUT: Duration = Duration::from_secs(2);

/// Where a server is.
pub enum Endpoint {
    Stdio(Arc<Program>),
    Http { url: Url, headers: HeaderMap, secrets: Secrets },
}

/// Dropping it kills the server's process.
pub struct Connection {
    pub service: RunningService<RoleClient, ClientConfig>,
    child: Option<Child>,
}

struct Child {
    /// How the process ended.
    ending: Shared<BoxFuture<'static, String>>,
    kill: DropGuard,
}

impl Endpoint {
    pub async fn connect(&self, max_bytes: usize) -> Result<Connection, String> {
        let newest_first = ClientLifecycleMode::Auto {
            preferred_versions: vec![ProtocolVersion::LATEST],
            legacy_version: Some(ProtocolVersion::LATEST_WITH_INITIALIZE),
        };
        match self.connect_by(newest_first, max_bytes).await {
            Ok(connection) => Ok(connection),
            // Some older servers exit on any first message but `initialize`.
            Err(_) => self.connect_by(ClientLifecycleMode::Initialize, max_bytes).await,
        }
    }

    async fn connect_by(
        &self,
        lifecycle: ClientLifecycleMode,
        max_bytes: usize,
    ) -> Result<Connection, String> {
        let mut client = ClientConfig::default();
        client.client_info = Implementation::new("codeward", env!("CARGO_PKG_VERSION"));
        if matches!(lifecycle, ClientLifecycleMode::Initialize) {
            client.protocol_version = ProtocolVersion::LATEST_WITH_INITIALIZE;
        }
        let (service, child) = match self {
            Self::Stdio(program) => {
                let (child, stdout, stdin) = Child::spawn(program.clone())?;
                let transport =
                    AsyncRwTransport::new(stdout, stdin).with_max_line_length(max_bytes);
                (client.serve_with_lifecycle(transport, lifecycle).await, Some(child))
            }
            Self::Http { url, headers, .. } => {
                let http = web::client_for(url).default_headers(headers.clone());
                let settings = StreamableHttpClientTransportConfig::with_uri(url.as_str())
                    .max_concurrent_requests(256)
                    .max_sse_event_size(max_bytes)
                    .max_json_response_size(max_bytes);
                let http = http.build().map_err(web::explain)?;
                let transport = StreamableHttpClientTransport::with_client(http, settings);
                (client.serve_with_lifecycle(transport, lifecycle).await, None)
            }
        };
        match service {
            Ok(service) => Ok(Connection { service, child }),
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
        let (mut process, Pipes { stdin, stdout, stderr }) = program.spawn()?;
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
