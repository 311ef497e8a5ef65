//! Whatever a worker sends reads the same however it is split, and what passes as unambiguous
//! JSON is so to an independent reader.
#![no_main]

use std::collections::HashSet;
use std::fmt;

use bytes::BytesMut;
use codeward_fuzz::frame::{FromWorker, decode};
use codeward_fuzz::json::{Json, JsonError};
use serde::de::{Deserialize, Deserializer, MapAccess, Visitor};
use serde_json::value::RawValue;

const LIMIT: usize = 4096;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let Some((&kind, payload)) = bytes.split_first() else { return };
    // Mutation seldom keeps a length right, so the input also goes in as one frame's payload.
    let framed = [&[kind, 0, 0, 0, 0], &(payload.len() as u32).to_le_bytes()[..], payload].concat();
    for stream in [bytes, &framed] {
        assert_eq!(read(stream, usize::MAX), read(stream, 1 + bytes.len() % 13));
    }
});

fn read(stream: &[u8], chunk: usize) -> Vec<String> {
    let (mut input, mut seen) = (BytesMut::new(), Vec::new());
    for part in stream.chunks(chunk) {
        input.extend_from_slice(part);
        while let Some(frame) = decode(&mut input, LIMIT).transpose() {
            seen.push(format!("{frame:?}"));
            match frame {
                Ok(FromWorker::Call { arguments, .. }) => check(arguments),
                Ok(FromWorker::Done(Some(result))) => check(result.unambiguous().unwrap()),
                Ok(_) => {}
                Err(_) => return seen,
            }
        }
        assert!(input.capacity() < 4 << 20, "a header made the reader reserve too much");
    }
    seen
}

fn check(json: Json) {
    assert!(!json.as_str().contains(['\n', '\r']), "it would break a line of the protocol");
    match json.clone().unambiguous() {
        Ok(_) => assert_eq!(repeats_a_key(json.as_str()).ok(), Some(false)),
        Err(JsonError::DuplicateKey(_)) => {
            assert_ne!(repeats_a_key(json.as_str()).ok(), Some(false))
        }
        Err(_) => {}
    }
}

fn repeats_a_key(text: &str) -> serde_json::Result<bool> {
    let (mut repeats, mut keys) = (false, HashSet::new());
    if text.starts_with('{') {
        for (key, value) in serde_json::from_str::<Members>(text)?.0 {
            repeats |= !keys.insert(key) | repeats_a_key(value.get())?;
        }
    } else if text.starts_with('[') {
        for item in serde_json::from_str::<Vec<&RawValue>>(text)? {
            repeats |= repeats_a_key(item.get())?;
        }
    }
    Ok(repeats)
}

/// An object with all its members, which a map would not keep.
struct Members<'a>(Vec<(String, &'a RawValue)>);

impl<'a> Deserialize<'a> for Members<'a> {
    fn deserialize<D: Deserializer<'a>>(input: D) -> Result<Self, D::Error> {
        input.deserialize_map(Members(Vec::new()))
    }
}

impl<'a> Visitor<'a> for Members<'a> {
    type Value = Self;

    fn expecting(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str("an object")
    }

    fn visit_map<A: MapAccess<'a>>(mut self, mut members: A) -> Result<Self, A::Error> {
        while let Some(member) = members.next_entry()? {
            self.0.push(member);
        }
        Ok(self)
    }
}
