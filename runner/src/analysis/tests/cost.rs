//! What an analysis allocates, counted by the allocator of the tests. Work that allocates nothing
//! is paid from the same budget, so the total stands for time and the peak for memory.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use crate::analysis::{History, MAX_SOURCE_BYTES, analyse, working_bytes};

#[derive(Clone, Copy, Default)]
struct Count {
    held: isize,
    peak: isize,
    total: isize,
}

thread_local!(static COUNT: Cell<Count> = const { Cell::new(Count { held: 0, peak: 0, total: 0 }) });

struct Counting;

#[global_allocator]
static ALLOCATOR: Counting = Counting;

fn note(bytes: isize) {
    COUNT.with(|count| {
        let Count { held, peak, total } = count.get();
        let held = held + bytes;
        count.set(Count { held, peak: peak.max(held), total: total + bytes.max(0) });
    });
}

/// What the system's allocator adds to a block.
const HEADER: isize = 16;

// SAFETY: every call is passed on unchanged to the system's allocator, and `note` allocates nothing.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        note(layout.size() as isize + HEADER);
        // SAFETY: the caller's promises are those that `System` asks for.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        note(-(layout.size() as isize) - HEADER);
        // SAFETY: as above.
        unsafe { System.dealloc(block, layout) }
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        note(size as isize - layout.size() as isize);
        // SAFETY: as above.
        unsafe { System.realloc(block, layout, size) }
    }
}

#[track_caller]
fn within<T>(bound: usize, code: &str, work: impl FnOnce() -> T) -> T {
    COUNT.set(Count::default());
    let result = work();
    let (Count { peak, total, .. }, start) = (COUNT.get(), &code[..code.len().min(200)]);
    assert!(peak as usize <= bound, "{peak} bytes at once, of {bound}: {start:?}");
    assert!(total as usize <= 4 * bound, "{total} bytes in all, of {bound}: {start:?}");
    result
}

/// Does all that a session's call does, and returns whether the code was accepted.
fn call(history: &mut History, code: &str) -> bool {
    let bound = working_bytes(code.len()) + history.working_bytes();
    let program = within(bound, code, || {
        let program = analyse(code, &["send"], Some(history)).ok()?;
        assert!(!program.tree().is_empty());
        Some(program)
    });
    let Some(program) = program else { return false };
    // Growing a table holds the old one and the new one at once.
    within(bound + history.bytes(), code, || history.record(&program));
    history.finished();
    true
}

/// An opening, a part to repeat with its number for `#`, and an ending.
const SHAPES: &[[&str; 3]] = &[
    ["import os as a\nwhile a:\n", " a = a.b# or a\n", ""],
    ["def f():\n a = g\n while a:\n", "  a = a.b# or a\n", ""],
    ["import os\nx = os.a or os.b or os.c or os.d or os.e or os.f\n", "x(#)\n", ""],
    ["import os\nx = os.a or os.b or os.c or os.d or os.e or os.f\nx(", "1,", ")"],
    ["n = ['a', 'b']\nfor m in n: pass\n", "m = m or 'c#'\ngetattr(x, m)\n", ""],
    ["getattr\n", "[];", ""],
    ["from m import A\nx = A() or A.B() or A.C() or A.D()\n", "x.a\n", ""],
    ["```\n", " x='''\n'''\n", ""],
    ["", "x\n", ""],
    ["", "x;", ""],
    ["", "id\n", ""],
    ["", "a#=", "1"],
    ["", "x.a#()\n", ""],
    ["", "\n", ""],
    ["", "$ ", ""],
    ["", "1 ", ""],
    ["", "def\n", ""],
    ["", "a.;", ""],
    ["", "if x:1\n", ""],
    ["", "f'{x}'", ""],
    ["[", "-1,", "]"],
    ["[", "lambda a:0,", "]"],
    ["x", "<x", ""],
    ["import ", "a#,", "a"],
    ["from os import ", "a#,", "a"],
    ["global ", "a#,", "a"],
    ["", "from os import *\n", ""],
    ["", "from m# import *\nx#\n", ""],
    ["print('", "\x01", "')"],
    ["x = '", "{0.a}", "'"],
    ["'", "{0.a[0]}", "'.format(id)"],
    ["getattr(id, '", "a.", "a')"],
    ["f'''{x'''\n", "x\n", ""],
    ["f'{(x}' '''\n", "[", "'''"],
    ["def f():\n", " g#.a(h)\n", ""],
    ["def f():\n global a\n", " a = g#\n", ""],
    ["while x:\n try:\n  with x:\n", "   a# = id\n", " finally: pass"],
    [
        "import random, logging, asyncio, typing\n[random, logging, asyncio, typing]\n",
        "x.os.sys#\n",
        "",
    ],
];

