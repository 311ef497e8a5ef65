//! Batches, which only revision 2025-03-26 has: an array of messages, answered by one array.

use std::sync::{Arc, Mutex, MutexGuard};

use rmcp::model::{ProtocolVersion, RequestId};
use serde_json::value::RawValue;

pub const REVISION: ProtocolVersion = ProtocolVersion::V_2025_03_26;
const MAX_MEMBERS: usize = 100;

/// The members, if the message is an array. The error is for the client.
pub fn split(message: &[u8]) -> Option<Result<Vec<&[u8]>, String>> {
    message.trim_ascii_start().first().filter(|first| **first == b'[')?;
    // Counted first, since this takes no memory for each member.
    let count = serde_json::from_slice::<Vec<serde::de::IgnoredAny>>(message).ok()?.len();
    if !(1..=MAX_MEMBERS).contains(&count) {
        return Some(Err(format!("a batch must have 1 to {MAX_MEMBERS} messages")));
    }
    let members: Vec<&RawValue> = serde_json::from_slice(message).ok()?;
    Some(Ok(members.into_iter().map(|member| member.get().as_bytes()).collect()))
}

/// Nothing if the batch held only notifications.
pub fn join(answers: &[impl AsRef<[u8]>]) -> Option<Vec<u8>> {
    let answers: Vec<_> = answers.iter().map(|answer| answer.as_ref().trim_ascii()).collect();
    (!answers.is_empty()).then(|| [b"[", &answers.join(&b',')[..], b"]"].concat())
}

/// The batches of one connection that still wait for answers.
#[derive(Clone, Default)]
pub struct OpenBatches(Arc<Mutex<Vec<Open>>>);

struct Open {
    awaited: Vec<RequestId>,
    answers: Vec<Vec<u8>>,
}

impl OpenBatches {
    /// `answers` are to the members that could not be read. Returns the reply, if it is whole.
    pub fn open(&self, awaited: Vec<RequestId>, answers: Vec<Vec<u8>>) -> Option<Vec<u8>> {
        if awaited.is_empty() {
            return reply(&answers);
        }
        self.lock().push(Open { awaited, answers });
        None
    }

    /// Takes a request's answer, or none if it was cancelled. Returns the line to send now.
    pub fn settle(&self, id: &RequestId, answer: Option<Vec<u8>>) -> Option<Vec<u8>> {
        let mut open = self.lock();
        let Some(at) = open.iter().position(|batch| batch.awaited.contains(id)) else {
            return answer;
        };
        open[at].awaited.retain(|other| other != id);
        open[at].answers.extend(answer);
        open[at].awaited.is_empty().then(|| reply(&open.remove(at).answers))?
    }

    fn lock(&self) -> MutexGuard<'_, Vec<Open>> {
        self.0.lock().expect("not poisoned")
    }
}

fn reply(answers: &[Vec<u8>]) -> Option<Vec<u8>> {
    let mut line = join(answers)?;
    line.push(b'\n');
    Some(line)
}
