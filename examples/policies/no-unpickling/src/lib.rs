//! A validator on facts: data libraries may not unpickle, since a pickle can run any code.

use codeward_sdk::*;

const UNPICKLE: Rule = Rule {
    id: "unpickle",
    summary: "Code may not read pickles",
    help: "Read CSV, JSON or Parquet instead.",
};
const ALLOW_PICKLE: Rule = Rule {
    id: "allow-pickle",
    summary: "numpy.load may not be told to read pickles",
    help: "Call `numpy.load` directly, and leave `allow_pickle` out.",
};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct NoUnpickling {}

impl Policy for NoUnpickling {
    const RULES: &[Rule] = &[UNPICKLE, ALLOW_PICKLE];

    fn instructions(&self) -> String {
        "Do not read pickles.".into()
    }
}

impl Validator for NoUnpickling {
    fn validate(&self, program: &Program, report: &mut Report) {
        for name in ["pandas.read_pickle", "pandas.io.pickle"] {
            for fact in program.uses(name) {
                report.add(UNPICKLE.at(fact.span, format!("`{}` can unpickle", fact.name)));
            }
        }
        for fact in program.uses("numpy.load") {
            let flag = fact.argument(2, "allow_pickle");
            let is_off = flag.is_none_or(|flag| flag.value() == Some(false));
            if !(fact.is_call() && is_off && !fact.unpacks()) {
                report.add(ALLOW_PICKLE.at(fact.span, "`numpy.load` may unpickle here"));
            }
        }
    }
}

export!(NoUnpickling: Validator);
