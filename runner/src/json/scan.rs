//! The one scanner of JSON text, for work that a tree would spoil: it keeps every byte in place.

use std::borrow::Cow;
use std::ops::Range;

/// What a token is. Commas, colons, `true`, `false` and `null` are passed over.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    /// `{` or `[`.
    Open,
    /// `}` or `]`.
    Close,
    /// A string before a colon.
    Key,
    /// Any other string.
    Text,
    /// A number.
    Number,
}

/// A piece of JSON text.
#[derive(Clone, Debug)]
pub struct Token<'a> {
    /// What it is.
    pub kind: Kind,
    /// As it is written, quotes included.
    pub raw: &'a str,
    /// The offset of its first byte.
    pub start: usize,
}

impl<'a> Token<'a> {
    /// Where it stands.
    pub fn range(&self) -> Range<usize> {
        self.start..self.start + self.raw.len()
    }

    /// A string's value, or any other token as it is written. `None` for a string that holds half
    /// a surrogate pair, which JSON's grammar allows and Unicode does not.
    pub fn decoded(&self) -> Option<Cow<'a, str>> {
        match self.kind {
            Kind::Key | Kind::Text if self.raw.contains('\\') => {
                serde_json::from_str(self.raw).ok().map(Cow::Owned)
            }
            Kind::Key | Kind::Text => Some(self.raw[1..self.raw.len() - 1].into()),
            _ => Some(self.raw.into()),
        }
    }

    /// For searching: a string that cannot be decoded is given as it is written.
    pub fn text(&self) -> Cow<'a, str> {
        self.decoded().unwrap_or_else(|| self.raw[1..self.raw.len() - 1].into())
    }

    /// Whether it is a number with no fraction or exponent.
    pub fn is_integer(&self) -> bool {
        self.kind == Kind::Number && !self.raw.contains(['.', 'e', 'E'])
    }
}

/// The tokens of `json`, which must be valid, in order.
pub fn tokens(json: &str) -> impl Iterator<Item = Token<'_>> {
    let (bytes, mut at) = (json.as_bytes(), 0);
    std::iter::from_fn(move || {
        let begins = |b: &u8| matches!(b, b'{' | b'[' | b'}' | b']' | b'"' | b'-' | b'0'..=b'9');
        let start = at + bytes[at..].iter().position(begins)?;
        at = start + 1;
        let kind = match bytes[start] {
            b'{' | b'[' => Kind::Open,
            b'}' | b']' => Kind::Close,
            b'"' => {
                while *bytes.get(at)? != b'"' {
                    at += if bytes[at] == b'\\' { 2 } else { 1 };
                }
                at += 1;
                if bytes[at..].trim_ascii_start().starts_with(b":") {
                    Kind::Key
                } else {
                    Kind::Text
                }
            }
            _ => {
                let goes_on = |b: &&u8| matches!(b, b'0'..=b'9' | b'.' | b'e' | b'E' | b'+' | b'-');
                at += bytes[at..].iter().take_while(goes_on).count();
                Kind::Number
            }
        };
        Some(Token { kind, raw: &json[start..at], start })
    })
}

/// `json` with each token replaced for which `replace` gives new JSON text.
pub fn rewrite<'a>(
    json: &'a str,
    mut replace: impl FnMut(&Token<'a>) -> Option<String>,
) -> Cow<'a, str> {
    let (mut written, mut copied) = (String::new(), 0);
    for token in tokens(json) {
        if let Some(new) = replace(&token) {
            written.extend([&json[copied..token.start], &new]);
            copied = token.range().end;
        }
    }
    if copied == 0 { json.into() } else { (written + &json[copied..]).into() }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;
    use serde_json::Value;

    use super::*;

    fn any_json() -> impl Strategy<Value = Value> {
        let text = || "[a\"\\\\:é\n{1-]{0,5}";
        let leaf = prop_oneof![
            any::<i64>().prop_map(Value::from),
            (-1e300..1e300).prop_map(Value::from),
            any::<Option<bool>>().prop_map(Value::from),
            text().prop_map(Value::from),
        ];
        leaf.prop_recursive(4, 30, 4, move |inner| {
            let fields = prop::collection::vec((text(), inner.clone()), 0..4);
            prop_oneof![
                prop::collection::vec(inner, 0..4).prop_map(Value::from),
                fields.prop_map(|fields| Value::Object(fields.into_iter().collect())),
            ]
        })
    }

    fn walk(value: &Value, found: &mut Vec<(Kind, String)>) {
        match value {
            Value::Number(number) => found.push((Kind::Number, number.to_string())),
            Value::String(text) => found.push((Kind::Text, text.clone())),
            Value::Array(items) => {
                found.push((Kind::Open, "[".into()));
                items.iter().for_each(|item| walk(item, found));
                found.push((Kind::Close, "]".into()));
            }
            Value::Object(fields) => {
                found.push((Kind::Open, "{".into()));
                for (key, item) in fields {
                    found.push((Kind::Key, key.clone()));
                    walk(item, found);
                }
                found.push((Kind::Close, "}".into()));
            }
            Value::Null | Value::Bool(_) => {}
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn scanning_the_text_agrees_with_walking_the_tree(value in any_json()) {
            let (text, mut expected) = (serde_json::to_string_pretty(&value).unwrap(), Vec::new());
            walk(&value, &mut expected);
            let scanned: Vec<_> = tokens(&text).map(|it| (it.kind, it.text().into_owned())).collect();
            prop_assert_eq!(scanned, expected);
            prop_assert_eq!(rewrite(&text, |token| Some(token.raw.into())), &*text);
        }
    }
}
