//! Lets code read its environment, but not change it.

use codeward_sdk::*;

#[derive(Deserialize)]
struct Environ {}

impl Policy for Environ {
    const RULES: &[Rule] = &[];
}

impl Validator for Environ {
    fn validate(&self, program: &Program, _report: &mut Report) {
        program.facts();
    }
}

export!(Environ: Validator);
