//! A validator on the syntax tree: `while True` needs a way out, or it only waits for the time-out.

use codeward_sdk::*;

const ENDLESS: Rule = Rule {
    id: "endless-loop",
    summary: "A `while True` loop needs a way out",
    help: "Add a `break`, or loop over a range.",
};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct EndlessLoops {}

impl Policy for EndlessLoops {
    const RULES: &[Rule] = &[ENDLESS];
}

impl Validator for EndlessLoops {
    fn validate(&self, program: &Program, report: &mut Report) {
        for node in program.nodes("While") {
            let Some(test) = node.child("test") else { continue };
            let is_forever = matches!(program.text(test.span()), "True" | "1");
            if is_forever && !node.descendants().any(|inner| leaves(inner, node)) {
                report.add(ENDLESS.at(test.span(), "this loop never ends"));
            }
        }
    }
}

/// Whether `inner` hands control out of `the_loop`, and not just out of something within it.
fn leaves(inner: Node, the_loop: Node) -> bool {
    let barriers: &[&str] = match inner.kind() {
        "Break" => &["While", "For", "AsyncFor"],
        "Return" | "Raise" | "Yield" => &["FunctionDef", "AsyncFunctionDef", "Lambda"],
        _ => return false,
    };
    let mut between = inner.ancestors().take_while(|around| *around != the_loop);
    between.all(|around| !barriers.contains(&around.kind()))
}

export!(EndlessLoops: Validator);
