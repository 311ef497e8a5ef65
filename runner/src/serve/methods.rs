//! Carries out a client's requests, and sees that each gets one answer.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::panic::AssertUnwindSafe;
use std::sync::{Arc, Mutex, MutexGuard};

use futures_util::FutureExt;
use serde::Serialize;
use serde_json::json;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::client::{Client, RunHost};
use super::params::{Failure, Method};
use crate::capacity::{Held, Hold};
use crate::json::Json;
use crate::rpc::message::INVALID_REQUEST;
use crate::{Outcome, Request, RunError, Runner, offload};

const INTERNAL_ERROR: i32 = -32603;

#[derive(Clone)]
pub struct Methods {
    runner: Runner,
    client: Arc<Client>,
    /// The runs under way, by the text of their id.
    runs: Arc<Mutex<HashMap<String, CancellationToken>>>,
    tasks: TaskTracker,
}

/// A result, about how large it is, and the memory that it holds.
type Reply<T> = Result<(T, usize, Option<Hold>), Failure>;

#[derive(Serialize)]
struct Closed {
    #[serde(skip_serializing_if = "Option::is_none")]
    outcome: Option<Outcome>,
}

impl Methods {
    pub fn new(runner: Runner, client: Arc<Client>) -> Self {
        Self { runner, client, runs: Arc::default(), tasks: TaskTracker::new() }
    }

    /// Starts what the request asks for. A notification gets no answer, so only `cancel` and
    /// `session.close` do anything as one.
    pub async fn dispatch(&self, id: Option<Json>, method: Result<Method, Failure>) {
        let runner = self.runner.clone();
        let answer = match (method, &id) {
            (Ok(Method::Cancel(run)), _) => {
                let run = self.runs().get(&key(&run)).cloned();
                Ok(json!({"cancelled": run.inspect(CancellationToken::cancel).is_some()}))
            }
            (Ok(Method::CloseSession(session)), _) => match runner.close_held(&session, None) {
                Ok(ending) => return self.spawn(id, ending.map(closed)),
                Err(unknown) => {
                    return self.spawn(id, async move {
                        runner.close_saved(&session, None, unknown).await?;
                        closed(None)
                    });
                }
            },
            (_, None) => return tracing::warn!("a request without an id was ignored"),
            (Ok(Method::Execute(request)), Some(id)) => {
                let (cancel, host) = (request.cancel.clone(), self.host(id));
                return self.run(
                    id,
                    cancel,
                    async move { runner.execute_held(request, host).await },
                );
            }
            (Ok(Method::Resume(wish)), Some(id)) => {
                let (cancel, host) = (wish.cancel.clone(), self.host(id));
                return self.run(id, cancel, async move { runner.resume_held(wish, host).await });
            }
            (Ok(Method::Check(request)), _) => {
                return self.spawn(id, async move {
                    let verdict = runner.check(request).await?;
                    let bytes = verdict.findings.len() * 1000;
                    Ok((verdict, bytes, None))
                });
            }
            (Ok(Method::Describe(request)), _) => {
                return self.tell(id, request, Runner::describe_for).await;
            }
            (Ok(Method::FindTools(request, query)), _) => {
                let find = move |runner: &Runner, request: &Request| {
                    Ok(json!({"text": runner.find_tools(request, &query)?}))
                };
                return self.tell(id, request, find).await;
            }
            (Ok(Method::OpenSession(snapshot, request)), _) => {
                return self.spawn(id, async move {
                    let session = match snapshot {
                        Some(snapshot) => runner.open_snapshot(&snapshot, request).await,
                        None => runner.open_session_with(request).await,
                    };
                    Ok((json!({"session": session?}), 0, None))
                });
            }
            (Ok(Method::SaveSession(session)), _) => {
                let saving =
                    async move { Ok((runner.save_session(&session, None).await?, 0, None)) };
                return self.spawn(id, saving);
            }
            (Ok(Method::DeleteSnapshot(snapshot)), _) => {
                return self.spawn(id, async move {
                    Ok((
                        json!({"deleted": runner.delete_snapshot(&snapshot, None).await?}),
                        0,
                        None,
                    ))
                });
            }
            (Err(failure), _) => Err(failure),
        };
        self.answer(id, answer.map(|result| (result, 0, None))).await;
    }

