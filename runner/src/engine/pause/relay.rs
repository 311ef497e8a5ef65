//! The host of a run that may pause. Several requests see such a run through, one after another,
//! and this passes everything on to the one that is waiting now.

use std::future::{pending, ready};
use std::sync::{Arc, Mutex, MutexGuard};

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, OptionFuture};
use tokio::sync::oneshot;
use tokio_util::sync::CancellationToken;

use super::position::Position;
use crate::capacity::Held;
use crate::engine::request::{Host, NoHost, RunError, Stream};
use crate::json::Json;
use crate::outcome::Outcome;

pub type Ended = Result<Held<Outcome>, RunError>;

/// A request that waits for the run to pause or end.
pub struct Listener {
    pub host: Arc<dyn Host>,
    pub stream: bool,
    pub reply: oneshot::Sender<Ended>,
}

pub struct Relay {
    state: Mutex<State>,
    /// Cancelled when a tool's answer is lost with the host.
    pub deserted: CancellationToken,
}

struct State {
    listener: Option<Listener>,
    /// For each stream, how far this execution has printed, and how far any has passed on.
    printed: [Position; 2],
    streamed: [Position; 2],
}

impl Relay {
    pub fn new(listener: Listener) -> Self {
        let (printed, streamed) = Default::default();
        let state = State { listener: Some(listener), printed, streamed }.into();
        Self { state, deserted: CancellationToken::new() }
    }

    pub fn attach(&self, listener: Listener) {
        self.lock().listener = Some(listener);
    }

    /// Ends the request that is waiting, if one is.
    pub fn reply(&self, ended: Ended) {
        if let Some(listener) = self.lock().listener.take() {
            let _ = listener.reply.send(ended);
        }
    }

    /// Passes over what an earlier execution has streamed.
    pub fn skip(&self, streamed: [Position; 2]) {
        self.lock().streamed = streamed;
    }

    /// Whether the request that is waiting takes output as it comes.
    pub fn is_streaming(&self) -> bool {
        self.lock().listener.as_ref().is_some_and(|listener| listener.stream)
    }

    pub fn streamed(&self) -> [Position; 2] {
        self.lock().streamed
    }

    fn host(&self) -> Arc<dyn Host> {
        self.lock().listener.as_ref().map_or(Arc::new(NoHost), |it| it.host.clone())
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().expect("not poisoned")
    }
}

impl Host for Relay {
    fn start_tool(
        &self,
        name: &str,
        arguments: Json,
        withdrawn: CancellationToken,
    ) -> BoxFuture<'static, Result<Json, String>> {
        let (host, deserted) = (self.host(), self.deserted.clone());
        let answer = host.start_tool(name, arguments, withdrawn);
        Box::pin(async move {
            match answer.await {
                // The tool may have acted, so the journal must not say that it failed.
                Err(_) if host.has_gone() => {
                    deserted.cancel();
                    pending().await
                }
                answer => answer,
            }
        })
    }

    fn check_call(&self, name: &str, arguments: Json) -> BoxFuture<'static, Result<(), String>> {
        self.host().check_call(name, arguments)
    }

    fn output(&self, stream: Stream, text: String) -> BoxFuture<'static, ()> {
        let (State { listener, printed, streamed }, at) = (&mut *self.lock(), stream as usize);
        let seen = printed[at].bytes_until(streamed[at], &text);
        printed[at] = printed[at].after(&text);
        let Some(listener) = listener.as_ref().filter(|it| it.stream && seen < text.len()) else {
            return ready(()).boxed();
        };
        streamed[at] = printed[at];
        listener.host.output(stream, text[text.ceil_char_boundary(seen)..].into())
    }

    fn caught_up(&self) -> BoxFuture<'_, ()> {
        let host = self.lock().listener.as_ref().map(|it| it.host.clone());
        OptionFuture::from(host.map(|host| async move { host.caught_up().await })).map(drop).boxed()
    }
}
