//! Fresh, confined CPython processes, and everything that passes to and from them.
//!
//! Each of these imports only from the ones after it: `transfer`, `lease`, `handover`, `meter`,
//! `pool`, `confine`, `setup`, `files`, `protocol`.

mod confine;
mod files;
mod handover;
mod lease;
mod meter;
mod pool;
mod protocol;
#[cfg(unix)]
mod reactor;
mod setup;
mod shim;
mod transfer;

pub use confine::Confinement;
pub(crate) use files::given::check as check_files;
pub use files::given::{Content, GivenFile};
pub(crate) use files::inspector::{Inspected, Inspector};
pub(crate) use files::mounts::{Mounts, View};
pub(crate) use files::sources::Sources;
pub(crate) use lease::{Lease, NotBegun};
pub(crate) use pool::{Demand, Exit, FirstCode, Pool, Probed, Worker};
pub(crate) use protocol::{
    Afterwards, Channel, FromWorker, Order, Repeat, Service, ToWorker, Violation,
};
pub(crate) use setup::environment::variable_names;
pub use setup::interpreter::Interpreter;
pub(crate) use setup::settings::hash_seed;
pub(crate) use transfer::{Transfer, opening_with};
