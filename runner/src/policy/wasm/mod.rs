//! Everything that touches wasmtime.

mod cache;
mod compiled;
mod engines;
mod host;
mod instance;
mod linked;
mod state;
mod subject;
mod wasi;

pub(super) use bindings::codeward::policy::types;
pub(super) use compiled::Compiled;
pub(super) use engines::Lane;
pub(super) use instance::{Allowance, Answer, Instance};
pub(super) use state::{Declared, Setup};
pub(super) use subject::{Question, Subject};

mod bindings {
    wasmtime::component::bindgen!({
        path: "../wit",
        world: "full-policy",
        imports: { default: trappable },
    });
}
