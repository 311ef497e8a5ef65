//! MCP on streamable HTTP, for many clients, with health and metrics beside it.

mod access;
mod endpoint;
mod exchange;
mod reply;
mod routes;
mod seats;
mod socket;

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper::header::{CONNECTION, HeaderValue, RETRY_AFTER};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Request, StatusCode};
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::server::graceful::GracefulShutdown;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;

use self::access::Tokens;
use self::endpoint::Endpoint;
pub(super) use self::exchange::Exchange;
use self::reply::{Reply, plain};
use self::routes::Routes;
use self::seats::{Seat, Seats};
use self::socket::Socket;
use super::handler::Handler;
use crate::Runner;
use crate::config::{Config, Token};
use crate::telemetry::metrics;

const TOKEN_REFRESH: Duration = Duration::from_secs(1);
/// How long open connections may still bring a request once the drain is over.
const LAST_CALL: Duration = Duration::from_millis(250);
/// How long the body of a request that is refused as busy may take to arrive.
const LINGER: Duration = Duration::from_secs(1);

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
        let seats = Seats::new(config.http.connections, seats::descriptor_limit());
        tracing::info!(url = format!("http://{}/mcp", listener.local_addr()?), "listening");
        let draining = async {
            stop.await;
            runner.drain().await;
        };
        tokio::select! {
            never = accept(&listener, &routes, &seats, &open) => match never {},
            never = refresh(current, config) => match never {},
            () = draining => {}
        }
        // A client that has connected but is not yet heard gets a 503, which it can safely retry,
        // rather than a reset, which could mean anything.
        let listener = listener.into_std()?;
        let waiting = listener.incoming().map_while(Result::ok);
        let waiting: Vec<_> = waiting.take(seats.free()).collect();
        drop(listener);
        for stream in waiting {
            stream.set_nonblocking(true)?;
            converse(TcpStream::from_std(stream)?, seats.take().await, routes.clone(), &open);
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
    seats: &Arc<Seats>,
    open: &GracefulShutdown,
) -> Infallible {
    loop {
        match listener.accept().await {
            Ok((stream, _)) => converse(stream, seats.take().await, routes.clone(), open),
            Err(error) => {
                tracing::warn!(%error, "cannot accept a connection");
                tokio::time::sleep(Duration::from_millis(100)).await;
            }
        }
    }
}

fn converse(stream: TcpStream, seat: Seat, routes: Arc<Routes>, open: &GracefulShutdown) {
    let Ok(local) = stream.local_addr() else { return };
    let (patience, seat) = (routes.client_timeout(), Arc::new(seat));
    let occupied = seat.clone();
    let service = service_fn(move |request| {
        let (routes, seat) = (routes.clone(), seat.clone());
        async move {
            Ok::<_, Infallible>(match is_seated(&request, &seat, &routes) {
                true => routes.answer(request, local.ip()).await,
                false => turn_away(request).await,
            })
        }
    });
    let connection = http1::Builder::new()
        .timer(TokioTimer::new())
        .header_read_timeout(patience)
        .max_buf_size(64 << 10)
        .serve_connection(TokioIo::new(Socket::new(stream, patience)), service);
    let connection = open.watch(connection);
    tokio::spawn(async move {
        tokio::select! {
            // A request that has just arrived may still show a token.
            biased;
            _ = connection => {}
            () = occupied.lost() => {}
        }
    });
}

/// False if the request bears a valid token, and all the seats for such connections are taken.
fn is_seated<B>(request: &Request<B>, seat: &Seat, routes: &Routes) -> bool {
    if seat.is_kept() {
        return true;
    }
    let for_mcp = request.uri().path().starts_with("/mcp");
    if for_mcp && routes.tokens.borrow().caller(request.headers()).is_some() {
        return seat.keep();
    }
    seat.answered_without_token();
    true
}

async fn turn_away(request: Request<Incoming>) -> Reply {
    metrics().run_refused("connections");
    // Closing with the request unread would reset the connection, and lose the answer.
    let mut body = request.into_body();
    let discard = async { while let Some(Ok(_)) = body.frame().await {} };
    let _ = tokio::time::timeout(LINGER, discard).await;
    let mut reply = plain(StatusCode::SERVICE_UNAVAILABLE, "busy: too many connections\n");
    reply.headers_mut().insert(RETRY_AFTER, 1.into());
    reply.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
    reply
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
