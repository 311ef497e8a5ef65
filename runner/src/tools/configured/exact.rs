//! Crossing between exact JSON text and `serde_json::Value`, which the MCP library speaks.

use std::ops::Range;

use serde_json::Value;

use crate::json::Json;

/// The same value as a tree, or the reason why a tree would differ from it.
pub fn to_value(json: &Json) -> Result<Value, String> {
    let text = json.as_str();
    let too_large = |token: &str| {
        !token.contains(['"', '.', 'e', 'E'])
            && token.parse::<i64>().is_err()
            && token.parse::<u64>().is_err()
    };
    if literals(text).any(|range| too_large(&text[range])) {
        return Err("an integer does not fit in 64 bits".into());
    }
    json.to().map_err(|error| error.to_string())
}

/// Where the strings and numbers of valid JSON stand.
pub(super) fn literals(text: &str) -> impl Iterator<Item = Range<usize>> {
    let bytes = text.as_bytes();
    let mut at = 0;
    std::iter::from_fn(move || {
        let start = at + bytes[at..].iter().position(|b| matches!(b, b'"' | b'-' | b'0'..=b'9'))?;
        at = start + 1;
        if bytes[start] == b'"' {
            while bytes[at] != b'"' {
                at += if bytes[at] == b'\\' { 2 } else { 1 };
            }
            at += 1;
        } else {
            let in_number = |b: &&u8| matches!(b, b'0'..=b'9' | b'.' | b'e' | b'E' | b'+' | b'-');
            at += bytes[at..].iter().take_while(in_number).count();
        }
        Some(start..at)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn through_tree(text: &str) -> Result<String, String> {
        let json = Json::parse(text.as_bytes()).map_err(|error| error.to_string())?;
        to_value(&json).map(|value| value.to_string())
    }

    #[test]
    fn what_a_tree_holds_is_kept() {
        let text = r#"{"z":2.0,"a":[-9223372036854775808,18446744073709551615,true,false],"s":"99999999999999999999\"\\"}"#;
        assert_eq!(through_tree(text).unwrap(), text);
    }

    #[test]
    fn what_a_tree_would_change_is_refused() {
        for text in [
            "18446744073709551616",
            r#"{"a\"":[-9223372036854775809]}"#,
            "1e999",
            r#""\ud800""#,
            r#"[{"a":{"$serde_json::private::RawValue":"1"}}]"#,
            r#"[{"a":{"\u0024serde_json::private::Raw\u0056alue":"1"}}]"#,
        ] {
            assert!(through_tree(text).is_err(), "{text}");
        }
    }
}
