//! The methods that a client may call.

use std::collections::hash_map::Entry;
use std::collections::{BTreeMap, HashMap};
use std::panic::AssertUnwindSafe;
use std::sync::{Arc, Mutex, MutexGuard};

use futures_util::FutureExt;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::json;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::client::{Client, RunHost};
use crate::json::Json;
use crate::rpc::message::INVALID_REQUEST;
use crate::tools::ToolSpec;
use crate::{Request, RunError, Runner};

const METHOD_NOT_FOUND: i32 = -32601;
const INVALID_PARAMS: i32 = -32602;
const INTERNAL_ERROR: i32 = -32603;
const UNKNOWN_SESSION: i32 = -32001;
const BUSY: i32 = -32002;
const UNAVAILABLE: i32 = -32003;

/// See the module.
#[derive(Clone)]
pub struct Methods {
    runner: Runner,
    client: Arc<Client>,
    /// The runs under way, by the text of their id.
    runs: Arc<Mutex<HashMap<String, CancellationToken>>>,
    tasks: TaskTracker,
}

struct Failure(i32, String);

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Code {
    code: String,
    tools: Option<Vec<ToolSpec>>,
    session: Option<String>,
    stream: Option<bool>,
    labels: Option<BTreeMap<String, String>>,
    timeout_seconds: Option<f64>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Describe {
    tools: Option<Vec<ToolSpec>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Nothing {}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Close {
    session: String,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Cancel {
    run: Json,
}

impl Methods {
    pub fn new(runner: Runner, client: Arc<Client>) -> Self {
        Self { runner, client, runs: Arc::default(), tasks: TaskTracker::new() }
    }

    /// Answers now, or starts a task that will. A notification gets no answer, so only `cancel`
    /// and `session.close` do anything as one.
    pub fn dispatch(&self, id: Option<Json>, method: &str, params: Option<Json>) {
        let params =
            params.as_ref().map(Json::as_str).filter(|text| *text != "null").unwrap_or("{}");
        let answer = match (method, &id) {
            ("cancel", _) => read(params).map(|cancel| Some(self.cancel(cancel))),
            ("session.close", _) => read(params).and_then(|close| self.close(close)).map(Some),
            (_, None) => return tracing::warn!("a request without an id was ignored"),
            ("execute", Some(id)) => {
                read(params).and_then(|code| self.execute(id, code)).map(|()| None)
            }
            ("check", Some(id)) => read(params).map(|code| self.check(id, code)).map(|()| None),
            ("describe", _) => read(params).and_then(|describe| self.describe(describe)).map(Some),
            ("session.open", _) => read(params).and_then(|Nothing {}| self.open()).map(Some),
            _ => {
                let known = "execute, check, describe, session.open, session.close and cancel";
                Err(Failure(
                    METHOD_NOT_FOUND,
                    format!("no method {method:.100?}; there are {known}"),
                ))
            }
        };
        if let Some((id, answer)) = id.zip(answer.transpose()) {
            self.answer(&id, answer);
        }
    }

    /// Waits until every request has been answered.
    pub async fn finished(&self) {
        self.tasks.close();
        self.tasks.wait().await;
    }

    pub fn cancel_all(&self) {
        self.runs().values().for_each(CancellationToken::cancel);
    }

    fn execute(&self, id: &Json, code: Code) -> Result<(), Failure> {
        let (request, key) = (Request::from(code), key(id));
        match self.runs().entry(key.clone()) {
            Entry::Vacant(free) => free.insert(request.cancel.clone()),
            Entry::Occupied(_) => {
                return Err(Failure(INVALID_REQUEST, format!("the id {key} is in use by a run")));
            }
        };
        let host = Arc::new(RunHost { client: self.client.clone(), run: id.clone() });
        let methods = self.clone();
        self.spawn(id, async move {
            let outcome = methods.runner.execute(request, host).await;
            methods.runs().remove(&key);
            outcome
        });
        Ok(())
    }

    fn check(&self, id: &Json, code: Code) {
        let runner = self.runner.clone();
        self.spawn(id, async move { runner.check(code.into()).await });
    }

    fn describe(&self, params: Describe) -> Result<Json, Failure> {
        Ok(Json::of(&self.runner.describe(params.tools.unwrap_or_default())?))
    }

    fn open(&self) -> Result<Json, Failure> {
        Ok(Json::of(&json!({"session": self.runner.open_session(None)?})))
    }

    fn close(&self, params: Close) -> Result<Json, Failure> {
        self.runner.close_session(&params.session, None)?;
        Ok(Json::of(&json!({})))
    }

    fn cancel(&self, params: Cancel) -> Json {
        let run = self.runs().get(&key(&params.run)).cloned();
        Json::of(&json!({"cancelled": run.inspect(CancellationToken::cancel).is_some()}))
    }

    /// Every request gets its one answer, even from work that panics.
    fn spawn<T: Serialize>(
        &self,
        id: &Json,
        work: impl Future<Output = Result<T, RunError>> + Send + 'static,
    ) {
        let (methods, id, work) = (self.clone(), id.clone(), Box::pin(work));
        self.tasks.spawn(async move {
            let answer = match AssertUnwindSafe(work).catch_unwind().await {
                Ok(answer) => answer.map_err(Failure::from),
                Err(_) => Err(Failure(INTERNAL_ERROR, "the runner failed; see its log".into())),
            };
            methods.answer(&id, answer);
        });
    }

    fn answer(&self, id: &Json, answer: Result<impl Serialize, Failure>) {
        match answer {
            Ok(result) => self.client.reply(id, result),
            Err(Failure(code, message)) => self.client.fail(Some(id), code, &message),
        }
    }

    fn runs(&self) -> MutexGuard<'_, HashMap<String, CancellationToken>> {
        self.runs.lock().expect("not poisoned")
    }
}

/// A string id is the same however it was escaped.
fn key(id: &Json) -> String {
    match id.as_str().contains('\\') {
        true => id.to::<String>().map_or_else(|_| id.as_str().into(), |text| format!("\"{text}\"")),
        false => id.as_str().into(),
    }
}

fn read<T: DeserializeOwned>(params: &str) -> Result<T, Failure> {
    if !params.starts_with('{') {
        return Err(Failure(INVALID_PARAMS, "invalid params: they must be an object".into()));
    }
    let invalid = |error: serde_json::Error| format!("invalid params: {:.500}", error.to_string());
    serde_json::from_str(params).map_err(|error| Failure(INVALID_PARAMS, invalid(error)))
}

impl From<Code> for Request {
    fn from(params: Code) -> Self {
        Self {
            code: params.code,
            tools: params.tools.unwrap_or_default(),
            session: params.session,
            stream: params.stream.unwrap_or_default(),
            labels: params.labels.unwrap_or_default(),
            timeout_seconds: params.timeout_seconds,
            ..Self::default()
        }
    }
}

impl From<RunError> for Failure {
    fn from(error: RunError) -> Self {
        let code = match error {
            RunError::Invalid(_) => INVALID_PARAMS,
            RunError::UnknownSession(_) => UNKNOWN_SESSION,
            RunError::Busy(_) => BUSY,
            RunError::Unavailable(_) => UNAVAILABLE,
        };
        Self(code, error.to_string())
    }
}
