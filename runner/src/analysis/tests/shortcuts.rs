//! Less work must never mean other facts.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;
use crate::analysis::analyse_briefly;

const LINES: &[&str] = &[
    "from os import *",
    "from typing import *",
    "from posixpath import *",
    "from package import *",
    "if x:\n    from subprocess import *",
    "system('a')",
    "e = environ",
    "e['A'] = run",
    "def f():\n    return get_type_hints(List)",
    "def g():\n    global popen\n    popen = [path]",
    "class C:\n    getenv = getenv",
    "del open",
    "with open('a') as file: pass",
    "f'{execv}{1if fork else 0}'",
    "while x:\n    x = y or path",
];

fn code() -> impl Strategy<Value = String> {
    prop::collection::vec(prop::sample::select(LINES), 0..12).prop_map(|lines| lines.join("\n"))
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    /// With a character beyond ASCII, every name of a star import is bound. The comment is long
    /// enough for a budget that allows that.
    #[test]
    fn names_that_are_never_spelt_need_no_binding(code in code()) {
        prop_assert_eq!(facts(&code), facts(&format!("{code}\n# {}", "é".repeat(2000))));
    }

    #[test]
    fn a_brief_analysis_finds_the_same_or_nothing(code in code()) {
        if let Some(brief) = analyse_briefly(&code, &["send"], None) {
            prop_assert_eq!(brief.facts, program(&code).facts);
        }
    }
}

#[test]
fn a_star_import_binds_a_name_however_it_is_spelt() {
    for name in ["system", "ｓystem"] {
        assert_eq!(facts(&format!("from os import *\n{name}()"))[1..], ["name call os.system"]);
    }
}

#[test]
fn only_short_plain_code_is_analysed_briefly() {
    let is_brief = |code: &str| {
        program(code);
        analyse_briefly(code, &[], None).is_some()
    };
    assert!(is_brief(&"from typing import *\ndef f(x: List[int]): return len(x)\n".repeat(10)));
    assert!(!is_brief(&"#".repeat(5000)));
    assert!(!is_brief(&format!("import os\nx = os.a or os.b or os.c\n{}", "x\n".repeat(900))));
}
