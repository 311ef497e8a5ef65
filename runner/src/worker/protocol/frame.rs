//! The messages between runner and worker. Code can forge any of them, so reading trusts nothing.
//!
//! A frame is a kind byte, a call number and a payload size (both `u32`, little-endian), and then
//! the payload.

use std::path::PathBuf;

use bytes::{Buf, Bytes, BytesMut};
use serde::Deserialize;

use crate::json::Json;
use crate::outcome::CodeError;

const HEADER: usize = 9;
/// Room for an error report, which the shim clips, however small `result_bytes` is.
const REPORT_BYTES: usize = 512 << 10;
const CHUNK_BYTES: usize = 256 << 10;
const NAME_BYTES: usize = 1024;

/// What a worker says.
#[derive(Debug)]
pub enum FromWorker {
    /// `C`: the tool's name as JSON, a newline, and the arguments.
    Call { number: u32, name: String, arguments: Json },
    /// `X`: the code no longer waits for this call.
    Abandon { number: u32 },
    /// `S`
    Service { number: u32, service: Service },
    /// `T`: readings of clocks, in the shim's own form.
    Readings(Json),
    /// `I`: after a probe, the code has made every call that it can. It waits for an answer.
    Idle { number: u32 },
    /// `E`: the report that follows is not the end. The interpreter then exits in full, which may
    /// print, write files and take time.
    Exiting,
    /// `D`: the result, or nothing.
    Done(Option<Json>),
    /// `F`: the code raised.
    Failed(CodeError),
    /// `L`: the code ran into a limit.
    Exceeded(CodeError),
    /// Only in answer to an order to save or to restore.
    Snapshot(Piece),
}

/// What a worker says about a snapshot.
#[derive(Debug)]
pub enum Piece {
    /// `B`: the next bytes of one that it writes. An empty one asks for the bytes of one to read.
    Chunk(Bytes),
    /// `K`: it is done, and has kept all but these.
    LeftOut(Vec<String>),
}

/// Something that a confined worker cannot do for itself.
#[derive(Debug, Deserialize)]
#[serde(tag = "service", rename_all = "lowercase")]
#[cfg_attr(not(target_os = "linux"), allow(dead_code))]
pub enum Service {
    /// Asks for matplotlib's font list.
    Fonts,
    /// Asks for an installed module's bytecode, by the name that it has in the runner's cache.
    Bytecode { name: u64, path: String },
    /// Asks about a tool that the order left out, or without a name, which there are.
    Tool { name: Option<String> },
    /// Asks to set the mode, or the times in nanoseconds, of `path` relative to `descriptor`.
    Metadata {
        descriptor: Option<u32>,
        path: Option<PathBuf>,
        mode: Option<u32>,
        times: Option<[i64; 2]>,
    },
}

/// What the runner says. Each payload is JSON.
#[derive(Clone, Copy, Debug)]
#[repr(u8)]
pub enum ToWorker {
    /// Code to run.
    Run = b'R',
    /// The value of a call.
    Answer = b'A',
    /// Why a call has no value.
    Refusal = b'N',
    /// Asks to be told when the code is idle.
    Probe = b'P',
}

/// A worker broke the protocol, or went away.
#[derive(Debug, PartialEq, thiserror::Error)]
pub enum Violation {
    #[error("the worker sent a message of {0} bytes, which is more than result_bytes")]
    TooLarge(usize),
    #[error("the worker sent a malformed message")]
    Malformed,
    #[error("the worker closed its channel")]
    Closed,
}

/// What goes before a payload of `size` bytes.
pub fn header(kind: ToWorker, number: u32, size: usize) -> [u8; HEADER] {
    let size = u32::try_from(size).expect("limits keep payloads under 4 GiB");
    let mut header = [kind as u8; HEADER];
    header[1..5].copy_from_slice(&number.to_le_bytes());
    header[5..].copy_from_slice(&size.to_le_bytes());
    header
}

/// The length of the frame with which `input` begins, as its header claims.
pub fn claimed_len(input: &[u8]) -> Option<usize> {
    Some(HEADER + input.get(5..HEADER)?.get_u32_le() as usize)
}

