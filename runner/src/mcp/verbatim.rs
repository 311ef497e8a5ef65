//! Carries JSON that `serde_json::Value` would change, such as a large integer, past the MCP
//! library: it travels as a marked string, and is put back as the message is written.

use std::sync::LazyLock;

use base64::prelude::{BASE64_STANDARD, Engine as _};
use serde_json::Value;

use crate::json::Json;
use crate::tools::configured::exact;

/// Random, and never sent, so that code cannot print it.
static MARK: LazyLock<String> = LazyLock::new(crate::random::sure_id);

pub fn pack(json: &Json) -> Value {
    exact::to_value(json)
        .unwrap_or_else(|_| format!("{}{}", *MARK, BASE64_STANDARD.encode(json.as_str())).into())
}

/// The message as it should be written, if it holds a packed value. None holds two.
pub fn unpack(message: &[u8]) -> Option<Vec<u8>> {
    let mark = LazyLock::get(&MARK)?;
    let (before, rest) = str::from_utf8(message).ok()?.split_once(mark.as_str())?;
    let (packed, after) = rest.split_once('"')?;
    let json = BASE64_STANDARD.decode(packed).ok()?;
    Some([before.strip_suffix('"')?.as_bytes(), &json, after.as_bytes()].concat())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_value_is_written_as_it_was() {
        for text in ["2.0", r#"{"b":[1267650600228229401496703205376],"a":"\""}"#, r#""\ud800""#] {
            let message = serde_json::json!([pack(&Json::parse(text.as_bytes()).unwrap()), "x"]);
            let message = message.to_string().into_bytes();
            assert_eq!(unpack(&message).unwrap_or(message), format!(r#"[{text},"x"]"#).as_bytes());
        }
    }
}
