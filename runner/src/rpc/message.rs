//! Bytes from the client to JSON-RPC messages. Whatever comes, the next line is read afresh.

use bytes::{Bytes, BytesMut};
use serde::Deserializer;
use serde::de::{IgnoredAny, MapAccess, Visitor};
use serde_json::value::RawValue;

use crate::json::Json;

pub const PARSE_ERROR: i32 = -32700;
/// Begins the error of a request that was answered in a way that cannot be read.
pub const BAD_ANSWER: &str = "its answer is ";
pub const INVALID_REQUEST: i32 = -32600;

const READ_BYTES: usize = 16 << 10;
const KEPT_BYTES: usize = 1 << 20;
const MAX_ID_BYTES: usize = 1024;

/// One line's meaning.
#[derive(Debug, PartialEq)]
pub enum Incoming {
    /// Without an id, a notification.
    Request { id: Option<Json>, method: String, params: Option<Json> },
    /// The client's answer to the runner's request.
    Answer { id: u64, answer: Result<Json, String> },
    /// To be answered with an error.
    Invalid { id: Option<Json>, code: i32, message: String },
}

/// Splits input into lines of bounded length.
pub struct Lines {
    buffer: BytesMut,
    /// How much of `buffer` is known to hold no newline.
    searched: usize,
    limit: usize,
    /// The rest of a line that was too long is being dropped.
    skipping: bool,
}

impl Lines {
    pub fn new(limit: usize) -> Self {
        Self { buffer: BytesMut::new(), searched: 0, limit, skipping: false }
    }

    /// Where to append input.
    pub fn buffer(&mut self) -> &mut BytesMut {
        if self.buffer.is_empty() && self.buffer.try_reclaim(KEPT_BYTES * 4) {
            self.buffer = BytesMut::new();
        }
        self.buffer.reserve(READ_BYTES);
        &mut self.buffer
    }

    /// At the end of input, a last line needs no newline.
    pub fn finish(&mut self) {
        self.buffer.extend_from_slice(b"\n");
    }

    /// The next line that is all there, or is already too long.
    pub fn next(&mut self) -> Option<Line> {
        loop {
            let end =
                memchr::memchr(b'\n', &self.buffer[self.searched..]).map(|at| self.searched + at);
            let length = end.unwrap_or(self.buffer.len());
            if end.is_none() && !self.skipping && length <= self.limit {
                self.searched = length;
                return None;
            }
            let bytes = self.buffer.split_to(length + usize::from(end.is_some())).freeze();
            let line = Line { bytes, limit: (length > self.limit).then_some(self.limit) };
            let is_wanted = !self.skipping && (line.limit.is_some() || !line.content().is_empty());
            (self.searched, self.skipping) = (0, end.is_none());
            if is_wanted || end.is_none() {
                return is_wanted.then_some(line);
            }
        }
    }
}

/// A line that has not been parsed.
pub struct Line {
    bytes: Bytes,
    /// The limit that it is past.
    limit: Option<usize>,
}

impl Line {
    pub fn size(&self) -> usize {
        self.bytes.len()
    }

    /// Takes as long as the line is large.
    pub fn parse(self) -> Incoming {
        self.limit.map_or_else(|| parse(self.content()), |limit| too_long(self.content(), limit))
    }

    /// The line without its ending, or a part of it if it is too long.
    pub fn content(&self) -> &[u8] {
        self.bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&self.bytes).trim_ascii()
    }
}

/// The members that were read before the end, or before an error.
#[derive(Default)]
struct Members<'a> {
    version: Option<&'a RawValue>,
    id: Option<&'a RawValue>,
    method: Option<&'a RawValue>,
    params: Option<&'a RawValue>,
    result: Option<&'a RawValue>,
    error: Option<&'a RawValue>,
    is_answer: bool,
}

impl<'a> Visitor<'a> for &mut Members<'a> {
    type Value = ();

    fn expecting(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        formatter.write_str("one JSON-RPC object (batches are not supported)")
    }

    fn visit_map<A: MapAccess<'a>>(self, mut map: A) -> Result<(), A::Error> {
        while let Some(key) = map.next_key::<String>()? {
            self.is_answer |= key == "result" || key == "error";
            let member = match &*key {
                "jsonrpc" => &mut self.version,
                "id" => &mut self.id,
                "method" => &mut self.method,
                "params" => &mut self.params,
                "result" => &mut self.result,
                "error" => &mut self.error,
                _ => {
                    map.next_value::<IgnoredAny>()?;
                    continue;
                }
            };
            *member = Some(map.next_value()?);
        }
        Ok(())
    }
}

impl<'a> Members<'a> {
    fn read(line: &'a [u8]) -> (Self, serde_json::Result<()>) {
        let (mut members, mut reader) =
            (Self::default(), serde_json::Deserializer::from_slice(line));
        let read = reader.deserialize_map(&mut members).and_then(|()| reader.end());
        (members, read)
    }

