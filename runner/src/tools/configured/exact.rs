//! Crossing between exact JSON text and `serde_json::Value`, which the MCP library speaks.

use serde_json::Value;

use crate::json::{Json, Token, tokens};

/// The same value as a tree, or the reason why a tree would differ from it.
pub fn to_value(json: &Json) -> Result<Value, String> {
    if tokens(json.as_str()).any(|token| is_past_64_bits(&token)) {
        return Err("an integer does not fit in 64 bits".into());
    }
    json.to().map_err(|error| error.to_string())
}

/// Whether a tree would hold this integer as a float.
pub fn is_past_64_bits(token: &Token) -> bool {
    token.is_integer() && token.raw.parse::<i64>().is_err() && token.raw.parse::<u64>().is_err()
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
