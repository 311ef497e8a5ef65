//! What the call under examination has been charged. Unless its tool is started, that is given back,
//! however the call or its run ends.

use std::sync::{Arc, Mutex, PoisonError};

use tokio::runtime::Handle;
use tokio_util::task::TaskTracker;
use tokio_util::task::task_tracker::TaskTrackerToken;

use crate::offload;
use crate::policy::{Ruling, Totals};
use crate::store::{Ledger, Receipt, Store};

/// The ledger that all runs share.
pub struct Budgets {
    ledger: Arc<Ledger>,
    work: TaskTracker,
}

/// One call's charges.
pub struct Charges {
    ledger: Arc<Ledger>,
    receipt: Mutex<Receipt>,
    /// Keeps the runner from exiting before they are given back.
    working: TaskTrackerToken,
}

impl Budgets {
    pub fn new(store: Arc<Store>, work: TaskTracker) -> Self {
        Self { ledger: Ledger::new(store).into(), work }
    }

    pub fn for_call(&self) -> Arc<Charges> {
        let (ledger, working) = (self.ledger.clone(), self.work.token());
        Arc::new(Charges { ledger, receipt: Mutex::default(), working })
    }
}

impl Charges {
    /// Has `judge` decide by the totals as they stand without this call, and books what it charges
    /// in place of any earlier charges. Blocks.
    pub fn decide(&self, judge: impl Fn(Arc<dyn Totals>) -> Ruling) -> Ruling {
        let (ruling, receipt) = self.ledger.decide(self.replace(Receipt::default()), judge);
        self.replace(receipt);
        ruling
    }

    /// Blocks, so that the run's next call finds the room.
    pub fn give_back(&self) {
        self.ledger.give_back(self.replace(Receipt::default()));
    }

    /// As [`Self::give_back`], for the thread that serves runs.
    pub async fn returned(charges: Option<Arc<Self>>) {
        if let Some(charges) = charges {
            offload::run(move || charges.give_back()).await;
        }
    }

    /// The tool is being started, and may have its effect whatever follows.
    pub fn keep(&self) {
        self.replace(Receipt::default());
    }

    fn replace(&self, receipt: Receipt) -> Receipt {
        std::mem::replace(&mut self.receipt.lock().unwrap_or_else(PoisonError::into_inner), receipt)
    }
}

impl Drop for Charges {
    fn drop(&mut self) {
        let receipt = self.replace(Receipt::default());
        if receipt.is_empty() {
            return;
        }
        let (ledger, working) = (self.ledger.clone(), self.working.clone());
        let give_back = move || {
            ledger.give_back(receipt);
            drop(working);
        };
        match Handle::try_current() {
            Ok(runtime) => drop(runtime.spawn_blocking(give_back)),
            Err(_) => give_back(),
        }
    }
}