    fn id(&self) -> Option<Json> {
        let usable = |id: &&RawValue| {
            id.get().len() <= MAX_ID_BYTES && !id.get().starts_with(['{', '[', 't', 'f'])
        };
        self.id.filter(usable).map(Json::from)
    }

    fn answers(&self) -> Option<u64> {
        self.id.filter(|_| self.is_answer && self.method.is_none())?.get().parse().ok()
    }

    /// A bad answer fails the call that waits for it; anything else gets an error back.
    fn refuse(&self, code: i32, message: String) -> Incoming {
        match self.answers() {
            Some(id) => Incoming::Answer { id, answer: Err(format!("{BAD_ANSWER}{message}")) },
            None => Incoming::Invalid {
                id: self.id().filter(|_| !self.is_answer),
                code,
                message: format!("the message is {message}"),
            },
        }
    }
}

fn too_long(start: &[u8], limit: usize) -> Incoming {
    let start = &start[..start.len().min(2 * MAX_ID_BYTES)];
    Members::read(start)
        .0
        .refuse(INVALID_REQUEST, format!("too large: a line may have {limit} bytes"))
}

/// The meaning of one message.
pub fn parse(line: &[u8]) -> Incoming {
    let (members, read) = Members::read(line);
    if let Err(error) = read {
        return match serde_json::from_slice::<&RawValue>(line) {
            Ok(_) => members.refuse(
                INVALID_REQUEST,
                format!("not a request: {error:.200}", error = error.to_string()),
            ),
            Err(error) => match members.refuse(PARSE_ERROR, format!("not JSON: {error}")) {
                // By the specification, text that does not parse has no id.
                Incoming::Invalid { code, message, .. } => {
                    Incoming::Invalid { id: None, code, message }
                }
                answer => answer,
            },
        };
    }
    let invalid = |why: &str| members.refuse(INVALID_REQUEST, format!("not JSON-RPC 2.0: {why}"));
    if let Some(id) = members.answers() {
        let failure = members.error.filter(|error| error.get() != "null").map(error_text);
        return match (failure, members.result) {
            (Some(message), _) => Incoming::Answer { id, answer: Err(message) },
            (None, Some(result)) => Incoming::Answer { id, answer: Ok(result.into()) },
            (None, None) => invalid("it has no result"),
        };
    }
    if members.version.is_none_or(|version| version.get() != "\"2.0\"") {
        return invalid("`jsonrpc` must be \"2.0\"");
    }
    if members.id.is_some() && members.id().is_none() {
        return invalid("`id` must be a number or a short string");
    }
    match members.method.and_then(|method| serde_json::from_str(method.get()).ok()) {
        Some(method) => {
            Incoming::Request { id: members.id(), method, params: members.params.map(Json::from) }
        }
        None => invalid("`method` must be a string"),
    }
}

fn error_text(error: &RawValue) -> String {
    #[derive(serde::Deserialize)]
    struct Error {
        message: String,
    }
    serde_json::from_str(error.get())
        .map_or_else(|_| error.get().into(), |error: Error| error.message)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn read(input: &[u8], chunk: usize) -> Vec<Incoming> {
        let (mut lines, mut messages) = (Lines::new(80), Vec::new());
        for part in input.chunks(chunk).chain([&b"\n"[..]]) {
            lines.buffer().extend_from_slice(part);
            messages.extend(std::iter::from_fn(|| lines.next()).map(Line::parse));
        }
        messages
    }

    #[test]
    fn an_answer_that_is_not_json_or_too_long_fails_its_call() {
        for result in ["NaN".to_owned(), "1".repeat(200)] {
            let line = format!(r#"{{"jsonrpc":"2.0","id":7,"result":{result}}}"#);
            assert!(matches!(
                read(line.as_bytes(), 9)[..],
                [Incoming::Answer { id: 7, answer: Err(_) }]
            ));
        }
    }

    #[test]
    fn null_is_a_result() {
        let answer = Incoming::Answer { id: 1, answer: Ok(Json::of(&())) };
        assert_eq!(read(br#"{"jsonrpc":"2.0","id":1,"result":null}"#, 99), [answer]);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn a_good_line_is_read_after_any_other(noise in prop::collection::vec(any::<u8>(), 0..300), chunk in 1..100usize) {
            let good = "\n\r\n\u{feff}{\"jsonrpc\":\"2.0\",\"id\":\"a\",\"method\":\"m\"}\r";
            let request = Incoming::Request { id: Some(Json::of("a")), method: "m".into(), params: None };
            prop_assert_eq!(read(&[&noise, good.as_bytes()].concat(), chunk).pop(), Some(request));
        }
    }
}
