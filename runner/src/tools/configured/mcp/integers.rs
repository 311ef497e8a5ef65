//! Carries integers past 64 bits through the MCP library, whose trees would round them to floats.
//! Each becomes a marked string as a message arrives, and a number again in the tool's answer.

use std::sync::LazyLock;

use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWriteExt, BufReader};

use crate::json::{Json, Kind};
use crate::tools::configured::exact::is_past_64_bits;

/// The digits of the lowest integer that fits.
const DIGITS: usize = 19;
const PIPE_BYTES: usize = 64 << 10;

/// Random, and never sent, so that no server's string has it.
static MARK: LazyLock<String> = LazyLock::new(crate::random::sure_id);

/// The message with its large integers marked, if it may have any.
pub fn mark(message: &[u8]) -> Option<String> {
    message.split(|byte| !byte.is_ascii_digit()).find(|digits| digits.len() >= DIGITS)?;
    let json = Json::parse(message).ok()?;
    let marked = json.rewrite(|it| is_past_64_bits(it).then(|| format!("\"{}{}\"", *MARK, it.raw)));
    Some(marked.as_str().into())
}

pub fn restore(json: Json) -> Json {
    let Some(mark) = LazyLock::get(&MARK) else { return json };
    json.rewrite(|token| {
        let quoted = (token.kind == Kind::Text).then(|| token.raw.trim_matches('"'))?;
        quoted.strip_prefix(mark.as_str()).map(String::from)
    })
}

/// A server's output with each line marked. A line past `max_bytes` passes in pieces, as it is.
pub fn marking(
    output: impl AsyncRead + Send + Unpin + 'static,
    max_bytes: usize,
) -> impl AsyncRead + Send + Unpin {
    let (marked, mut pipe) = tokio::io::duplex(PIPE_BYTES);
    tokio::spawn(async move {
        let mut output = BufReader::with_capacity(PIPE_BYTES, output);
        loop {
            let (mut line, mut bounded) = (Vec::new(), (&mut output).take(max_bytes as u64 + 2));
            let Ok(1..) = bounded.read_until(b'\n', &mut line).await else { break };
            if let Some(text) = line.ends_with(b"\n").then(|| mark(&line)).flatten() {
                line = (text + "\n").into();
            }
            if pipe.write_all(&line).await.is_err() {
                break;
            }
        }
    });
    marked
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_number_survives_a_tree() {
        let text =
            r#"[18446744073709551616,{"a":-9223372036854775809},1e+30,"18446744073709551616"]"#;
        let tree: serde_json::Value =
            serde_json::from_str(&mark(text.as_bytes()).unwrap()).unwrap();
        assert_eq!(restore(Json::of(&tree)).as_str(), text);
    }
}
