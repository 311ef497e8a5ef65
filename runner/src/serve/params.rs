//! What a client may ask for, read from its parameters.

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde::Deserialize;
use serde::de::DeserializeOwned;

use crate::json::Json;
use crate::tools::ToolSpec;
use crate::{Request, RunError};

const METHOD_NOT_FOUND: i32 = -32601;
const INVALID_PARAMS: i32 = -32602;
const UNKNOWN_SESSION: i32 = -32001;
const BUSY: i32 = -32002;
const UNAVAILABLE: i32 = -32003;

pub enum Method {
    Execute(Request),
    Check(Request),
    Describe(Request),
    OpenSession(Request),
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
    profile: Option<String>,
    session: Option<String>,
    end_session: Option<bool>,
    stream: Option<bool>,
    labels: Option<BTreeMap<String, String>>,
    timeout_seconds: Option<f64>,
    output_folder: Option<PathBuf>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Describe {
    tools: Option<Vec<ToolSpec>>,
    profile: Option<String>,
    session: Option<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Open {
    profile: Option<String>,
}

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

impl Method {
    /// Takes as long as `params` is large.
    pub fn read(name: &str, params: Option<Json>) -> Result<Self, Failure> {
        let params =
            params.as_ref().map(Json::as_str).filter(|text| *text != "null").unwrap_or("{}");
        match name {
            "execute" => read(params).map(|code: Code| Self::Execute(code.into())),
            "check" => read(params).map(|code: Code| Self::Check(code.into())),
            "describe" => read(params).map(|Describe { tools, profile, session }| {
                let tools = tools.unwrap_or_default();
                Self::Describe(Request { tools, profile, session, ..Request::default() })
            }),
            "session.open" => read(params).map(|Open { profile }| {
                Self::OpenSession(Request { profile, ..Request::default() })
            }),
            "session.close" => read(params).map(|Close { session }| Self::CloseSession(session)),
            "cancel" => read(params).map(|Cancel { run }| Self::Cancel(run)),
            _ => {
                let known = "execute, check, describe, session.open, session.close and cancel";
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

impl From<Code> for Request {
    fn from(params: Code) -> Self {
        Self {
            code: params.code,
            tools: params.tools.unwrap_or_default(),
            profile: params.profile,
            session: params.session,
            end_session: params.end_session.unwrap_or_default(),
            stream: params.stream.unwrap_or_default(),
            labels: params.labels.unwrap_or_default(),
            timeout_seconds: params.timeout_seconds,
            output_folder: params.output_folder,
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
