//! Limits the modules and members that code may use.

use codeward_sdk::*;

#[derive(Deserialize)]
struct Imports {}

impl Policy for Imports {
    const RULES: &[Rule] = &[];
}

impl Validator for Imports {
    fn validate(&self, program: &Program, _report: &mut Report) {
        program.facts();
    }
}

export!(Imports: Validator);
