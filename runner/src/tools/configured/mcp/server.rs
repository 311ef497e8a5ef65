//! An MCP server over time: it is started again when it has died or is stuck.

use std::sync::Arc;
use std::time::{Duration, Instant};

use rmcp::ServiceError;
use rmcp::model::{
    CallToolRequestParams, CallToolResult, ClientRequest, ListToolsRequest, PaginatedRequestParams,
};
use serde_json::{Value, json};
use tokio::sync::{Mutex, Notify};

use super::connection::{Connection, Endpoint};
use super::thread::Thread;
use crate::offload;
use crate::tools::configured::answer::Bounds;
use crate::tools::timeout::within;
use crate::web;

pub const FIRST_PAUSE: Duration = Duration::from_millis(100);
pub const LONGEST_PAUSE: Duration = Duration::from_secs(10);
const MAX_TOOLS: usize = 5000;

pub struct Server {
    pub name: String,
    pub endpoint: Endpoint,
    /// Told whenever the server's tools may have changed.
    pub changed: Arc<Notify>,
    bounds: Bounds,
    start: Bounds,
    state: Arc<Mutex<State>>,
    pub thread: Thread,
}

#[derive(Default)]
struct State {
    connection: Option<Arc<Connection>>,
    failure: Option<FailedStart>,
    was_connected: bool,
}

struct FailedStart {
    message: String,
    at: Instant,
    pause: Duration,
}

impl Server {
    pub fn new(
        name: &str,
        endpoint: Endpoint,
        bounds: Bounds,
        start: Bounds,
    ) -> std::io::Result<Self> {
        let thread = Thread::start()?;
        let (changed, state) = Default::default();
        Ok(Self { name: name.into(), endpoint, changed, bounds, start, state, thread })
    }

    /// Every page of the server's tools, as plain JSON: the library's type for a page is lost
    /// whole if one tool on it is odd.
    pub async fn list(self: &Arc<Self>) -> Result<Vec<Value>, String> {
        let connection = self.connection().await?;
        let listing = async {
            let (mut tools, mut asked) = (Vec::new(), PaginatedRequestParams::default());
            while tools.len() <= MAX_TOOLS {
                let request = ListToolsRequest::with_param(asked.clone());
                let sent =
                    connection.service.send_request(ClientRequest::ListToolsRequest(request));
                let page = match sent.await {
                    Ok(page) => json!(page),
                    Err(error) => return Err(self.explain(error, &connection).await),
                };
                let listed = page["tools"].as_array();
                tools.extend_from_slice(listed.ok_or_else(|| self.blame("sent no list of tools"))?);
                asked.cursor =
                    page["nextCursor"].as_str().filter(|it| !it.is_empty()).map(Into::into);
                if asked.cursor.is_none() && tools.len() <= MAX_TOOLS {
                    return Ok(tools);
                }
            }
            Err(self.blame(&format!("has more than {MAX_TOOLS} tools")))
        };
        let listed = within(self.start.timeout, listing).await;
        if listed.is_err() && matches!(self.endpoint, Endpoint::Http { .. }) {
            // The server may have lost the session, so the next attempt begins another.
            self.state.lock().await.connection.take_if(|open| Arc::ptr_eq(open, &connection));
        }
        listed
    }

    /// A call that fails is never sent again: the server may have acted on it.
    pub async fn call(
        self: &Arc<Self>,
        call: CallToolRequestParams,
    ) -> Result<CallToolResult, String> {
        let calling = async {
            let connection = self.connection().await?;
            let mut abandoned = CheckIfAbandoned(Some(self));
            let answer = connection.service.call_tool(call).await;
            abandoned.0 = None;
            match answer {
                Ok(result) => Ok(result),
                Err(error) => Err(self.explain(error, &connection).await),
            }
        };
        within(self.bounds.timeout, calling).await
    }

    pub async fn stop(&self) {
        // A server that is starting or stuck is killed with its task instead.
        let connection = self.state.try_lock().ok().and_then(|mut state| state.connection.take());
        if let Some(connection) = connection.and_then(Arc::into_inner) {
            connection.close().await;
        }
        self.thread.stop().await;
    }

    async fn connection(self: &Arc<Self>) -> Result<Arc<Connection>, String> {
        let mut state = self.state.clone().lock_owned().await;
        if let Some(open) = state.connection.as_ref().filter(|open| !open.is_closed()) {
            return Ok(open.clone());
        }
        if let Some(failure) = state.failure.as_ref().filter(|last| last.at.elapsed() < last.pause)
        {
            return Err(failure.message.clone());
        }
        // In a task of its own, since starting may take longer than any one call will wait.
        let server = self.clone();
        let starting = self.thread.spawn(async move { server.connect(&mut state).await });
        starting.await.map_err(|error| error.to_string())?
    }

    async fn connect(&self, state: &mut State) -> Result<Arc<Connection>, String> {
        if state.connection.take().is_some() {
            tracing::warn!(server = self.name, "an MCP server went away; connecting again");
        }
        let last_failure = state.failure.take();
        match within(self.start.timeout, self.endpoint.connect(self.bounds, &self.changed)).await {
            Ok(connection) => {
                if std::mem::replace(&mut state.was_connected, true) {
                    self.changed.notify_one();
                }
                Ok(state.connection.insert(Arc::new(connection)).clone())
            }
            Err(cause) => {
                let message = self.blame(&format!("cannot be reached: {cause}"));
                let pause = last_failure.map_or(FIRST_PAUSE, |l| LONGEST_PAUSE.min(l.pause * 2));
                let failure = FailedStart { message: message.clone(), at: Instant::now(), pause };
                state.failure = Some(failure);
                Err(message)
            }
        }
    }

    async fn explain(self: &Arc<Self>, error: ServiceError, connection: &Connection) -> String {
        let cause = match error {
            ServiceError::ResponseTooLarge { .. } => return self.bounds.too_large(),
            ServiceError::McpError(error) => error.message.into_owned(),
            ServiceError::TransportClosed => {
                connection.ending().await.unwrap_or_else(|| "the connection closed".into())
            }
            ServiceError::TransportSend(error) => match connection.ending().await {
                Some(ending) => ending,
                None => web::explain(anyhow::Error::from_boxed(error.error)),
            },
            other => other.to_string(),
        };
        let server = self.clone();
        offload::if_large(cause.len(), move || server.blame(&format!("failed: {cause}"))).await
    }

    fn blame(&self, what: &str) -> String {
        let mut message = format!("the MCP server {:?} {what}", self.name);
        if let Endpoint::Http { url, .. } = &self.endpoint {
            // Some hosted servers carry their key in the URL.
            message = message.replace(url.as_str(), &url.origin().ascii_serialization());
        }
        self.endpoint.secrets().mask_text(message)
    }
}

/// After a call that timed out or was cancelled, replaces a server that no longer answers at all.
/// One that does answer keeps its state, and other runs' calls.
struct CheckIfAbandoned<'a>(Option<&'a Arc<Server>>);

impl Drop for CheckIfAbandoned<'_> {
    fn drop(&mut self) {
        let (Some(server), Ok(runtime)) = (self.0, tokio::runtime::Handle::try_current()) else {
            return;
        };
        let server = server.clone();
        runtime.spawn(async move {
            let mut state = server.state.lock().await;
            if let Some(connection) = &state.connection
                && connection.is_stuck().await
            {
                tracing::warn!(server = server.name, "an MCP server is stuck; ending it");
                state.connection = None;
            }
        });
    }
}
