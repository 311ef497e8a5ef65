use super::*;
use crate::analysis::History;

/// The facts of the last call. A call that ends with `1 / 0` fails; the others finish.
fn last_facts(calls: &[&str]) -> Vec<String> {
    let mut history = History::default();
    let mut found = Vec::new();
    for code in calls {
        let program = analyse(code, &["send"], Some(&history)).unwrap();
        found = program.facts.iter().map(describe).collect();
        history.record(&program);
        if !code.contains("1 / 0") {
            history.finished();
        }
    }
    found
}

#[track_caller]
fn check(calls: &[&str], start: &str, is_expected: bool) {
    let found = last_facts(calls);
    assert_eq!(
        found.iter().any(|fact| fact.starts_with(start)),
        is_expected,
        "{calls:?}: {found:?}"
    );
}

#[test]
fn aliases_carry_over() {
    assert_eq!(
        last_facts(&["import os as a", "b = a", "x = 1", "b.system()"]),
        ["name call os.system <a <b"]
    );
    check(&["t = send", "t()"], "tool call send", true);
    check(&["from numpy import *", "x = 1", "os.system()"], "name call os.system", true);
    check(&["import os", "os = 1", "os.system()"], "name", false);
}

#[test]
fn a_call_may_have_stopped_at_any_statement() {
    check(&["import os\nm = os\n1 / 0\nm = 1", "m.system()"], "name call os.system", true);
    check(&["1 / 0\neval = 1", "eval()"], "name call builtins.eval", true);
    check(&["exit()\neval = 1", "eval()"], "name call builtins.eval", true);
    check(&["if x: return\neval = 1", "eval()"], "name call builtins.eval", true);
    check(&["eval = 1", "eval()"], "name", false);
    check(&["eval = 1", "1 / 0", "eval()"], "name", false);
    check(&["eval = 1", "del eval", "eval()"], "name call builtins.eval", true);
}

#[test]
fn earlier_functions_see_later_bindings() {
    let system = "name call os.system";
    check(&["def f(): m.system()", "import os as m"], system, true);
    check(&["def f():\n    x = m.path\n    x.os.system()", "pass", "import os as m"], system, true);
    check(
        &["g = (m.system() for _ in 'a')", "def f():\n    global m\n    import os as m"],
        system,
        true,
    );
    check(&["def f(): m.system()", "from os import *", "m = path.os"], system, true);
    check(&["def f(): system()", "from os import *"], system, true);
    check(&["def f(): return m", "import os as m"], "name escape os", true);
    check(&["eval = 1\ndef f(): eval()", "del eval"], "name call builtins.eval", true);
    check(&["def f(): g(x, '__globals__')", "g = getattr"], "attribute read __globals__", true);
    check(&["def f(m): m.system()", "import os as m"], system, false);
    check(&["m = 1\nm.system()", "import os as m"], system, false);
}

#[test]
fn earlier_functions_may_bind_at_any_later_time() {
    let system = "name call os.system";
    check(&["def f():\n    global m\n    import os as m", "m = 1\nf()\nm.system()"], system, true);
    let pass_on = "def f():\n    global b\n    b = a.os";
    check(&[pass_on, "from os import path as a", "b.system()"], system, true);
    check(&[pass_on, "def g(): b.system()", "from os import path as a"], system, true);
}

#[test]
fn a_reader_that_is_replaced_later_lets_its_argument_escape() {
    let escape = "name escape os.environ";
    check(&["import os\ndef f(): len(os.environ)", "def len(e): pass"], escape, true);
    check(&["def f(): len(e)", "def len(e): pass", "from os import environ as e"], escape, true);
    check(&["def f(): len(e)", "from os import environ as e", "def len(e): pass"], escape, true);
    check(&["import os\ndef f(x): x == os.environ", "class A:\n    __eq__ = g"], escape, true);
    check(&["class A:\n    __eq__ = g", "import os\nA() == os.environ"], escape, true);
    check(&["def f(): len(e)", "from os import environ as e"], escape, false);
    check(&["import os\nlen(os.environ)", "def len(e): pass"], escape, false);
}

#[test]
fn an_escaped_module_may_turn_up_in_another_call() {
    check(&["import random\nbox = [random]", "box[0]._os"], "name escape os", true);
    check(&["def f(m): m._os", "import random\nf(random)"], "name escape os", true);
}

#[test]
fn repeating_calls_adds_nothing_to_the_history() {
    let mut history = History::default();
    let code = "import os\ndef f(): return len(os.environ), g(n.real)\nn = f()";
    let mut size_after = |calls| {
        for _ in 0..calls {
            history.record(&analyse(code, &[], Some(&history)).unwrap());
            history.finished();
        }
        history.bytes()
    };
    assert_eq!(size_after(3), size_after(200));
}