/// Takes one frame off `input`, if it holds a whole one. `limit` bounds results and arguments.
pub fn decode(input: &mut BytesMut, limit: usize) -> Result<Option<FromWorker>, Violation> {
    let Some(&kind) = input.first() else { return Ok(None) };
    let limit = match kind {
        b'C' | b'D' => limit,
        b'B' => CHUNK_BYTES,
        b'X' | b'S' | b'E' | b'K' | b'T' | b'I' | b'F' | b'L' => REPORT_BYTES,
        _ => return Err(Violation::Malformed),
    };
    let Some(mut header) = input.get(1..HEADER) else { return Ok(None) };
    let (number, size) = (header.get_u32_le(), header.get_u32_le() as usize);
    if size > limit {
        return Err(Violation::TooLarge(size));
    }
    let Some(payload) = input.get(HEADER..HEADER + size) else {
        input.reserve(HEADER + size - input.len());
        return Ok(None);
    };
    let frame = interpret(kind, number, payload).ok_or(Violation::Malformed)?;
    input.advance(HEADER + size);
    Ok(Some(frame))
}

fn interpret(kind: u8, number: u32, payload: &[u8]) -> Option<FromWorker> {
    Some(match kind {
        b'C' => {
            let (name, arguments) = payload.split_at(payload.iter().position(|&b| b == b'\n')?);
            let mut name: String = serde_json::from_slice(name).ok()?;
            name.truncate(name.floor_char_boundary(NAME_BYTES));
            let arguments = Json::parse(arguments).ok().filter(|a| a.as_str().starts_with('{'))?;
            FromWorker::Call { number, name, arguments }
        }
        b'X' => FromWorker::Abandon { number },
        b'S' => FromWorker::Service { number, service: serde_json::from_slice(payload).ok()? },
        b'D' if payload.is_empty() => FromWorker::Done(None),
        b'D' => FromWorker::Done(Some(match Json::parse(payload) {
            Ok(result) => result.readable(),
            // Valid JSON still fails here if it has a key that serde_json keeps for itself.
            Err(_) => {
                serde_json::from_slice::<serde::de::IgnoredAny>(payload).ok()?;
                Json::of(str::from_utf8(payload).ok()?)
            }
        })),
        b'T' => FromWorker::Readings(Json::parse(payload).ok()?),
        b'I' => FromWorker::Idle { number },
        b'E' => FromWorker::Exiting,
        b'B' => FromWorker::Snapshot(Piece::Chunk(Bytes::copy_from_slice(payload))),
        b'K' => FromWorker::Snapshot(Piece::LeftOut(serde_json::from_slice(payload).ok()?)),
        b'F' => FromWorker::Failed(serde_json::from_slice(payload).ok()?),
        _ => FromWorker::Exceeded(serde_json::from_slice(payload).ok()?),
    })
}

#[cfg(test)]
mod tests {
    use bytes::BufMut;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn frame(kind: u8, payload: &str) -> Vec<u8> {
        let size = (payload.len() as u32).to_le_bytes();
        [&[kind, 7, 0, 0, 0], &size[..], payload.as_bytes()].concat()
    }

    fn read(bytes: &[u8]) -> Result<Option<FromWorker>, Violation> {
        decode(&mut bytes.into(), 100)
    }

    #[test]
    fn a_size_past_the_limit_is_refused_before_the_payload_comes() {
        assert_eq!(
            read(&frame(b'D', &"1".repeat(101))[..HEADER]).unwrap_err(),
            Violation::TooLarge(101)
        );
        assert!(read(&frame(b'D', &"1".repeat(100))).unwrap().is_some());
    }

    #[test]
    fn arguments_must_be_one_json_object() {
        assert!(read(&frame(b'C', "\"t\"\n{}")).unwrap().is_some());
        for payload in ["\"t\"\n[]", "\"t\"\n{}{}", "\"t\"{}", "t\n{}", "\"t\"\n{\"a\":NaN}"] {
            assert_eq!(read(&frame(b'C', payload)).unwrap_err(), Violation::Malformed, "{payload}");
        }
    }

    #[test]
    fn a_result_cannot_start_a_new_line_of_the_protocol() {
        let Ok(Some(FromWorker::Done(Some(result)))) = read(&frame(b'D', "[1,\r\n2]")) else {
            panic!("not a result")
        };
        assert_eq!(result.as_str(), "[1,  2]");
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn frames_survive_any_chunking(texts in prop::collection::vec(".{0,12}", 1..6), chunk in 1..40usize) {
            let sent: Vec<_> = texts.iter().map(Json::of).collect();
            let bytes: Vec<u8> = sent.iter().flat_map(|json| frame(b'D', json.as_str())).collect();
            let (mut input, mut received) = (BytesMut::new(), Vec::new());
            for part in bytes.chunks(chunk) {
                input.put_slice(part);
                while let Some(FromWorker::Done(result)) = decode(&mut input, 100).unwrap() {
                    received.extend(result);
                }
            }
            prop_assert_eq!(received, sent);
        }
    }
}
