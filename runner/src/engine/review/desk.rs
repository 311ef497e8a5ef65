//! Where a run that does not pause waits for a reviewer.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use tokio::runtime::Handle;
use tokio::sync::Mutex;
use tokio::time::{Instant, sleep, timeout};
use tokio_util::task::TaskTracker;

use crate::outcome::{Answer, Reply};
use crate::store::{Asking, Reviews, Store};
use crate::{offload, random};

const POLL: Duration = Duration::from_millis(200);

/// One runner's open questions.
pub struct Desk {
    store: Reviews,
    id: Arc<str>,
    /// The replies as they were last read, and when. One reading serves all who wait.
    replies: Mutex<(Instant, HashMap<String, Reply>)>,
    work: TaskTracker,
}

/// Takes its question out of the store, however the wait ends.
struct Posted {
    store: Reviews,
    /// Absent once it has been withdrawn.
    id: Option<String>,
    work: TaskTracker,
    runtime: Handle,
}

impl Desk {
    pub fn new(store: Arc<Store>, work: TaskTracker) -> Self {
        let replies = Mutex::new((Instant::now(), HashMap::new()));
        Self { store: Reviews::new(store), id: random::sure_id().into(), replies, work }
    }

    /// Waits for a reviewer's answer. `asking` is called on the blocking pool.
    pub async fn ask(
        &self,
        asking: impl FnOnce() -> Asking + Send + 'static,
        patience: Duration,
    ) -> Reply {
        let (id, desk, store) = (random::sure_id(), self.id.clone(), self.store.clone());
        let (work, runtime) = (self.work.clone(), Handle::current());
        let posted = Posted { store, id: Some(id.clone()), work, runtime };
        // It is dropped only after the write, even if the run is cancelled meanwhile.
        let post = move || {
            let id = posted.id.as_deref().expect("it is new");
            posted.store.post(&desk, id, &asking(), patience).map(|()| posted)
        };
        let mut posted = match offload::run(post).await {
            Ok(posted) => posted,
            Err(failure) => {
                return Reply::Answered(Answer::no(format!(
                    "no reviewer could be asked: {failure}"
                )));
            }
        };
        tracing::info!(question = id, "a run waits for a reviewer; see `codeward approvals`");
        let seen = timeout(patience, self.reply_to(&id)).await.ok();
        // An answer that the store took in time counts, though no poll has seen it.
        let last = offload::run(move || posted.withdraw()).await;
        seen.or(last).unwrap_or(Reply::Expired)
    }

    async fn reply_to(&self, id: &str) -> Reply {
        loop {
            sleep(POLL).await;
            let (read_at, replies) = &mut *self.replies.lock().await;
            if read_at.elapsed() >= POLL {
                let (store, desk) = (self.store.clone(), self.id.clone());
                // A store that is down may be back before the question expires.
                let read = offload::run(move || store.replies(&desk)).await.unwrap_or_default();
                (*read_at, *replies) = (Instant::now(), read.into_iter().collect());
            }
            if let Some(reply) = replies.remove(id) {
                return reply;
            }
        }
    }
}

impl Posted {
    /// Blocks.
    fn withdraw(&mut self) -> Option<Reply> {
        self.store.withdraw(&self.id.take()?).ok()?
    }
}

impl Drop for Posted {
    fn drop(&mut self) {
        if let Some(id) = self.id.take() {
            let store = self.store.clone();
            self.work.spawn_blocking_on(move || store.withdraw(&id), &self.runtime);
        }
    }
}
