//! Lines and columns, and errors that point at them.

use std::sync::OnceLock;

use crate::outcome::CodeError;

/// Turns byte offsets into lines and columns, at a cost that does not depend on a line's length.
#[derive(Debug, Default)]
pub(in crate::analysis) struct Positions(OnceLock<Vec<(u32, u32)>>);

/// The distance in bytes between remembered positions.
const STRIDE: usize = 256;

impl Positions {
    pub(in crate::analysis) fn of(&self, source: &str, offset: u32) -> (u32, u32) {
        let bytes = source.as_bytes();
        let marks = self.0.get_or_init(|| {
            let mut marks = vec![(1, 1)];
            for chunk in bytes.chunks_exact(STRIDE) {
                marks.push(advance(marks[marks.len() - 1], chunk));
            }
            marks
        });
        let offset = source.floor_char_boundary(offset as usize);
        advance(marks[offset / STRIDE], &bytes[offset - offset % STRIDE..offset])
    }
}

fn advance(from: (u32, u32), bytes: &[u8]) -> (u32, u32) {
    bytes.iter().fold(from, |(line, column), byte| match byte {
        b'\n' => (line + 1, 1),
        0x80..=0xbf => (line, column),
        _ => (line, column + 1),
    })
}

/// The line of one offset, counted from 1.
pub(in crate::analysis) fn line_of(source: &str, offset: usize) -> usize {
    1 + source.bytes().take(offset).filter(|byte| *byte == b'\n').count()
}

/// A `SyntaxError` at `offset`, laid out as Python prints it.
pub(in crate::analysis) fn syntax_error(source: &str, offset: u32, message: &str) -> CodeError {
    const CONTEXT: usize = 100;
    // An error at the end of the input belongs to the last line that has text.
    let offset = offset.min(source.trim_end().len() as u32);
    let (line, column) = Positions::default().of(source, offset);
    let text = source.split('\n').nth(line as usize - 1).unwrap_or_default();
    let before = column as usize - 1;
    let indent = text.chars().take_while(|c| c.is_whitespace()).count();
    let skipped = indent.max(before.saturating_sub(CONTEXT));
    let shown: String = text.chars().skip(skipped).take(2 * CONTEXT).collect();
    let padding = " ".repeat(before.saturating_sub(skipped));
    CodeError {
        kind: "SyntaxError".into(),
        message: message.into(),
        line: Some(line),
        traceback: format!(
            "  File \"<code>\", line {line}\n    {shown}\n    {padding}^\nSyntaxError: {message}\n"
        ),
    }
}
