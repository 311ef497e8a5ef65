//! Any text is analysed or refused, and all that is said of it points into it.
//! Form feeds split the input into the calls of a session.
#![no_main]

use codeward_fuzz::analysis::{History, Program, Span, analyse};

const TOOLS: &[&str] = &["lookup", "not-a-name"];

libfuzzer_sys::fuzz_target!(|session: &str| {
    let mut history = None;
    for code in session.splitn(3, '\x0c') {
        match analyse(code, TOOLS, history.as_ref()) {
            Ok(program) => {
                check(&program);
                // Replay relies on this.
                let again = analyse(code, TOOLS, history.as_ref()).unwrap();
                assert_eq!(program.facts, again.facts);
                history.get_or_insert_with(History::default).record(&program);
            }
            Err(error) => assert!(["SyntaxError", "LimitExceeded"].contains(&&*error.kind)),
        }
    }
});

fn check(program: &Program) {
    let locate = |span: Span| {
        assert!(program.source.get(span.start as usize..span.end as usize).is_some(), "{span:?}");
        let (line, column) = program.position(span.start);
        assert!(line >= 1 && column >= 1);
    };
    program.last_expression.into_iter().for_each(locate);
    for fact in &program.facts {
        locate(fact.span);
        for literal in fact.arguments.iter().filter_map(|argument| argument.literal.as_ref()) {
            serde_json::from_str::<serde::de::IgnoredAny>(literal).expect("a literal is JSON");
        }
    }
    for (index, node) in program.tree().iter().enumerate() {
        locate(node.span);
        assert!(node.parent.is_none_or(|parent| (parent as usize) < index), "not in pre-order");
    }
}
