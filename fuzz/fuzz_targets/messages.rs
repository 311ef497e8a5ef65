//! Each line from a client gives exactly one message, however it is split, and no line keeps the
//! next from being read.
#![no_main]

use codeward_fuzz::message::{Incoming, Line, Lines};

const LIMIT: usize = 600;
const GOOD: &[u8] = br#"{"jsonrpc":"2.0","id":1,"method":"last"}"#;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let stream = [bytes, b"\n", GOOD].concat();
    let blank = |line: &[u8]| {
        let text = line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(line);
        line.len() <= LIMIT && text.trim_ascii().is_empty()
    };
    let lines: Vec<_> = stream.split(|&byte| byte == b'\n').filter(|line| !blank(line)).collect();
    let (whole, split) = (read(&stream, usize::MAX), read(&stream, 1 + bytes.len() % 61));
    assert_eq!((whole.len(), split.len()), (lines.len(), lines.len()));
    for ((line, whole), split) in lines.iter().zip(&whole).zip(&split) {
        // Of a line that is too long, only what had arrived is read.
        assert!(whole == split || line.len() > LIMIT);
        check(whole, line.len() <= LIMIT);
        check(split, line.len() <= LIMIT);
    }
    assert!(matches!(whole.last(), Some(Incoming::Request { method, .. }) if method == "last"));
});

fn read(stream: &[u8], chunk: usize) -> Vec<Incoming> {
    let (mut lines, mut messages) = (Lines::new(LIMIT), Vec::new());
    for part in stream.chunks(chunk) {
        lines.buffer().extend_from_slice(part);
        messages.extend(std::iter::from_fn(|| lines.next().map(Line::parse)));
        assert!(lines.buffer().len() <= LIMIT, "it holds more than one line's worth");
    }
    lines.finish();
    messages.extend(std::iter::from_fn(|| lines.next().map(Line::parse)));
    messages
}

fn check(message: &Incoming, within_limit: bool) {
    let passed_on = match message {
        Incoming::Request { id, params, .. } => [id.as_ref(), params.as_ref()],
        Incoming::Answer { answer: Ok(value), .. } => [Some(value), None],
        Incoming::Answer { .. } => return,
        Incoming::Invalid { id, .. } => [id.as_ref(), None],
    };
    assert!(within_limit || matches!(message, Incoming::Invalid { .. }));
    for json in passed_on.into_iter().flatten() {
        assert!(!json.as_str().contains(['\n', '\r']), "it would break a line of the protocol");
        json.to::<serde::de::IgnoredAny>().expect("it is JSON");
    }
}