fn repeated([opening, part, ending]: [&str; 3], bytes: usize) -> String {
    let mut code = opening.to_owned();
    for number in 0.. {
        if code.len() + part.len() + ending.len() + 8 > bytes {
            break;
        }
        match part.split_once('#') {
            Some(_) => code += &part.replace('#', &number.to_string()),
            None => code += part,
        }
    }
    code + ending
}

#[test]
fn no_shape_of_code_takes_more_than_is_reserved_for_it() {
    for shape in SHAPES {
        for bytes in [100, 2000, 16 << 10] {
            call(&mut History::default(), &repeated(*shape, bytes));
        }
    }
    assert!(!call(&mut History::default(), &repeated(SHAPES[0], 17_000)));
}

#[test]
fn nor_does_the_largest_code() {
    for shape in SHAPES {
        // As many tokens as may be, and then as many bytes.
        for bytes in [249_000, MAX_SOURCE_BYTES] {
            call(&mut History::default(), &repeated(*shape, bytes));
        }
    }
    assert!(working_bytes(16 << 10) < 30_000_000 && working_bytes(usize::MAX) < 150_000_000);
}

#[test]
fn ordinary_code_is_within_its_budget() {
    let walk = "def last():\n n = root\n while n:\n  n = n.left if n.key else n.right\n return n\n";
    let data = format!("rows = '''{}'''\nprint(f'{{len(rows)}}')", "1,(a),-2.5\n".repeat(300_000));
    let long = "import json\ndef f#(x):\n  return json.dumps({'a': len(x)})\nprint(f#([1]))\n";
    let long = repeated(["", long, ""], 400_000);
    for code in ["from os import *", "from math import *\nfrom re import *", walk, &data, &long] {
        let mut history = History::default();
        assert!(call(&mut history, code) && call(&mut history, "root = 1"), "{:.80}", code);
    }
}

#[test]
fn a_session_is_ended_before_its_history_outgrows_the_limit() {
    let mut history = History::default();
    let mut calls = (0..100).map(|n| repeated(["", &format!("v{n}_# = id\n"), ""], 100_000));
    assert!(calls.any(|code| !call(&mut history, &code) || history.bytes() > 16 << 20));
    let error = analyse("1", &[], Some(&history)).unwrap_err();
    assert!(error.message.ends_with("start a new one"), "{}", error.message);
}

fn any_line() -> impl Strategy<Value = String> {
    let value = "(a|b|c|os|id|send)(\\.[pq]){0,2}";
    let forms = prop::sample::select(vec![
        "$ = @ or @",
        "$ = @ if @ else @",
        "@(@, 'text')",
        "[@ for $ in @ if ($_ := @)]",
        "while @: $ = @ or @",
        "try: $ = @\nexcept @: $ = @",
        "def $():\n global $\n $ = @ or @",
        "$ = lambda: @(@)",
        "class $: __eq__ = @",
        "from os import *",
        "from m import *",
        "import os as $",
        "$ = getattr(@, 'p')",
        "'{0.p.q}'.format(@)",
        "del $",
    ]);
    (forms, "[abc]", prop::collection::vec(value, 3)).prop_map(|(form, name, values)| {
        values.iter().fold(form.replace('$', &name), |line, value| line.replacen('@', value, 1))
    })
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(10), cases: 48, failure_persistence: None, ..Default::default()
    })]

    #[test]
    fn nor_does_any_session_of_random_calls(
        calls in prop::collection::vec((prop::collection::vec(any_line(), 1..8), 1..30_usize), 1..4)
    ) {
        let (mut history, mut sent) = (History::default(), 0);
        for (lines, repeats) in calls {
            let code = (lines.join("\n") + "\n").repeat(repeats);
            call(&mut history, &code);
            sent += code.len();
            prop_assert!(history.bytes() <= working_bytes(sent));
        }
    }
}
