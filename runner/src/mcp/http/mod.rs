//! MCP on streamable HTTP, for many clients, with health and metrics beside it.

mod access;
mod endpoint;
mod exchange;
mod routes;
mod socket;

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::server::graceful::GracefulShutdown;
use tokio::io::AsyncWriteExt;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio_util::task::TaskTracker;

use self::access::Tokens;
use self::endpoint::Endpoint;
pub(super) use self::exchange::Exchange;
use self::routes::Routes;
use self::socket::Socket;
use super::handler::Handler;
use crate::Runner;
use crate::config::{Config, Token};
use crate::telemetry::metrics;

const TOKEN_REFRESH: Duration = Duration::from_secs(1);
/// How long open connections may still bring a request once the drain is over.
const LAST_CALL: Duration = Duration::from_millis(250);
const BUSY: &[u8] = b"HTTP/1.1 503 Service Unavailable\r\nretry-after: 1\r\nconnection: close\r\n\
    content-length: 27\r\n\r\nbusy: too many connections\n";
/// How long a refused connection waits for the client to close it, and how many may wait.
const LINGER: Duration = Duration::from_secs(1);
const LINGERING: usize = 256;

/// A bound address and its tokens.
pub struct Server {
    listener: TcpListener,
    tokens: Tokens,
}

impl Server {
    /// Reads the tokens and binds `address`.
    pub async fn bind(address: &str, config: &Config) -> Result<Self> {
        let tokens = Tokens::load(config)?;
        let listener = TcpListener::bind(address).await.with_context(|| {
            format!("cannot listen on {address:?} (an address is like 127.0.0.1:8080)")
        })?;
        Ok(Self { listener, tokens })
    }

    /// Serves until `stop` resolves, and then until the runs under way have answered. Meanwhile it
    /// still listens: those runs may need approvals, and probes must see that it is not ready.
    pub async fn serve(self, runner: Runner, stop: impl Future<Output = ()>) -> Result<()> {
        let Self { listener, tokens } = self;
        let config = runner.config().clone();
        let (current, tokens) = watch::channel(tokens);
        let endpoint = Endpoint::new(Handler::new(runner.clone()), config.http.body_bytes);
        let settings = config.http.clone();
        let routes = Arc::new(Routes { runner: runner.clone(), settings, tokens, endpoint });
        let open = GracefulShutdown::new();
        tracing::info!(url = format!("http://{}/mcp", listener.local_addr()?), "listening");
        let draining = async {
            stop.await;
            runner.drain().await;
        };
        tokio::select! {
            never = accept(&listener, &routes, &open) => match never {},
            never = refresh(current, config) => match never {},
            () = draining => {}
        }
        // A client that has connected but is not yet heard gets a 503, which it can safely retry,
        // rather than a reset, which could mean anything.
        let listener = listener.into_std()?;
        let waiting: Vec<_> = listener.incoming().map_while(Result::ok).take(LINGERING).collect();
        drop(listener);
        for stream in waiting {
            stream.set_nonblocking(true)?;
            converse(TcpStream::from_std(stream)?, routes.clone(), &open);
        }
        if open.count() > 0 {
            tokio::time::sleep(LAST_CALL).await;
        }
        let _ = tokio::time::timeout(routes.client_timeout(), open.shutdown()).await;
        Ok(())
    }
}

async fn accept(
    listener: &TcpListener,
    routes: &Arc<Routes>,
    open: &GracefulShutdown,
) -> Infallible {
    let refused = TaskTracker::new();
    loop {
        match listener.accept().await {
            Ok((stream, _)) if open.count() < routes.settings.connections => {
                converse(stream, routes.clone(), open);
            }
            Ok((stream, _)) => {
                metrics().run_refused("connections");
                if refused.len() < LINGERING {
                    refused.spawn(tokio::time::timeout(LINGER, turn_away(stream)));
                }
            }
            Err(error) => {
                tracing::warn!(%error, "cannot accept a connection");
                tokio::time::sleep(Duration::from_millis(100)).await;
            }
        }
    }
}

fn converse(stream: TcpStream, routes: Arc<Routes>, open: &GracefulShutdown) {
    let Ok(local) = stream.local_addr() else { return };
    let patience = routes.client_timeout();
    let service = service_fn(move |request| {
        let routes = routes.clone();
        async move { Ok::<_, Infallible>(routes.answer(request, local.ip()).await) }
    });
    let connection = http1::Builder::new()
        .timer(TokioTimer::new())
        .header_read_timeout(patience)
        .max_buf_size(64 << 10)
        .serve_connection(TokioIo::new(Socket::new(stream, patience)), service);
    tokio::spawn(open.watch(connection));
}

async fn turn_away(mut stream: TcpStream) -> std::io::Result<u64> {
    stream.write_all(BUSY).await?;
    stream.shutdown().await?;
    // Closing with the request unread would reset the connection, and lose the answer.
    tokio::io::copy(&mut stream, &mut tokio::io::sink()).await
}

/// Follows the token files, so that a token can be replaced without a restart.
async fn refresh(current: watch::Sender<Tokens>, config: Config) -> Infallible {
    // A pipe cannot be read twice.
    let is_pipe = |token: &Token| matches!(token, Token::File(file) if !file.is_file());
    let is_fixed = |token: &Token| matches!(token, Token::Variable(_));
    if config.http.tokens.values().any(is_pipe) || config.http.tokens.values().all(is_fixed) {
        return std::future::pending().await;
    }
    let config = Arc::new(config);
    let mut reported = None;
    loop {
        tokio::time::sleep(TOKEN_REFRESH).await;
        let config = config.clone();
        let Ok((tokens, fault)) = tokio::task::spawn_blocking(move || Tokens::read(&config)).await
        else {
            continue;
        };
        if tokens != *current.borrow() {
            current.send_replace(tokens);
            tracing::info!("the bearer tokens have changed");
        }
        if let Some(error) = fault.as_ref().filter(|_| fault != reported) {
            tracing::error!(error, "a bearer token is no longer accepted");
        }
        reported = fault;
    }
}
