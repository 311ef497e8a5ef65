//! Content that is too large for a reply, kept for a while for the client to read as a resource.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, MutexGuard, Weak};
use std::time::Duration;

use bytes::Bytes;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use tokio_util::task::AbortOnDropHandle;

use crate::capacity::{Claimant, Shares};
use crate::config::Limits;

/// Not `file:`, which a client might take for a path on its own machine.
const SCHEME: &str = "codeward:///";
const NOT_IN_PATHS: &AsciiSet =
    &NON_ALPHANUMERIC.remove(b'/').remove(b'.').remove(b'-').remove(b'_');

/// It has a quarter of the runner's memory. A caller who needs room loses their oldest content.
#[derive(Clone)]
pub struct Shelf {
    state: Arc<Mutex<State>>,
    most: usize,
    lifetime: Duration,
}

#[derive(Default)]
struct State {
    /// Oldest first.
    runs: VecDeque<Kept>,
    bytes: Shares,
}

struct Kept {
    id: String,
    owner: Claimant,
    items: Vec<Item>,
    bytes: usize,
    _expiry: AbortOnDropHandle<()>,
}

#[derive(Clone)]
pub struct Item {
    pub uri: String,
    pub media_type: String,
    pub data: Bytes,
}

/// The name of content that is inside a reply.
pub fn uri(path: &str) -> String {
    format!("{SCHEME}{}", utf8_percent_encode(path.trim_start_matches('/'), NOT_IN_PATHS))
}

/// The name of content that the run `id` puts on the shelf. `number` tells its items apart.
pub fn kept_uri(id: &str, number: usize, name: &str) -> String {
    uri(&format!("{id}/{number}/{name}"))
}

impl Shelf {
    pub fn new(limits: &Limits) -> Self {
        let lifetime = Duration::from_secs_f64(limits.session_idle_seconds);
        Self { state: Arc::default(), most: limits.runner_memory_bytes / 4, lifetime }
    }

    /// Keeps all of one run's items, or none.
    pub fn keep(&self, id: &str, owner: &Claimant, items: Vec<Item>) -> bool {
        let bytes = items.iter().map(|item| item.data.len() + item.uri.len() + 200).sum();
        let mut state = lock(&self.state);
        while !state.bytes.admits(owner, bytes, self.most) {
            if bytes > self.most || !state.discard(|kept| kept.owner == *owner) {
                return false;
            }
        }
        state.bytes.add(owner, bytes);
        let expiry = expire(Arc::downgrade(&self.state), id.into(), self.lifetime);
        let _expiry = AbortOnDropHandle::new(tokio::spawn(expiry));
        state.runs.push_back(Kept { id: id.into(), owner: owner.clone(), items, bytes, _expiry });
        true
    }

    /// Another caller's content looks like content that does not exist.
    pub fn find(&self, uri: &str, caller: &Claimant) -> Option<Item> {
        let mut parts = uri.strip_prefix(SCHEME)?.split('/');
        let (id, number): (_, usize) = (parts.next()?, parts.next()?.parse().ok()?);
        let state = lock(&self.state);
        let kept = state.runs.iter().find(|kept| kept.id == id && kept.owner == *caller)?;
        kept.items.get(number).filter(|item| item.uri == uri).cloned()
    }
}

impl State {
    /// Whether there was one to discard.
    fn discard(&mut self, is_it: impl Fn(&Kept) -> bool) -> bool {
        let kept = self.runs.iter().position(is_it).and_then(|at| self.runs.remove(at));
        kept.map(|kept| self.bytes.remove(&kept.owner, kept.bytes)).is_some()
    }
}

async fn expire(state: Weak<Mutex<State>>, id: String, lifetime: Duration) {
    tokio::time::sleep(lifetime).await;
    state.upgrade().map(|state| lock(&state).discard(|kept| kept.id == id));
}

fn lock(state: &Mutex<State>) -> MutexGuard<'_, State> {
    state.lock().expect("not poisoned")
}
