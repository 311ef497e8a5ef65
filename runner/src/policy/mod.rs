//! Policies: WebAssembly components that judge code, runs and tool calls. No rule lives here.
//!
//! A [`Judge`] asks each policy of a [`PolicySet`] and keeps the strictest answer. Every decision gets a
//! fresh instance with bounded work and memory and nothing of the host, so the same question
//! always has the same answer. A policy that fails denies, with the rule [`FAULT_RULE`].

mod budget;
mod builtin;
mod call;
mod circumstances;
mod component;
mod content;
mod context;
mod decision;
mod fault;
mod filtering;
mod gate;
mod history;
mod info;
mod judge;
mod loaded;
mod opinion;
mod origins;
mod ruling;
mod set;
mod wasm;

pub use budget::{Account, Amount, Spending, Totals};
pub use builtin::BUILTIN_NAMES;
pub use call::Call;
pub use circumstances::Circumstances;
pub use component::Component;
pub use content::{Body, Content, ContentKind};
pub use context::{Context, MountInfo};
pub use decision::Decision;
pub use filtering::{MAX_CONTENT_BYTES, Screen, Treated};
pub use history::CallHistory;
pub use info::{PolicyInfo, Rule};
pub use judge::{Judge, Judgement};
pub(crate) use loaded::json_of;
pub use opinion::{FAULT_RULE, OMITTED_RULE, Opinion};
pub use origins::{Origins, Provenance};
pub use ruling::Ruling;
pub use set::PolicySet;

#[cfg(test)]
mod tests;
