//! One JSON object a line on standard error, written by a thread of its own, so that a reader
//! who stalls or goes away costs log lines and never runs.

use std::io::{self, Write};
use std::sync::LazyLock;
use std::sync::mpsc::{SyncSender, sync_channel};
use std::time::{Duration, Instant};

use tracing::level_filters::LevelFilter;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

const QUEUED_LINES: usize = 1024;

static QUEUE: LazyLock<Queue> = LazyLock::new(|| Queue::draining_into(io::stderr()));

/// Starts logging, at the level that `CODEWARD_LOG` names, or `info`.
///
/// Only this crate's events are written. Libraries log whole messages, which hold code, tool
/// arguments and credentials.
pub fn init_logs() {
    let asked = std::env::var("CODEWARD_LOG").ok().filter(|level| !level.is_empty());
    let level = asked.map(|level| level.parse::<LevelFilter>().ok());
    let ours = Targets::new().with_target("codeward", level.flatten().unwrap_or(LevelFilter::INFO));
    let lines = tracing_subscriber::fmt::layer()
        .json()
        .flatten_event(true)
        .with_current_span(false)
        .with_span_list(false)
        .with_target(false)
        .log_internal_errors(false)
        .with_writer(|| &*QUEUE);
    // A program that embeds the library may have a subscriber already, and keeps it.
    tracing_subscriber::registry().with(ours).with(lines).try_init().ok();
    if level == Some(None) {
        tracing::warn!("CODEWARD_LOG must be off, error, warn, info, debug or trace; using info");
    }
}

/// Gives queued lines a moment to be written. Call it before the process exits.
pub fn flush_logs() {
    if let Some(queue) = LazyLock::get(&QUEUE) {
        queue.wait(Duration::from_millis(500));
    }
}

enum Entry {
    Line(Vec<u8>),
    /// Dropped when all that came before it has been written.
    Marker(#[expect(dead_code)] SyncSender<()>),
}

struct Queue(SyncSender<Entry>);

impl Queue {
    fn draining_into(mut sink: impl Write + Send + 'static) -> Self {
        let (sender, entries) = sync_channel(QUEUED_LINES);
        let drain = move || {
            for entry in entries {
                if matches!(entry, Entry::Line(line) if sink.write_all(&line).is_err()) {
                    super::metrics().log_line_dropped();
                }
            }
        };
        // Without a thread the queue is closed, and every line counts as dropped.
        std::thread::Builder::new().name("logs".into()).spawn(drain).ok();
        Self(sender)
    }

    fn wait(&self, patience: Duration) {
        let deadline = Instant::now() + patience;
        let (marker, reached) = sync_channel(0);
        while self.0.try_send(Entry::Marker(marker.clone())).is_err() && Instant::now() < deadline {
            std::thread::sleep(Duration::from_millis(1));
        }
        drop(marker);
        reached.recv_timeout(deadline.saturating_duration_since(Instant::now())).ok();
    }
}

/// The subscriber hands over each line in one call.
impl Write for &Queue {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        if self.0.try_send(Entry::Line(line.to_vec())).is_err() {
            super::metrics().log_line_dropped();
        }
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::io::Read;

    use super::*;

    #[test]
    fn a_reader_who_stalls_loses_whole_lines_and_holds_nobody_up() {
        let (mut reader, writer) = io::pipe().unwrap();
        let queue = Queue::draining_into(writer);
        let line = format!("{}\n", "x".repeat(999));
        for _ in 0..10 * QUEUED_LINES {
            (&queue).write_all(line.as_bytes()).unwrap();
        }
        queue.wait(Duration::from_millis(10));
        drop(queue);
        let mut written = String::new();
        reader.read_to_string(&mut written).unwrap();
        assert!((QUEUED_LINES..5 * QUEUED_LINES).contains(&written.lines().count()));
        assert!(written.split_inclusive('\n').all(|written| written == line));
    }
}
