//! Fresh, confined CPython processes, and everything that passes to and from them.

mod capture;
mod environment;
mod fonts;
mod handle;
mod interpreter;
mod launcher;
mod lease;
#[cfg(target_os = "linux")]
mod linux;
mod mounts;
mod pipe;
mod pool;
mod protocol;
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

pub(crate) use environment::variable_names;
pub(crate) use handle::{Exit, Worker};
pub use interpreter::Interpreter;
pub use launcher::Confinement;
pub(crate) use lease::Lease;
pub(crate) use pool::{Demand, Pool};
pub(crate) use protocol::{Afterwards, FromWorker, Order, ToWorker, Violation};
