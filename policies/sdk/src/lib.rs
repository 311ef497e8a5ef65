//! Write codeward policies in Rust.
//!
//! A policy is a type that holds its settings. It implements [`Policy`], and [`Validator`],
//! [`Approver`] or both; [`export!`] makes it a component.
//!
//! ```no_run
//! use codeward_sdk::*;
//!
//! const SLEEP: Rule = Rule { id: "sleep", summary: "Code may not sleep", help: "Drop the pause." };
//!
//! #[derive(Deserialize)]
//! #[serde(deny_unknown_fields)]
//! struct NoSleep {}
//!
//! impl Policy for NoSleep {
//!     const RULES: &[Rule] = &[SLEEP];
//! }
//!
//! impl Validator for NoSleep {
//!     fn validate(&self, program: &Program, report: &mut Report) {
//!         for fact in program.uses("time.sleep") {
//!             report.add(SLEEP.at(fact.span, "`time.sleep` holds up a worker"));
//!         }
//!     }
//! }
//!
//! export!(NoSleep: Validator);
//! # fn main() {}
//! ```
//!
//! An instance makes one decision and is then thrown away. So what it is shown is never freed,
//! and needs no lifetimes.

mod call;
mod facts;
#[doc(hidden)]
pub mod glue;
mod program;
mod report;
mod tree;

pub use call::{Call, EarlierCall};
pub use facts::{Argument, Fact, is_dotted_name, is_within};
pub use glue::types::{Mount, Span, Tool};
pub use program::Program;
pub use report::{Decision, Finding, Report, Rule};
pub use serde::Deserialize;
pub use serde_json;
pub use tree::Node;

/// What every policy has. The type is read from the policy's `settings`; mark it
/// `#[serde(deny_unknown_fields)]`, so that a misspelt setting is an error.
pub trait Policy: serde::de::DeserializeOwned + 'static {
    /// Every rule that the policy can report.
    const RULES: &[Rule];

    /// Checks what the types of the settings cannot, and builds any tables. An error stops the
    /// policy from being loaded. The runner does this ahead of demand.
    fn prepare(&mut self) -> Result<(), String> {
        Ok(())
    }

    /// Tells a model the rules in force, so that its first attempt passes.
    fn instructions(&self) -> String {
        String::new()
    }
}

/// Judges code before it runs.
pub trait Validator: Policy {
    /// Any finding denies the run.
    fn validate(&self, program: &Program, report: &mut Report);
}

/// Decides whether a run, and then each tool call, may go ahead.
#[allow(unused_variables)]
pub trait Approver: Policy {
    /// Decides about the whole run, once the validators have accepted the code.
    fn approve_run(&self, program: &Program) -> Decision {
        Decision::Allow
    }

    /// Decides about one call of a tool that the policy [`watches`](Self::watches).
    fn approve_call(&self, program: &Program, call: &Call) -> Decision {
        Decision::Allow
    }

    /// Whether calls of this tool need deciding. Calls of the others cost nothing, and are still
    /// in [`Call::earlier`].
    fn watches(&self, tool: &Tool) -> bool {
        true
    }

    /// Whether a yes to the question of [`approve_run`](Self::approve_run) also settles this
    /// tool's `requires_approval`. If not, each of its calls is asked about.
    fn covers(&self, tool: &Tool) -> bool {
        false
    }
}

/// Makes a component of a policy: `export!(Mine: Validator)`, `export!(Mine: Approver)` or
/// `export!(Mine: Validator + Approver)`. Its name and version are the crate's.
#[macro_export]
macro_rules! export {
    ($policy:ty: $first:ident $(+ $second:ident)?) => {
        const _: () = {
            struct Package;
            impl $crate::glue::Package for Package {
                type Policy = $policy;
                const NAME: &str = env!("CARGO_PKG_NAME");
                const VERSION: &str = env!("CARGO_PKG_VERSION");
            }
            #[allow(dead_code)]
            type Component = $crate::glue::Component<Package>;
            $crate::export!(@Setup);
            $crate::export!(@$first);
            $($crate::export!(@$second);)?
        };
    };
    (@Setup) => {
        #[cfg(target_family = "wasm")]
        $crate::glue::setup::export_setup!(Component with_types_in $crate::glue::setup);
    };
    (@Validator) => {
        #[cfg(target_family = "wasm")]
        $crate::glue::validator::export_validator!(Component with_types_in $crate::glue::validator);
    };
    (@Approver) => {
        #[cfg(target_family = "wasm")]
        $crate::glue::approver::export_approver!(Component with_types_in $crate::glue::approver);
    };
}
