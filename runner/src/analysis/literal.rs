//! Literal values as JSON, and the fields of format strings.

use ruff_python_ast::{Expr, Number, UnaryOp};

/// The expression's value as JSON, if it is a literal that JSON can hold.
pub(super) fn json(expr: &Expr) -> Option<String> {
    let mut text = String::new();
    write(expr, &mut text).map(|()| text)
}

pub(super) fn quote(text: &str) -> String {
    serde_json::to_string(text).unwrap_or_default()
}

fn write(expr: &Expr, out: &mut String) -> Option<()> {
    match expr {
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

/// One step of a replacement field, such as `.real` or `[0]`.
#[derive(Debug, PartialEq)]
pub(super) enum Step<'a> {
    Attribute(&'a str),
    Item(&'a str),
}

/// A replacement field: the argument's position or keyword (empty for the next one) and its steps.
#[derive(Debug, PartialEq)]
pub(super) struct Field<'a> {
    pub argument: &'a str,
    pub steps: Vec<Step<'a>>,
}

/// The fields that `str.format` would look up, those within format specifications included.
pub(super) fn format_fields(template: &str) -> Vec<Field<'_>> {
    fn take<'a>(rest: &mut &'a str, ends: &[char]) -> &'a str {
        let taken;
        (taken, *rest) = rest.split_at(rest.find(ends).unwrap_or(rest.len()));
        taken
    }
    const ENDS: &[char] = &['.', '[', '!', ':', '{', '}'];
    let mut fields = Vec::new();
    let mut rest = template;
    let mut open = 0_usize;
    while let Some(at) = rest.find(['{', '}']) {
        let closes = rest[at..].starts_with('}');
        rest = &rest[at + 1..];
        if closes {
            open = open.saturating_sub(1);
        } else if open == 0 && rest.starts_with('{') {
            rest = &rest[1..];
        } else {
            open += 1;
            let mut field = Field { argument: take(&mut rest, ENDS), steps: Vec::new() };
            loop {
                if let Some(after) = rest.strip_prefix('.') {
                    rest = after;
                    field.steps.push(Step::Attribute(take(&mut rest, ENDS)));
                } else if let Some(after) = rest.strip_prefix('[') {
                    rest = after;
                    field.steps.push(Step::Item(take(&mut rest, &[']'])));
                    rest = rest.strip_prefix(']').unwrap_or(rest);
                } else {
                    break;
                }
            }
            fields.push(field);
        }
    }
    fields
}
