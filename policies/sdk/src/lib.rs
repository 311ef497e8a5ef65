//! Write codeward policies in Rust.
//!
//! A policy is a type that holds its settings. It implements [`Policy`], and any of [`Validator`],
//! [`Approver`] and [`Filter`]; [`export!`] makes it a component.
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

mod budget;
mod call;
mod content;
mod facts;
#[doc(hidden)]
pub mod glue;
mod program;
mod report;
mod tree;

pub use budget::{Budget, Overspent};
pub use call::{Call, EarlierCall};
pub use content::Content;
pub use facts::{Argument, Fact, is_dotted_name, is_within, matches_pattern};
pub use glue::types::{Mount, Span, Tool};
pub use program::Program;
pub use report::{Decision, Finding, Report, Rule, Treatment};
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

    /// Takes the place of [`RULES`](Self::RULES), for rules that come from the settings.
    fn rules(&self) -> Vec<Rule> {
        Self::RULES.to_vec()
    }

    /// Whether the policy reads [`Call::origins`]. The runner keeps track of them only if one does.
    fn needs_origins(&self) -> bool {
        false
    }

    /// The tools that the settings name, where `*` stands for any text. The runner reports a name
    /// that matches no tool.
    fn mentioned_tools(&self) -> Vec<String> {
        Vec::new()
    }

    /// For a slow [`prepare`](Self::prepare): its result, in up to 4 MiB. The runner asks once.
    fn save(&self) -> Option<Vec<u8>> {
        None
    }

    /// Makes the policy from what [`save`](Self::save) gave, in place of reading the settings and
    /// preparing. The bytes have no particular alignment.
    fn restore(_saved: &'static [u8]) -> Option<Self> {
        None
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

/// Sees a tool's answer or error before the code does, and the outcome before the caller does.
#[allow(unused_variables)]
pub trait Filter: Policy {
    /// Keeps, replaces or refuses one text.
    fn treat(&self, program: &Program, content: &Content) -> Treatment;

    /// Whether it sees this tool's answers and errors. Those of the others cost nothing.
    fn sees_tool(&self, program: &Program, tool: &Tool) -> bool {
        true
    }

    /// Whether it sees what goes to the caller.
    fn sees_outcome(&self, program: &Program) -> bool {
        true
    }
}

/// Makes a component of a policy: `export!(Mine: Validator)`, or with any mix, such as
/// `export!(Mine: Approver + Filter)`. Its name and version are the crate's.
#[macro_export]
macro_rules! export {
    ($policy:ty: $first:ident $(+ $other:ident)*) => {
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
            $($crate::export!(@$other);)*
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
    (@Filter) => {
        #[cfg(target_family = "wasm")]
        $crate::glue::filter::export_filter!(Component with_types_in $crate::glue::filter);
    };
}
