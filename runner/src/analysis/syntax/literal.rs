//! Literal values as JSON, and the fields of format strings.

use ruff_python_ast::{Expr, Number, UnaryOp};

/// The expression's value as JSON, if it is a literal that JSON can hold.
pub(in crate::analysis) fn json(expr: &Expr) -> Option<String> {
    let mut text = String::new();
    write(expr, &mut text)?;
    text.shrink_to_fit();
    Some(text)
}

pub(in crate::analysis) fn quote(text: &str) -> String {
    // Sized ahead: control characters take six bytes each, and growing could double that.
    let escapes = text.bytes().map(|byte| match byte {
        b'"' | b'\\' | b'\n' | b'\t' => 1,
        ..b' ' => 5,
        _ => 0,
    });
    let mut json = Vec::with_capacity(text.len() + escapes.sum::<usize>() + 2);
    serde_json::to_writer(&mut json, text).expect("text has a JSON form");
    String::from_utf8(json).expect("JSON is text")
}

fn write(expr: &Expr, out: &mut String) -> Option<()> {
    match expr {
        Expr::StringLiteral(string) if out.is_empty() => *out = quote(string.value.to_str()),
        Expr::StringLiteral(string) => out.push_str(&quote(string.value.to_str())),
        Expr::NoneLiteral(_) => out.push_str("null"),
        Expr::BooleanLiteral(flag) => out.push_str(if flag.value { "true" } else { "false" }),
        Expr::NumberLiteral(number) => out.push_str(&match &number.value {
            Number::Int(int) => Some(int.to_string().replace('_', ""))
                .filter(|digits| digits.bytes().all(|byte| byte.is_ascii_digit()))?,
            Number::Float(float) => serde_json::Number::from_f64(*float)?.to_string(),
            Number::Complex { .. } => return None,
        }),
        Expr::UnaryOp(sign)
            if sign.op == UnaryOp::USub && sign.operand.is_number_literal_expr() =>
        {
            out.push('-');
            write(&sign.operand, out)?;
        }
        Expr::List(list) => write_all(&list.elts, ['[', ']'], out, write)?,
        Expr::Tuple(tuple) => write_all(&tuple.elts, ['[', ']'], out, write)?,
        Expr::Dict(dict) => write_all(&dict.items, ['{', '}'], out, |item, out| {
            write(item.key.as_ref().filter(|key| key.is_string_literal_expr())?, out)?;
            out.push(':');
            write(&item.value, out)
        })?,
        _ => return None,
    }
    Some(())
}

fn write_all<T>(
    items: &[T],
    [open, close]: [char; 2],
    out: &mut String,
    write_one: impl Fn(&T, &mut String) -> Option<()>,
) -> Option<()> {
    out.push(open);
    for (index, item) in items.iter().enumerate() {
        if index > 0 {
            out.push(',');
        }
        write_one(item, out)?;
    }
    out.push(close);
    Some(())
}

/// A part of a replacement field.
#[derive(Debug, PartialEq)]
pub(in crate::analysis) enum Step<'a> {
    /// A field begins, with the argument's position or keyword; empty for the next one.
    Argument(&'a str),
    /// Such as `.real`.
    Attribute(&'a str),
    /// Such as `[0]`.
    Item(&'a str),
}

/// What `str.format` would look up, within format specifications too.
pub(in crate::analysis) fn format_steps(template: &str) -> impl Iterator<Item = Step<'_>> {
    fn take<'a>(rest: &mut &'a str, ends: &[char]) -> &'a str {
        let taken;
        (taken, *rest) = rest.split_at(rest.find(ends).unwrap_or(rest.len()));
        taken
    }
    const ENDS: &[char] = &['.', '[', '!', ':', '{', '}'];
    let (mut rest, mut open, mut in_field) = (template, 0_usize, false);
    std::iter::from_fn(move || {
        if in_field && let Some(after) = rest.strip_prefix('.') {
            rest = after;
            return Some(Step::Attribute(take(&mut rest, ENDS)));
        }
        if in_field && let Some(after) = rest.strip_prefix('[') {
            rest = after;
            let key = take(&mut rest, &[']']);
            rest = rest.strip_prefix(']').unwrap_or(rest);
            return Some(Step::Item(key));
        }
        loop {
            let at = rest.find(['{', '}'])?;
            let closes = rest[at..].starts_with('}');
            rest = &rest[at + 1..];
            if closes {
                open = open.saturating_sub(1);
            } else if open == 0 && rest.starts_with('{') {
                rest = &rest[1..];
            } else {
                (open, in_field) = (open + 1, true);
                return Some(Step::Argument(take(&mut rest, ENDS)));
            }
        }
    })
}