    /// Waits until every request has been answered.
    pub async fn finished(&self) {
        self.tasks.close();
        self.tasks.wait().await;
    }

    pub fn cancel_all(&self) {
        self.runs().values().for_each(CancellationToken::cancel);
    }

    fn host(&self, id: &Json) -> Arc<RunHost> {
        Arc::new(RunHost { client: self.client.clone(), run: id.clone() })
    }

    /// Sees a run through, under an id by which the client can cancel it.
    fn run(
        &self,
        id: &Json,
        cancel: CancellationToken,
        run: impl Future<Output = Result<Held<Outcome>, RunError>> + Send + 'static,
    ) {
        let key = key(id);
        match self.runs().entry(key.clone()) {
            Entry::Vacant(free) => free.insert(cancel),
            Entry::Occupied(_) => {
                let message = format!("the id {key} is in use by a run");
                return self.client.fail(Some(id), INVALID_REQUEST, &message);
            }
        };
        let (methods, run) = (self.clone(), Box::pin(run));
        self.spawn(Some(id.clone()), async move {
            let ended = run.await;
            methods.runs().remove(&key);
            let Held { value: outcome, hold } = ended?;
            let bytes = outcome.bytes();
            Ok((outcome, bytes, Some(hold)))
        });
    }

    /// Answers with what `work` says about a run such as `request`.
    async fn tell<T: Serialize + Send + 'static>(
        &self,
        id: Option<Json>,
        request: Request,
        work: impl FnOnce(&Runner, &Request) -> Result<T, RunError> + Send + 'static,
    ) {
        let runner = self.runner.clone();
        let is_here = request.session.as_ref().is_none_or(|it| runner.session(it, None).is_ok());
        let told = async move {
            runner.wake_session(&request).await?;
            Ok((offload::run(move || work(&runner, &request)).await?, usize::MAX, None))
        };
        if is_here {
            // Awaited here, so that a client cannot have many of these at work at once.
            self.spawn(id, std::future::ready(told.await));
        } else {
            // Restoring a session waits in the queue, whose runs need their tools' answers read.
            self.spawn(id, told);
        }
    }

    /// Every request gets its one answer, even from work that panics.
    fn spawn<T: Serialize + Send + 'static>(
        &self,
        id: Option<Json>,
        work: impl Future<Output = Reply<T>> + Send + 'static,
    ) {
        let (methods, work) = (self.clone(), Box::pin(work));
        self.tasks.spawn(async move {
            let failed = |_| Err(Failure(INTERNAL_ERROR, "the runner failed; see its log".into()));
            let answer = AssertUnwindSafe(work).catch_unwind().await.unwrap_or_else(failed);
            methods.answer(id, answer).await;
        });
    }

    async fn answer(&self, id: Option<Json>, answer: Reply<impl Serialize + Send + 'static>) {
        match (id, answer) {
            (Some(id), Ok((result, bytes, hold))) => {
                self.client.reply(id, result, bytes, hold).await
            }
            (Some(id), Err(Failure(code, message))) => self.client.fail(Some(&id), code, &message),
            (None, _) => {}
        }
    }

    fn runs(&self) -> MutexGuard<'_, HashMap<String, CancellationToken>> {
        self.runs.lock().expect("not poisoned")
    }
}

fn closed(ending: Option<Held<Outcome>>) -> Reply<Closed> {
    let (outcome, hold) = ending.map(|Held { value, hold }| (value, hold)).unzip();
    let bytes = outcome.as_ref().map_or(0, Outcome::bytes);
    Ok((Closed { outcome }, bytes, hold))
}

/// A string id is the same however it was escaped.
fn key(id: &Json) -> String {
    match id.as_str().contains('\\') {
        true => id.to::<String>().map_or_else(|_| id.as_str().into(), |text| format!("\"{text}\"")),
        false => id.as_str().into(),
    }
}
