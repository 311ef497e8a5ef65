//! Fresh, confined CPython processes, and everything that passes to and from them.

mod capture;
mod channel;
mod environment;
mod fonts;
mod frame;
mod handle;
mod interpreter;
mod launcher;
#[cfg(target_os = "linux")]
mod linux;
mod mounts;
mod pipe;
mod pool;
#[cfg(unix)]
mod reactor;
mod scratch;
mod settings;
mod shim;
mod spares;
mod spawn;
mod trail;
mod walk;
mod warmth;

pub(crate) use capture::{Snapshot, Watched};
pub(crate) use environment::variable_names;
pub(crate) use frame::{FromWorker, ToWorker, Violation};
pub(crate) use handle::{Exit, Worker};
pub use interpreter::Interpreter;
pub use launcher::Confinement;
pub(crate) use pool::{Demand, Lease, Pool};
