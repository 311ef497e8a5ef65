//! What a client may ask for, read from its parameters.

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::toolsets::Toolsets;
use crate::config::Mount;
use crate::json::Json;
use crate::tools::ToolSpec;
use crate::{Answer, GivenFile, Request, Resumption, RunError};

const METHOD_NOT_FOUND: i32 = -32601;
const INVALID_PARAMS: i32 = -32602;
const UNKNOWN_SESSION: i32 = -32001;
const BUSY: i32 = -32002;
const UNAVAILABLE: i32 = -32003;
const UNKNOWN_TOOLSET: i32 = -32004;
const NOT_PAUSED: i32 = -32005;

pub enum Method {
    Execute(Request),
    Resume(Resumption),
    Check(Request),
    Describe(Request),
    FindTools(Request, String),
    /// From a snapshot, if one is named.
    OpenSession(Option<String>, Request),
    SaveSession(String),
    DeleteSnapshot(String),
    CloseSession(String),
    Cancel(Json),
}

/// A JSON-RPC error's code and message.
pub struct Failure(pub i32, pub String);

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Code {
    code: String,
    tools: Option<Vec<ToolSpec>>,
    toolset: Option<String>,
    profile: Option<String>,
    files: Option<Vec<GivenFile>>,
    inputs: Option<BTreeMap<String, Json>>,
    mounts: Option<Vec<Mount>>,
    session: Option<String>,
    end_session: Option<bool>,
    pause: Option<bool>,
    stream: Option<bool>,
    labels: Option<BTreeMap<String, String>>,
    timeout_seconds: Option<f64>,
    traceparent: Option<String>,
    output_folder: Option<PathBuf>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Resume {
    paused: String,
    answers: Option<Vec<Said>>,
    tools: Option<Vec<ToolSpec>>,
    toolset: Option<String>,
    stream: Option<bool>,
    traceparent: Option<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Said {
    id: String,
    approved: bool,
    approver: Option<String>,
    reason: Option<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Describe {
    /// Only for `find_tools`.
    query: Option<String>,
    /// It makes no difference to what a model is told.
    #[serde(rename = "pause")]
    _pause: Option<bool>,
    tools: Option<Vec<ToolSpec>>,
    toolset: Option<String>,
    profile: Option<String>,
    files: Option<Vec<GivenFile>>,
    inputs: Option<BTreeMap<String, Json>>,
    mounts: Option<Vec<Mount>>,
    session: Option<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Open {
    snapshot: Option<String>,
    profile: Option<String>,
    files: Option<Vec<GivenFile>>,
    inputs: Option<BTreeMap<String, Json>>,
    mounts: Option<Vec<Mount>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct OfSession {
    session: String,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct OfSnapshot {
    snapshot: String,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Cancel {
    run: Json,
}

impl Method {
    /// Takes as long as `params` is large.
    pub fn read(name: &str, params: Option<Json>, toolsets: &Toolsets) -> Result<Self, Failure> {
        let params =
            params.as_ref().map(Json::as_str).filter(|text| *text != "null").unwrap_or("{}");
        match name {
            "execute" => Ok(Self::Execute(read::<Code>(params)?.request(toolsets)?)),
            "resume" => Ok(Self::Resume(read::<Resume>(params)?.wish(toolsets)?)),
            "check" => Ok(Self::Check(read::<Code>(params)?.request(toolsets)?)),
            "describe" | "find_tools" => {
                let Describe {
                    query, tools, toolset, profile, files, inputs, mounts, session, ..
                } = read(params)?;
                let with_tools = Request { session, ..with_tools(tools, toolset, toolsets)? };
                let request =
                    Open { snapshot: None, profile, files, inputs, mounts }.add_to(with_tools);
                match (name, query) {
                    ("describe", None) => Ok(Self::Describe(request)),
                    ("find_tools", Some(query)) => Ok(Self::FindTools(request, query)),
                    _ => {
                        let message = "invalid params: `find_tools`, and only that, takes `query`";
                        Err(Failure(INVALID_PARAMS, message.into()))
                    }
                }
            }
            "session.open" => read::<Open>(params)
                .map(|mut it| Self::OpenSession(it.snapshot.take(), it.add_to(Request::default()))),
            "session.save" => read(params).map(|OfSession { session }| Self::SaveSession(session)),
            "snapshot.delete" => {
                read(params).map(|OfSnapshot { snapshot }| Self::DeleteSnapshot(snapshot))
            }
            "session.close" => {
                read(params).map(|OfSession { session }| Self::CloseSession(session))
            }
            "cancel" => read(params).map(|Cancel { run }| Self::Cancel(run)),
            _ => {
                let known = "execute, resume, check, describe, find_tools, session.open, session.save, \
                     session.close, snapshot.delete and cancel";
                Err(Failure(METHOD_NOT_FOUND, format!("no method {name:.100?}; there are {known}")))
            }
        }
    }
}

fn read<T: DeserializeOwned>(params: &str) -> Result<T, Failure> {
    if !params.starts_with('{') {
        return Err(Failure(INVALID_PARAMS, "invalid params: they must be an object".into()));
    }
    let invalid = |error: serde_json::Error| format!("invalid params: {:.500}", error.to_string());
    serde_json::from_str(params).map_err(|error| Failure(INVALID_PARAMS, invalid(error)))
}

/// A request with these tools. A `toolset` names them, or without them stands for them.
fn with_tools(
    tools: Option<Vec<ToolSpec>>,
    toolset: Option<String>,
    toolsets: &Toolsets,
) -> Result<Request, Failure> {
    let Some(name) = toolset else {
        return Ok(Request { tools: tools.unwrap_or_default(), ..Request::default() });
    };
    let message = "no toolset of that name is kept; send the request again with its `tools`";
    let kept =
        toolsets.resolve(name, tools).ok_or_else(|| Failure(UNKNOWN_TOOLSET, message.into()));
    Ok(Request { toolset: Some(kept?), ..Request::default() })
}

impl Open {
    fn add_to(self, request: Request) -> Request {
        Request {
            profile: self.profile,
            files: self.files.unwrap_or_default(),
            inputs: self.inputs.unwrap_or_default(),
            mounts: self.mounts.unwrap_or_default(),
            ..request
        }
    }
}

impl Code {
    fn request(self, toolsets: &Toolsets) -> Result<Request, Failure> {
        let Self { profile, files, inputs, mounts, .. } = self;
        Ok(Open { snapshot: None, profile, files, inputs, mounts }.add_to(Request {
            code: self.code,
            session: self.session,
            end_session: self.end_session.unwrap_or_default(),
            pause: self.pause.unwrap_or_default(),
            stream: self.stream.unwrap_or_default(),
            labels: self.labels.unwrap_or_default(),
            timeout_seconds: self.timeout_seconds,
            traceparent: self.traceparent,
            output_folder: self.output_folder,
            ..with_tools(self.tools, self.toolset, toolsets)?
        }))
    }
}

impl Resume {
    fn wish(self, toolsets: &Toolsets) -> Result<Resumption, Failure> {
        let answer = |Said { id, approved, approver, reason }| {
            (id, Answer { approved, approver, reason, verified: false })
        };
        let has_tools = self.tools.is_some() || self.toolset.is_some();
        let Request { tools, toolset, .. } = with_tools(self.tools, self.toolset, toolsets)?;
        Ok(Resumption {
            paused: self.paused,
            answers: self.answers.into_iter().flatten().map(answer).collect(),
            tools: has_tools.then(|| toolset.unwrap_or_else(|| tools.into())),
            stream: self.stream.unwrap_or_default(),
            traceparent: self.traceparent,
            ..Resumption::default()
        })
    }
}

impl From<RunError> for Failure {
    fn from(error: RunError) -> Self {
        let code = match error {
            RunError::Invalid(_) => INVALID_PARAMS,
            RunError::UnknownSession(_) => UNKNOWN_SESSION,
            RunError::NotPaused(_) => NOT_PAUSED,
            RunError::Busy(_) => BUSY,
            RunError::Unavailable(_) => UNAVAILABLE,
        };
        Self(code, error.to_string())
    }
}
