//! The client, as runs see it: something that answers tool calls and questions.

use std::sync::{Arc, Mutex, MutexGuard};

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};
use tokio::sync::oneshot;

use crate::json::Json;
use crate::rpc::outbox::Outbox;
use crate::{ApprovalRequest, Host, Stream};

const VERSION: &str = "2.0";

type Answer = Result<Json, String>;

/// See the module.
pub struct Client {
    pub outbox: Arc<Outbox>,
    asked: Mutex<Asked>,
}

#[derive(Default)]
struct Asked {
    last_id: u64,
    open: FxHashMap<u64, oneshot::Sender<Answer>>,
    gone: bool,
}

#[derive(Serialize)]
struct Response<'a, T> {
    jsonrpc: &'static str,
    id: Option<&'a Json>,
    #[serde(skip_serializing_if = "Option::is_none")]
    result: Option<T>,
    #[serde(skip_serializing_if = "Option::is_none")]
    error: Option<serde_json::Value>,
}

#[derive(Serialize)]
struct Outgoing<'a, T> {
    jsonrpc: &'static str,
    #[serde(skip_serializing_if = "Option::is_none")]
    id: Option<u64>,
    method: &'static str,
    params: About<'a, T>,
}

#[derive(Serialize)]
struct About<'a, T> {
    run: &'a Json,
    #[serde(flatten)]
    rest: T,
}

impl Client {
    pub fn new(outbox: Arc<Outbox>) -> Self {
        Self { outbox, asked: Mutex::default() }
    }

    pub fn reply(&self, id: &Json, result: impl Serialize) {
        self.outbox.send(&Response {
            jsonrpc: VERSION,
            id: Some(id),
            result: Some(result),
            error: None,
        });
    }

    pub fn fail(&self, id: Option<&Json>, code: i32, message: &str) {
        let error = Some(serde_json::json!({"code": code, "message": message}));
        self.outbox.send(&Response::<()> { jsonrpc: VERSION, id, result: None, error });
    }

    /// An answer that comes after its run has ended is dropped.
    pub fn answered(&self, id: u64, answer: Answer) {
        if let Some(waiting) = self.lock().open.remove(&id) {
            let _ = waiting.send(answer);
        }
    }

    /// No more answers can come.
    pub fn hang_up(&self) {
        *self.lock() = Asked { gone: true, ..Asked::default() };
    }

    fn ask(
        self: &Arc<Self>,
        method: &'static str,
        params: About<impl Serialize>,
    ) -> BoxFuture<'static, Answer> {
        let (sender, receiver) = oneshot::channel();
        let mut asked = self.lock();
        asked.last_id += 1;
        let open = OpenRequest { client: self.clone(), id: asked.last_id };
        if !asked.gone {
            asked.open.insert(open.id, sender);
            self.outbox.send(&Outgoing { jsonrpc: VERSION, id: Some(open.id), method, params });
        }
        async move {
            let _open = open;
            receiver.await.unwrap_or_else(|_| Err("the client has gone".into()))
        }
        .boxed()
    }

    fn lock(&self) -> MutexGuard<'_, Asked> {
        self.asked.lock().expect("not poisoned")
    }
}

/// Forgets a request when nobody waits for its answer.
struct OpenRequest {
    client: Arc<Client>,
    id: u64,
}

impl Drop for OpenRequest {
    fn drop(&mut self) {
        self.client.lock().open.remove(&self.id);
    }
}

/// The client's side of the run that the request `run` started.
pub struct RunHost {
    pub client: Arc<Client>,
    pub run: Json,
}

impl Host for RunHost {
    fn call_tool(&self, name: &str, arguments: Json) -> BoxFuture<'static, Answer> {
        #[derive(Serialize)]
        struct Call<'a> {
            name: &'a str,
            arguments: Json,
        }
        self.client.ask("tool.call", About { run: &self.run, rest: Call { name, arguments } })
    }

    fn approve(&self, request: ApprovalRequest) -> BoxFuture<'static, bool> {
        #[derive(Deserialize)]
        struct Approval {
            approved: bool,
        }
        let answer = self.client.ask("approval.request", About { run: &self.run, rest: request });
        let is_yes = |answer: Json| {
            answer.as_str().starts_with('{')
                && answer.to().is_ok_and(|said: Approval| said.approved)
        };
        answer.map(move |answer| answer.is_ok_and(is_yes)).boxed()
    }

    fn output(&self, stream: Stream, text: String) -> BoxFuture<'static, ()> {
        let params =
            About { run: &self.run, rest: serde_json::json!({"stream": stream, "text": text}) };
        let outbox = self.client.outbox.clone();
        outbox.send(&Outgoing { jsonrpc: VERSION, id: None, method: "output", params });
        async move { outbox.not_behind().await }.boxed()
    }

    fn caught_up(&self) -> BoxFuture<'_, ()> {
        self.client.outbox.not_flooded().boxed()
    }
}
