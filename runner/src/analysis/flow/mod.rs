//! Follows modules, builtins and tools through the code.
//!
//! One walk over the tree, in the order of evaluation, builds a graph of where values can go
//! (`graph`, `scope`, `names`) and notes what is done with each (`statements`, `expressions`,
//! `calls`). The facts are then read off the graph (`facts`). `history` holds what a session's calls
//! leave behind, and `session` adds a call to it.

mod calls;
mod classes;
mod drawn;
mod exposure;
mod expressions;
mod facts;
mod graph;
mod helpers;
mod history;
mod imports;
mod names;
mod opening;
mod patterns;
mod program;
mod resolve;
mod scope;
mod session;
mod sink;
mod statements;
mod walker;

pub(super) use helpers::resolve_with_helpers;
pub use history::History;
pub use program::Program;
