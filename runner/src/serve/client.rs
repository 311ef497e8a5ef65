//! The client, as runs see it: something that answers tool calls and questions.

use std::sync::{Arc, Mutex, MutexGuard};

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use rustc_hash::FxHashMap;
use serde::Serialize;
use tokio::sync::oneshot;
use tokio_util::sync::CancellationToken;

use crate::capacity::Hold;
use crate::json::Json;
use crate::offload;
use crate::rpc::message::BAD_ANSWER;
use crate::rpc::outbox::{Outbox, line};
use crate::tools::undelivered;
use crate::{ApprovalRequest, Host, Stream};

const VERSION: &str = "2.0";

type Answer = Result<Json, String>;

/// The requests that the runner has put to its client, and the way to send more.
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

    /// `result` has about `bytes`, and any memory that it holds is kept until it has been written.
    pub async fn reply(
        &self,
        id: Json,
        result: impl Serialize + Send + 'static,
        bytes: usize,
        hold: Option<Hold>,
    ) {
        let encode = move || {
            line(&Response { jsonrpc: VERSION, id: Some(&id), result: Some(result), error: None })
        };
        let value = offload::if_large(bytes, encode).await;
        match hold {
            Some(hold) => self.outbox.send_line(hold.insist(value)),
            None => self.outbox.send_line(value),
        }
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

    /// Sends a request of about `bytes`, and waits for its answer even after it is `withdrawn`.
    async fn ask(
        self: Arc<Self>,
        run: Json,
        method: &'static str,
        (rest, bytes): (impl Serialize + Send + 'static, usize),
        withdrawn: CancellationToken,
    ) -> Answer {
        let (sender, mut receiver) = oneshot::channel();
        let id = {
            let mut asked = self.lock();
            asked.last_id += 1;
            asked.last_id
        };
        let about = run.clone();
        let encode = move || {
            let params = About { run: &about, rest };
            line(&Outgoing { jsonrpc: VERSION, id: Some(id), method, params })
        };
        let request = offload::if_large(bytes, encode).await;
        if let asked @ Asked { gone: false, .. } = &mut *self.lock() {
            asked.open.insert(id, sender);
            self.outbox.send_line(request);
        } else {
            drop(sender);
        }
        let mut open = OpenRequest { client: &self, run, id, is_withdrawn: false };
        let answer = match withdrawn.run_until_cancelled(&mut receiver).await {
            Some(answer) => answer,
            None => {
                open.withdraw();
                receiver.await
            }
        };
        answer.unwrap_or_else(|_| Err("the client has gone".into()))
    }

    fn notify(&self, run: &Json, method: &'static str, rest: serde_json::Value) {
        let params = About { run, rest };
        self.outbox.send(&Outgoing { jsonrpc: VERSION, id: None, method, params });
    }

    fn lock(&self) -> MutexGuard<'_, Asked> {
        self.asked.lock().expect("not poisoned")
    }
}

/// Withdraws and forgets a request when nobody waits for its answer.
struct OpenRequest<'a> {
    client: &'a Client,
    run: Json,
    id: u64,
    is_withdrawn: bool,
}

impl OpenRequest<'_> {
    fn withdraw(&mut self) {
        let is_open = self.client.lock().open.contains_key(&self.id);
        if is_open && !std::mem::replace(&mut self.is_withdrawn, true) {
            self.client.notify(&self.run, "withdraw", serde_json::json!({"id": self.id}));
        }
    }
}

impl Drop for OpenRequest<'_> {
    fn drop(&mut self) {
        self.withdraw();
        self.client.lock().open.remove(&self.id);
    }
}

/// The client's side of the run that the request `run` started.
pub struct RunHost {
    pub client: Arc<Client>,
    pub run: Json,
}

impl RunHost {
    fn ask_about(
        &self,
        method: &'static str,
        name: &str,
        arguments: Json,
        withdrawn: CancellationToken,
    ) -> BoxFuture<'static, Answer> {
        #[derive(Serialize)]
        struct Call {
            name: String,
            arguments: Json,
        }
        let bytes = arguments.as_str().len();
        let call = (Call { name: name.into(), arguments }, bytes);
        self.client.clone().ask(self.run.clone(), method, call, withdrawn).boxed()
    }
}

impl Host for RunHost {
    fn start_tool(
        &self,
        name: &str,
        arguments: Json,
        withdrawn: CancellationToken,
    ) -> BoxFuture<'static, Answer> {
        let ran = |why: String| if why.starts_with(BAD_ANSWER) { undelivered(why) } else { why };
        let answer = self.ask_about("tool.call", name, arguments, withdrawn);
        answer.map(move |answer| answer.map_err(ran)).boxed()
    }

    fn check_call(&self, name: &str, arguments: Json) -> BoxFuture<'static, Result<(), String>> {
        let answer = self.ask_about("tool.check", name, arguments, CancellationToken::new());
        answer.map(|answer| answer.map(drop)).boxed()
    }

    fn answer(&self, request: ApprovalRequest) -> BoxFuture<'static, crate::Answer> {
        let bytes =
            request.code.len() + request.arguments.as_ref().map_or(0, |it| it.as_str().len());
        let (client, run, never) =
            (self.client.clone(), self.run.clone(), CancellationToken::new());
        Box::pin(async move {
            match client.ask(run, "approval.request", (request, bytes), never).await {
                Ok(said) => offload::run(move || read_answer(&said)).await,
                Err(_) => crate::Answer::no("the client gave no answer"),
            }
        })
    }

    fn output(&self, stream: Stream, text: String) -> BoxFuture<'static, ()> {
        self.client.notify(
            &self.run,
            "output",
            serde_json::json!({"stream": stream, "text": text}),
        );
        let outbox = self.client.outbox.clone();
        async move { outbox.not_behind().await }.boxed()
    }

    fn has_gone(&self) -> bool {
        self.client.lock().gone
    }

    fn caught_up(&self) -> BoxFuture<'_, ()> {
        self.client.outbox.not_flooded().boxed()
    }
}

/// Anything but an object that approves is a no.
fn read_answer(said: &Json) -> crate::Answer {
    match said.to::<crate::Answer>() {
        Ok(answer) if said.as_str().starts_with('{') => answer.claimed(),
        _ => crate::Answer::no("the client's answer is not {approved, approver?, reason?}"),
    }
}
