//! The `run` lines of an audit log, one at a time.

use std::io::{BufRead, Read};

use anyhow::{Context, Result, ensure};

use super::toolsets::Toolsets;
use crate::audit::record::{Header, RunRecord, VERSION};

/// Several times the longest line that the runner writes under default limits.
const MAX_LINE_BYTES: u64 = 256 << 20;

/// Calls `each` with a line's number and its record, or with why it cannot be read.
pub(super) fn each_run(
    name: &str,
    mut log: impl BufRead,
    mut each: impl FnMut(u64, Result<RunRecord, String>),
) -> Result<()> {
    let unreadable = || format!("cannot read {name}");
    let (mut line, mut records, mut strangers) = (Vec::new(), 0, 0);
    let mut toolsets = Toolsets::default();
    for number in 1.. {
        line.clear();
        let length = (&mut log).take(MAX_LINE_BYTES).read_until(b'\n', &mut line);
        let whole = match length.with_context(unreadable)? as u64 {
            0 => break,
            MAX_LINE_BYTES if !line.ends_with(b"\n") => {
                log.skip_until(b'\n').with_context(unreadable)?;
                true
            }
            _ => line.ends_with(b"\n"),
        };
        let text = line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&line).trim_ascii();
        match serde_json::from_slice::<Header>(text) {
            Ok(header) => {
                ensure!(
                    header.version <= VERSION,
                    "{name}, line {number}: version {} of the log needs a newer codeward",
                    header.version
                );
                records += 1;
                let damaged = |error| format!("a damaged record: {error}");
                match header.kind {
                    "run" => {
                        let record = serde_json::from_slice(text).map_err(damaged);
                        each(number, record.and_then(|run| toolsets.complete(run)));
                    }
                    "tools" => match serde_json::from_slice(text) {
                        Ok(record) => toolsets.declare(record, text.len()),
                        Err(error) => each(number, Err(damaged(error))),
                    },
                    _ => {}
                }
            }
            Err(_) if text.is_empty() => {}
            Err(error) if text.starts_with(b"{") && (error.is_eof() || !whole) => {
                each(number, Err("a torn line, whose writing was cut short".into()));
            }
            Err(_) => {
                strangers += 1;
                each(number, Err("not an audit record".into()));
            }
        }
    }
    // "Nothing changes" about the wrong file would pass a CI gate.
    ensure!(records > 0 || strangers == 0, "{name} is not an audit log: no line is a record");
    Ok(())
}
