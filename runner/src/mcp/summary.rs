//! An outcome as `structuredContent`, cut to what a reply has room for.

use serde::Serialize;
use serde_json::{Value, json};

use super::verbatim;
use crate::json::{Json, escaped_len};
use crate::outcome::{CodeError, Outcome, shorten};

/// Some clients show all of it to the model, so a larger result is left to the linked outcome.
const RESULT_BYTES: usize = 256 << 10;

pub fn output_schema() -> Value {
    let objects = json!({"type": "array", "items": {"type": "object"}});
    json!({
        "type": "object",
        "properties": {
            "status": {
                "type": "string",
                "description": "ok, error, denied, not_approved, timeout, limit_exceeded or cancelled",
            },
            "text": {"type": "string", "description": "All of this in words."},
            "stdout": {"type": "string"},
            "stderr": {"type": "string"},
            "result": {"description": "The last expression, or else the variable `result`."},
            "error": {"type": "object"},
            "findings": objects,
            "files": objects,
            "tool_calls": objects,
            "cut": {"type": "array", "items": {"type": "string"}, "description": "The keys that are not whole here."},
            "session": {"type": "string", "description": "Pass it on to keep the variables."},
            "session_lost": {"type": "boolean"},
            "left_out": {"type": "array", "items": {"type": "string"}, "description": "What a restored session has lost."},
        },
        "required": ["status"],
    })
}

/// Cuts parts to size, and notes which.
pub struct Cutter {
    characters: usize,
    /// For each of nine parts. With the result, that leaves some of a reply's room for its files.
    bytes: usize,
    pub cut: Vec<&'static str>,
}

impl Cutter {
    pub fn new(text_chars: usize, reply_bytes: usize) -> Self {
        Self { characters: text_chars, bytes: reply_bytes / 16, cut: Vec::new() }
    }

    /// All but the files.
    pub fn summary(&mut self, outcome: &Outcome) -> Value {
        let error = outcome.error.as_ref().map(|error| CodeError {
            kind: shorten(&error.kind, 200).into(),
            message: self.text("error", &error.message),
            traceback: self.text("error", &error.traceback),
            line: error.line,
        });
        let (stdout, stderr) =
            (self.text("stdout", &outcome.stdout), self.text("stderr", &outcome.stderr));
        let mut summary = json!(Outcome {
            id: outcome.id.clone(),
            paused: None,
            pending: Vec::new(),
            text: self.text("text", &outcome.text),
            stdout_truncated: outcome.stdout_truncated || stdout != outcome.stdout,
            stderr_truncated: outcome.stderr_truncated || stderr != outcome.stderr,
            stdout,
            stderr,
            result: None,
            error,
            findings: self.list("findings", &outcome.findings).into(),
            files: Vec::new(),
            tool_calls: self.list("tool_calls", &outcome.tool_calls).into(),
            left_out: self.list("left_out", &outcome.left_out).into(),
            ..*outcome
        });
        match &outcome.result {
            Some(result) if result.as_str().len() > RESULT_BYTES => self.note("result"),
            Some(result) => summary["result"] = verbatim::pack(result),
            None => {}
        }
        summary
    }

    pub fn list<'a, T: Serialize>(&mut self, key: &'static str, items: &'a [T]) -> &'a [T] {
        let mut bytes = 0;
        let fits = |item: &&T| {
            bytes += Json::of(item).as_str().len() + 1;
            bytes <= self.bytes
        };
        let kept = &items[..items.iter().take_while(fits).count()];
        if kept.len() < items.len() {
            self.note(key);
        }
        kept
    }

    fn text(&mut self, key: &'static str, text: &str) -> String {
        let mut short = shorten(text, self.characters);
        let mut characters = self.characters.min(self.bytes);
        while escaped_len(&short) > self.bytes {
            (short, characters) = (shorten(text, characters), characters / 4 * 3);
        }
        if short != text {
            self.note(key);
        }
        short.into()
    }

    fn note(&mut self, key: &'static str) {
        if self.cut.last() != Some(&key) {
            self.cut.push(key);
        }
    }
}
