//! MCP on streamable HTTP, for many clients, with health and metrics beside it.

mod auth;
mod endpoint;
mod operator;
mod reply;
pub mod review;
mod routes;
mod seats;
mod site;
mod socket;

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::server::graceful::GracefulShutdown;
use tokio::net::{TcpListener, TcpStream};

use self::auth::Gate;
use self::endpoint::Endpoint;
use self::routes::Routes;
use self::seats::{Seat, Seats};
use self::socket::Socket;
use super::handler::Handler;
use crate::Runner;
use crate::config::Config;

/// How long open connections may still bring a request once the drain is over.
const LAST_CALL: Duration = Duration::from_millis(250);

/// A bound address and its tokens.
pub struct Server {
    listener: TcpListener,
    gate: Gate,
}

impl Server {
    /// Reads the tokens and binds `address`.
    pub async fn bind(address: &str, config: &Config) -> Result<Self> {
        let gate = Gate::open(config.clone().into())?;
        let listener = TcpListener::bind(address).await.with_context(|| {
            format!("cannot listen on {address:?} (an address is like 127.0.0.1:8080)")
        })?;
        Ok(Self { listener, gate })
    }

    /// Serves until `stop` resolves, and then until the runs under way have answered. Meanwhile it
    /// still listens: those runs may need approvals, and probes must see that it is not ready.
    pub async fn serve(self, runner: Runner, stop: impl Future<Output = ()>) -> Result<()> {
        let Self { listener, gate } = self;
        let config = runner.config().clone();
        let endpoint = Endpoint::new(Handler::new(runner.clone()), config.http.body_bytes);
        let settings = config.http.clone();
        let routes = Arc::new(Routes { runner: runner.clone(), settings, gate, endpoint });
        let open = GracefulShutdown::new();
        let seats = Seats::new(config.http.connections, seats::descriptor_limit());
        tracing::info!(url = format!("http://{}/mcp", listener.local_addr()?), "listening");
        let draining = async {
            stop.await;
            runner.drain().await;
        };
        tokio::select! {
            never = accept(&listener, &routes, &seats, &open) => match never {},
            never = routes.gate.follow(runner.configuration()) => match never {},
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
        async move { Ok::<_, Infallible>(routes.answer(request, local.ip(), &seat).await) }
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
