//! What an operator's token can do: list the policies and the runs, and cancel a run.

use hyper::header::{ALLOW, CONTENT_TYPE};
use hyper::{Method, StatusCode};
use serde_json::{Map, Value, json};

use super::reply::{Reply, plain, with};
use crate::Runner;
use crate::policy::PolicySet;

pub const PREFIX: &str = "/operator/";

/// `path` is what follows [`PREFIX`], and `operator` the name of the token.
pub fn answer(runner: &Runner, operator: &str, method: &Method, path: &str) -> Reply {
    let only = |allowed| {
        with(ALLOW, allowed, plain(StatusCode::METHOD_NOT_ALLOWED, format!("use {allowed}\n")))
    };
    match (path, path.strip_prefix("runs/")) {
        ("policies" | "runs", _) if method != Method::GET => only("GET"),
        ("policies", _) => listing(policies(runner)),
        ("runs", _) => listing(json!({"runs": runner.runs()})),
        (_, Some(_)) if method != Method::DELETE => only("DELETE"),
        (_, Some(id)) if runner.cancel(id) => {
            tracing::info!(run = id, operator, "an operator cancelled a run");
            plain(StatusCode::ACCEPTED, "")
        }
        (_, Some(_)) => plain(StatusCode::NOT_FOUND, "no such run is under way on this replica\n"),
        _ => plain(StatusCode::NOT_FOUND, "there are /operator/policies and /operator/runs\n"),
    }
}

fn policies(runner: &Runner) -> Value {
    let listed = |set: &PolicySet| json!(set.policies().collect::<Vec<_>>());
    let by_profile = runner.policies_by_profile();
    let profiles: Map<_, _> =
        by_profile.into_iter().map(|(name, set)| (name, listed(&set))).collect();
    json!({"policies": listed(&runner.policies()), "profiles": profiles})
}

fn listing(value: Value) -> Reply {
    with(CONTENT_TYPE, "application/json", plain(StatusCode::OK, format!("{value:#}\n")))
}
