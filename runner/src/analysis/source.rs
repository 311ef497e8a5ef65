//! The text that is checked, and places in it.

use std::sync::OnceLock;

use crate::outcome::CodeError;

/// Removes a byte-order mark and one outer Markdown fence, and ends every line with `\n`.
pub fn clean(code: &str) -> String {
    let code = code.strip_prefix('\u{feff}').unwrap_or(code);
    if code.contains('\r') {
        unfence(&code.replace("\r\n", "\n").replace('\r', "\n")).to_owned()
    } else {
        unfence(code).to_owned()
    }
}

/// No Python program starts with a backtick, and none with `~~~` and a word is worth running.
fn unfence(code: &str) -> &str {
    let fenced = || {
        let text = code.trim();
        let mark = text.chars().next().filter(|mark| matches!(mark, '`' | '~'))?;
        let (opening, rest) = text.split_once('\n')?;
        let width = opening.len() - opening.trim_start_matches(mark).len();
        let body = rest.trim_end_matches(mark);
        (width >= 3 && rest.len() - body.len() >= width).then(|| body.trim_end_matches([' ', '\t']))
    };
    fenced().unwrap_or(code)
}

/// Turns byte offsets into lines and columns, at a cost that does not depend on a line's length.
#[derive(Debug, Default)]
pub(super) struct Positions(OnceLock<Vec<(u32, u32)>>);

/// The distance in bytes between remembered positions.
const STRIDE: usize = 256;

impl Positions {
    pub(super) fn of(&self, source: &str, offset: u32) -> (u32, u32) {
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

/// A `SyntaxError` at `offset`, laid out as Python prints it.
pub(super) fn syntax_error(source: &str, offset: u32, message: &str) -> CodeError {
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
