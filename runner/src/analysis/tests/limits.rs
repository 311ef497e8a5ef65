use super::*;
use crate::analysis::{History, MAX_SOURCE_BYTES};

/// Each nests once more for each repeat of its first and last part.
const NESTINGS: &[[&str; 3]] = &[
    ["(", "1", ")"],
    ["[", "", "]"],
    ["{1:", "1", "}"],
    ["f(", "", ")"],
    ["f'{", "1", "}'"],
    ["-", "1", ""],
    ["not ", "1", ""],
    ["", "x", ".a"],
    ["", "x", "()"],
    ["", "x", "[0]"],
    ["", "1", "+1"],
    ["2**", "2", ""],
    ["1 if x else ", "1", ""],
    ["lambda a, b: ", "1", ""],
    ["lambda a=", "1", ": 1"],
    ["(1 + ", "1", " + 1 + 1, 2)"],
];

/// Does everything that recurses, on the stack that a spawned thread has.
fn on_small_stack(code: String) -> Result<(), String> {
    let work = move || {
        let program = analyse(&code, &[], None).map_err(|error| error.kind)?;
        assert!(!program.tree().is_empty());
        History::default().record(&program);
        Ok(())
    };
    std::thread::Builder::new().stack_size(2 << 20).spawn(work).unwrap().join().unwrap()
}

fn nested([open, middle, close]: [&str; 3], depth: usize) -> String {
    open.repeat(depth) + middle + &close.repeat(depth)
}

#[test]
fn any_depth_is_analysed_or_refused() {
    for nesting in NESTINGS {
        assert_eq!(on_small_stack(nested(*nesting, 190)), Ok(()), "{nesting:?}");
        for depth in [999, 1499, 2999] {
            let ended = on_small_stack(nested(*nesting, depth));
            assert!(ended.is_ok() || ended == Err("LimitExceeded".into()), "{nesting:?}");
        }
        assert_eq!(
            on_small_stack(nested(*nesting, 100_000)),
            Err("LimitExceeded".into()),
            "{nesting:?}"
        );
    }
    let blocks = |depth| {
        (0..depth).map(|n| " ".repeat(n) + "if x:\n").collect::<String>() + &" ".repeat(depth) + "x"
    };
    assert_eq!(on_small_stack(blocks(100)), Ok(()));
    assert_eq!(on_small_stack(blocks(101)), Err("LimitExceeded".into()));
}

#[test]
fn deep_code_that_is_also_invalid_is_refused() {
    let openings = ["", "f'{x' ", "f'''{x'''\n", "f'{x!r' ", "(\n", "match x:\n case "];
    let parts = ["(", "(]", "-", "x.", "yield a, ", "async ", "f'{", "f'{x:", "[')',", "a as "];
    for opening in openings {
        for part in parts {
            let ended = on_small_stack(format!("{opening}{}\n}}'", part.repeat(30_000)));
            assert!(ended.is_err(), "{opening}{part}");
        }
    }
    let hidden = format!("f'''{{x'''\n{}", "(#)\n".repeat(100_000));
    assert_eq!(on_small_stack(hidden), Err("SyntaxError".into()));
}

#[test]
fn long_flat_code_is_not_deep() {
    let repeated = |[open, item, close]: [&str; 3]| open.to_owned() + &item.repeat(5000) + close;
    for shape in [
        ["[", "-x.a(1)[2], ", "]"],
        ["[", "lambda a, b: -a, ", "]"],
        ["if x: pass\n", "elif x.a: y = 1\n", ""],
        ["", "x.a == -1 or ", "x"],
        ["f'", "{x.a:>3} ", "'"],
        ["(", "f'{x}'\n", ")"],
        ["", "x = x.a; ", ""],
    ] {
        assert_eq!(on_small_stack(repeated(shape)), Ok(()), "{shape:?}");
    }
}

#[test]
fn too_much_code_is_refused() {
    let refused = Err("LimitExceeded".to_owned());
    assert_eq!(on_small_stack("#".repeat(MAX_SOURCE_BYTES)), Ok(()));
    assert_eq!(on_small_stack("#".repeat(MAX_SOURCE_BYTES + 1)), refused);
    assert_eq!(on_small_stack("from math import *\n".repeat(101)), refused);
    let loops: String = (0..90).map(|n| " ".repeat(n) + "while x:\n").collect();
    let names: Vec<_> = (0..40_000).map(|n| format!("a{n}=1")).collect();
    assert_eq!(on_small_stack(loops + &" ".repeat(90) + &names.join(";")), refused);
    let choices: Vec<_> = (0..16).map(|n| format!("os.{}{n}", "a".repeat(490))).collect();
    let uses = format!("import os\nx = {}\n{}", choices.join(" or "), "x\n".repeat(50_000));
    assert_eq!(on_small_stack(uses), refused);
}
