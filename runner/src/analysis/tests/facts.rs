use super::*;

#[test]
fn a_fact_has_its_use_aliases_key_and_place() {
    let code = "import os as x\ne = x.environ\ne['A'] = '1'";
    assert_eq!(
        facts(code),
        [
            "import read os",
            "name read os.environ (alias) <x",
            "name write os.environ (item) <x <e \"A\"",
        ]
    );
    let span = program(code).facts[2].span;
    assert_eq!(&code[span.start as usize..span.end as usize], "e['A']");
}

#[test]
fn only_the_longest_name_is_reported() {
    assert_eq!(facts("import os\nos.path.os.getcwd()")[1..], ["name call os.getcwd"]);
    assert_eq!(facts("x.a.b()"), ["attribute read a", "attribute call b"]);
}

#[test]
fn literal_arguments_are_json() {
    assert_eq!(
        facts(
            "send(-1, 2.0, (None, True), {'k': 'é\\n'}, 10_000_000_000_000_000_000_000, *a, to=b)"
        ),
        [r#"tool call send -1 2.0 [null,true] {"k":"é\n"} 10000000000000000000000 *=? to=?"#]
    );
    assert_eq!(facts("send(b'', 1j, 1e999, {1: 2}, [x], **k)"), ["tool call send ? ? ? ? ? **=?"]);
}

#[test]
fn tools_are_followed_like_modules() {
    assert_eq!(facts("c = call_tool\nc('a-b', n=1)"), ["tool call a-b <c n=1"]);
    assert_eq!(facts("call_tool(name)"), ["tool call * ?"]);
    assert_eq!(
        facts("[send, call_tool]"),
        ["tool escape send (container)", "tool escape * (container)"]
    );
    assert_eq!(facts("def send(): pass\nsend()"), [""; 0]);
}

#[test]
fn what_is_followed_no_further_is_an_escape() {
    let choices: String = (0..40).map(|n| format!("if x:\n    m = os.a{n}\n")).collect();
    let found = facts(&format!("import os\n{choices}m()"));
    for n in 0..40 {
        let is_there = |start: String| found.iter().any(|fact| fact.starts_with(&start));
        assert!(
            is_there(format!("name call os.a{n} ")) || is_there(format!("name escape os.a{n} "))
        );
    }
    let endless = facts("import os\nm = os\nwhile m:\n    m = m.a or m.b");
    assert!(endless.iter().any(|fact| fact.contains("(limit)")));
}

#[test]
fn the_result_is_found() {
    let last = |code: &str| {
        let span = program(code).last_expression?;
        Some(code[span.start as usize..span.end as usize].to_owned())
    };
    assert_eq!(last("x = 1; ((x)\n)  # why\n").as_deref(), Some("((x)\n)"));
    assert_eq!(last("if x:\n    x"), None);
    for code in ["result = 1", "a, result = 1, 2", "result: int = 1", "result += 1"] {
        assert!(program(code).assigns_result, "{code}");
    }
    for code in
        ["result: int", "if x: result = 1", "def f():\n    result = 1", "x and (result := 1)"]
    {
        assert!(!program(code).assigns_result, "{code}");
    }
}

#[test]
fn a_return_outside_any_function_is_noted() {
    let early = program("for x in y:\n    if x: return x\nresult = 1");
    assert!(early.returns && !early.assigns_result);
    assert!(!program("def f(): return 1").returns);
    assert_eq!(facts("return eval(x)"), ["name call builtins.eval ?"]);
}

#[test]
fn an_event_loop_is_needed_wherever_asyncio_may_be_reached() {
    assert!(!program("import json\nawait send()").needs_event_loop);
    for code in ["await asyncio.sleep(0)", "import anyio", "__import__(x)", "ａsyncio.run(x)"] {
        assert!(program(code).needs_event_loop, "{code}");
    }
}

#[test]
fn the_tree_has_the_shape_of_pythons() {
    let program = program("if a: f(k=1)\nelif not b: pass\nelse: del c.d");
    let nodes: Vec<_> = program
        .tree()
        .iter()
        .map(|it| (it.parent, it.field, it.kind.as_str(), it.value.as_deref()))
        .collect();
    assert_eq!(
        nodes,
        [
            (None, "", "Module", None),
            (Some(0), "body", "If", None),
            (Some(1), "test", "Name", Some("a")),
            (Some(1), "body", "Expr", None),
            (Some(3), "value", "Call", None),
            (Some(4), "func", "Name", Some("f")),
            (Some(4), "keywords", "keyword", Some("k")),
            (Some(6), "value", "Constant", Some("1")),
            (Some(1), "orelse", "If", None),
            (Some(8), "test", "UnaryOp", Some("not")),
            (Some(9), "operand", "Name", Some("b")),
            (Some(8), "body", "Pass", None),
            (Some(8), "orelse", "Delete", None),
            (Some(12), "targets", "Attribute", Some("d")),
            (Some(13), "value", "Name", Some("c")),
        ]
    );
}
