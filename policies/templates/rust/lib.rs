//! A codeward policy: code may not sleep for long. Make the rule your own.
//!
//! `cargo doc --open -p codeward-sdk` shows all that a policy can ask.

use codeward_sdk::*;

const LONG_SLEEP: Rule = Rule {
    id: "long-sleep",
    summary: "Code may not sleep for long",
    // The model reads this, so say what to write instead.
    help: "Call `time.sleep` directly, with a small literal number of seconds.",
};

/// Read from `settings` in the configuration, or in a case.
#[derive(Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Settings {
    max_seconds: f64,
}

impl Default for Settings {
    fn default() -> Self {
        Self { max_seconds: 5.0 }
    }
}

impl Policy for Settings {
    const RULES: &[Rule] = &[LONG_SLEEP];

    /// An error here stops the policy from being loaded.
    fn prepare(&mut self) -> Result<(), String> {
        if self.max_seconds < 0.0 {
            return Err("`max_seconds` cannot be negative".into());
        }
        Ok(())
    }

    /// Given to the model before it writes any code.
    fn instructions(&self) -> String {
        format!("Do not sleep for more than {} seconds.", self.max_seconds)
    }
}

impl Validator for Settings {
    fn validate(&self, program: &Program, report: &mut Report) {
        // `uses` finds the function under any alias, and wherever it or its module is passed on.
        for fact in program.uses("time.sleep") {
            let seconds = fact.argument(0, "secs").and_then(Argument::value::<f64>);
            // Allow only what is seen to be harmless; deny what cannot be seen.
            if !(fact.is_call() && seconds.is_some_and(|seconds| seconds <= self.max_seconds)) {
                let message = format!("this may sleep for more than {} seconds", self.max_seconds);
                report.add(LONG_SLEEP.at(fact.span, message));
            }
        }
    }
}

// To decide about tool calls too, implement `Approver` and export `Validator + Approver`.
export!(Settings: Validator);
