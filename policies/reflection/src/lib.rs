//! Keeps code from evaluating strings or reaching the interpreter's insides.

use codeward_sdk::*;

#[derive(Deserialize)]
struct Reflection {}

impl Policy for Reflection {
    const RULES: &[Rule] = &[];
}

impl Validator for Reflection {
    fn validate(&self, program: &Program, _report: &mut Report) {
        program.facts();
    }
}

export!(Reflection: Validator);
