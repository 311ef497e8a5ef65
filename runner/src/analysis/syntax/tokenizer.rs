//! The errors that CPython finds in the tokens alone. It reports these before any other, since a
//! quote or a bracket that is missing makes nonsense of what follows.

use unicode_ident::is_xid_continue;

use crate::analysis::text::place::line_of;
use crate::analysis::text::scan::{Kind, Token, tokens};

/// An error, with its offset.
pub(super) type Fault = (usize, String);

pub(super) enum Tokens {
    Sound,
    Faulty(Fault),
    /// The innermost bracket that is still open at the end.
    Unclosed(Fault),
}

/// Past CPython's own limit, at which the code has been refused.
const MAX_OPEN: usize = 2000;

pub(super) fn check(source: &str) -> Tokens {
    // Brackets, and the strings whose fields they may be in.
    let mut open: Vec<Token> = Vec::new();
    for token in tokens(source) {
        let (at, text) = (token.range.start, &source[token.range.clone()]);
        let fault = match token.kind {
            Kind::Open | Kind::Quote if open.len() == MAX_OPEN => return Tokens::Sound,
            Kind::Open | Kind::Quote => {
                open.push(token);
                None
            }
            Kind::Close
                if text != "}"
                    && open.iter().nth_back(1).is_some_and(|it| it.kind == Kind::Quote) =>
            {
                Some((at, format!("f-string: unmatched '{text}'; expecting '}}'")))
            }
            Kind::Close => mismatch(source, open.pop(), &token).map(|message| (at, message)),
            Kind::EndQuote => {
                open.pop().filter(|it| it.kind != Kind::Quote).map(|_| unclosed_field(at))
            }
            Kind::Unterminated if open.iter().filter(|it| it.kind == Kind::Quote).count() > 1 => {
                Some(unclosed_field(at))
            }
            Kind::Unterminated => Some((at, unterminated(source, &token))),
            Kind::Word | Kind::Sign => text
                .char_indices()
                .find_map(|(offset, character)| Some((at + offset, invalid_character(character)?))),
            _ => None,
        };
        if let Some(fault) = fault {
            return Tokens::Faulty(fault);
        }
    }
    match open.pop() {
        Some(Token { range, .. }) => {
            Tokens::Unclosed((range.start, format!("'{}' was never closed", &source[range])))
        }
        None => Tokens::Sound,
    }
}

fn unclosed_field(at: usize) -> Fault {
    (at, "f-string: expecting '}'".into())
}

fn mismatch(source: &str, opening: Option<Token>, closing: &Token) -> Option<String> {
    let close = &source[closing.range.clone()];
    let Some(opening) = opening else { return Some(format!("unmatched '{close}'")) };
    let open = &source[opening.range.clone()];
    if matches!((open, close), ("(", ")") | ("[", "]") | ("{", "}")) {
        return None;
    }
    let line = line_of(source, opening.range.start);
    let is_elsewhere = line != line_of(source, closing.range.start);
    let place = if is_elsewhere { format!(" on line {line}") } else { String::new() };
    Some(format!(
        "closing parenthesis '{close}' does not match opening parenthesis '{open}'{place}"
    ))
}

fn unterminated(source: &str, quote: &Token) -> String {
    let text = &source[quote.range.clone()];
    let (kind, end) = match text.ends_with("'''") || text.ends_with("\"\"\"") {
        true => ("triple-quoted string", source.trim_end().len()),
        false => ("string", quote.range.start),
    };
    format!("unterminated {kind} literal (detected at line {})", line_of(source, end))
}

fn invalid_character(character: char) -> Option<String> {
    if character.is_ascii_graphic() || is_xid_continue(character) {
        return None;
    }
    let code = u32::from(character);
    // `escape_debug` keeps what can be printed.
    Some(match character.escape_debug().len() == 1 && !character.is_whitespace() {
        true => format!("invalid character '{character}' (U+{code:04X})"),
        false => format!("invalid non-printable character U+{code:04X}"),
    })
}
