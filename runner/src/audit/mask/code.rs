//! Rewriting code without the secrets that it spells.

use std::ops::Range;

use super::edit::{MASKED, Replacement};
use crate::analysis::{NodeKind, Program};

/// Replaces a whole literal, so that the code still parses and keeps its lines.
pub(super) fn hidden_literal(program: &Program, index: usize) -> Replacement {
    const QUOTES: [char; 2] = ['"', '\''];
    let (tree, node) = (program.tree(), &program.tree()[index]);
    let written = &program.source[node.span.range()];
    let line_ends = "\\\n".repeat(written.matches('\n').count());
    let quoted = written.trim_start_matches(['r', 'b', 'u', 'R', 'B', 'U']);
    // The text between an f-string's fields has no quotes of its own.
    let is_part = node.parent.is_some_and(|parent| {
        matches!(tree[parent as usize].kind, NodeKind::JoinedStr | NodeKind::TemplateStr)
    });
    let is_closed = |quote: &char| !is_part || (quoted.len() > 1 && quoted.ends_with(*quote));
    let text = match quoted.chars().next().filter(|it| QUOTES.contains(it)).filter(is_closed) {
        Some(quote) => {
            let prefix = &written[..written.len() - quoted.len()];
            format!("{prefix}{quote}{MASKED}{line_ends}{quote}")
        }
        None => format!("{MASKED}{line_ends}"),
    };
    (node.span.range(), text.into())
}

/// Where the comments stand.
pub(super) fn comments(program: &Program) -> Vec<Range<usize>> {
    let source = &program.source;
    let literals = program.tree().iter().filter(|node| node.kind == NodeKind::Constant);
    let mut literals: Vec<_> = literals.map(|node| node.span.range()).collect();
    literals.sort_unstable_by_key(|range| range.start);
    let (mut found, mut at) = (Vec::new(), 0);
    while let Some(start) = source[at..].find('#').map(|offset| at + offset) {
        let next = literals.get(literals.partition_point(|range| range.end <= start));
        at = match next.filter(|range| range.start <= start) {
            Some(literal) => literal.end,
            None => {
                let end = source[start..].find('\n').map_or(source.len(), |it| start + it);
                found.push(start..end);
                end
            }
        };
    }
    found
}

/// Code that does not parse, with each line cut where a value could begin. A missing quote turns
/// strings into code, so nothing after one can be trusted; none of it ran.
pub(super) fn without_values(code: &str, is_masked: impl Fn(&str) -> bool) -> String {
    let mut kept = String::new();
    for line in code.split_inclusive(['\n', '\r']) {
        let text = line.trim_end_matches(['\n', '\r']);
        let (safe, rest) = text.split_at(start_of_values(text, &is_masked));
        kept.extend([safe, if rest.is_empty() { "" } else { MASKED }]);
        // A string may go on in the next lines, and nothing says where it ends.
        if rest.contains("\"\"\"") || rest.contains("'''") || rest.ends_with('\\') {
            break;
        }
        kept.push_str(&line[text.len()..]);
    }
    kept
}

/// The offset of the first quote, number, comment or unusual character, or of what follows a
/// masked name.
fn start_of_values(line: &str, is_masked: impl Fn(&str) -> bool) -> usize {
    let is_letter = |byte: &u8| byte.is_ascii_alphanumeric() || *byte == b'_';
    let mut at = 0;
    for piece in line.as_bytes().chunk_by(|a, b| is_letter(a) && is_letter(b)) {
        if matches!(piece[0], b'"' | b'\'' | b'`' | b'#' | b'0'..=b'9' | 0x80..) {
            return at;
        }
        at += piece.len();
        if is_masked(&line[at - piece.len()..at]) {
            return line.len() - line[at..].trim_start_matches([' ', '=', ':']).len();
        }
    }
    at
}
