//! The policy author's tools: start a project, build it, and test it on the production host.

mod books;
mod build;
mod case;
mod case_file;
mod expectation;
mod folder;
mod harness;
mod junit;
mod kit;
mod mutate;
mod project;
mod rehearsal;
pub mod replay;
mod text_case;

pub use case_file::case_files;
pub use harness::{CaseResult, Harness, Target};
pub use junit::Junit;
pub use mutate::Mutant;
pub use project::{COMPONENT_FILE, Language, Project};
pub use rehearsal::Rehearsal;
