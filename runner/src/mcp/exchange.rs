//! One HTTP POST while it is being answered, and the way back to it.
//!
//! Before revision 2026-07-28, a client sends its cancellations and its answers to elicitations as
//! further POSTs. The library routes those only within stateful transport sessions, which would
//! tie every run of such a client to one replica. Here only the open exchange is remembered.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use bytes::Bytes;
use rmcp::RoleServer;
use rmcp::model::{ElicitRequest, ProgressNotification};
use rmcp::service::RequestContext;
use serde_json::{Value, json};
use tokio::sync::{mpsc, oneshot};
use tokio_util::sync::CancellationToken;

use super::identity::Identity;
use crate::capacity::Claimant;
use crate::random::sure_id;

/// What a later POST can refer to. Each holds the caller, so no other can.
#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Address {
    Request { caller: Claimant, client: String, id: String },
    Question { caller: Claimant, id: String },
}

/// Delivers a later POST to the exchange that waits for it.
#[derive(Clone, Default)]
pub struct Switchboard(Arc<Mutex<HashMap<Address, oneshot::Sender<Value>>>>);

impl Switchboard {
    fn lock(&self) -> MutexGuard<'_, HashMap<Address, oneshot::Sender<Value>>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Listens from now until the future is dropped.
    pub fn listen(&self, address: Address) -> impl Future<Output = Option<Value>> + use<> {
        struct Listening(Switchboard, Address);
        impl Drop for Listening {
            fn drop(&mut self) {
                self.0.lock().remove(&self.1);
            }
        }
        let (sender, receiver) = oneshot::channel();
        self.lock().insert(address.clone(), sender);
        let listening = Listening(self.clone(), address);
        async move {
            let _listening = listening;
            receiver.await.ok()
        }
    }

    /// Whether anybody was listening.
    pub fn deliver(&self, address: &Address, message: Value) -> bool {
        self.lock().remove(address).is_some_and(|listener| listener.send(message).is_ok())
    }
}

/// What the handler knows of the POST that brought its request.
pub struct Exchange {
    pub(super) identity: Identity,
    /// Takes messages that go out ahead of the response.
    pub(super) ahead: mpsc::UnboundedSender<Bytes>,
    /// Whether the client can be asked that way.
    pub(super) elicits: bool,
    pub(super) traceparent: Option<String>,
    pub(super) switchboard: Switchboard,
    pub(super) cancel: CancellationToken,
    pub(super) turned_away: AtomicBool,
}

impl Exchange {
    /// Nothing on stdio.
    pub fn of(context: &RequestContext<RoleServer>) -> Option<&Self> {
        let parts = context.extensions.get::<hyper::http::request::Parts>()?;
        parts.extensions.get::<Arc<Self>>().map(Arc::as_ref)
    }

    pub fn identity(&self) -> &Identity {
        &self.identity
    }

    /// The `traceparent` header.
    pub fn traceparent(&self) -> Option<&str> {
        self.traceparent.as_deref()
    }

    pub fn can_ask(&self) -> bool {
        self.elicits
    }

    pub async fn cancelled(&self) {
        self.cancel.cancelled().await;
    }

    /// Has the response say 503, on which a load balancer can try another replica.
    pub fn turn_away(&self) {
        self.turned_away.store(true, Ordering::Relaxed);
    }

    pub fn notify(&self, notification: &ProgressNotification) {
        self.send_ahead(json!(notification));
    }

    fn send_ahead(&self, mut message: Value) -> Option<()> {
        message["jsonrpc"] = "2.0".into();
        self.ahead.send(message.to_string().into()).ok()
    }

    pub async fn elicit(&self, request: ElicitRequest) -> Option<Value> {
        let id = json!(sure_id());
        let address = Address::Question { caller: self.identity.claimant(), id: id.to_string() };
        let answer = self.switchboard.listen(address);
        let mut message = json!(request);
        message["id"] = id;
        self.send_ahead(message)?;
        answer.await
    }
}
