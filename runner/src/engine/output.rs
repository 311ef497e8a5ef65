//! What a run prints: kept within its limit, and passed on as it comes if the caller wants that.

use futures_util::future::BoxFuture;

use super::request::{Host, Stream};
use crate::json::{self, escaped_len};

/// The most that is kept of the end of a stream that was cut.
const TAIL_BYTES: usize = 1 << 20;
/// Under this limit only the start is kept, since the mark of the cut would crowd out the text.
const SMALLEST_WITH_TAIL: usize = 128;

/// One of the two streams. Its limit counts bytes as JSON spells them, where a NUL takes six.
pub struct Printed {
    stream: Stream,
    limit: usize,
    /// Reads append here, and [`Self::digest`] follows each.
    pub unread: Vec<u8>,
    /// Whether the pipe can still bring more.
    pub open: bool,
    /// The start, which is kept whatever follows.
    head: String,
    head_room: usize,
    passed_on: usize,
    /// What came once the head was full, less the `dropped` bytes at its start.
    tail: String,
    tail_room: usize,
    dropped: usize,
}

/// All that was kept of a stream.
pub struct Parts {
    pub start: String,
    /// If its middle was dropped: how many bytes, and what came after them.
    pub cut: Option<(usize, String)>,
}

impl Printed {
    pub fn new(stream: Stream, limit: usize) -> Self {
        let tail_room = if limit < SMALLEST_WITH_TAIL { 0 } else { TAIL_BYTES.min(limit / 2) };
        let (unread, head, tail) = Default::default();
        let head_room = limit - tail_room;
        let (open, passed_on, dropped) = (true, 0, 0);
        Self { stream, limit, unread, open, head, head_room, passed_on, tail, tail_room, dropped }
    }

    /// Takes in what was read. Half a character waits for its rest.
    pub fn digest(&mut self) {
        self.take_in(whole_characters(&self.unread));
    }

    pub fn stream(&self) -> Stream {
        self.stream
    }

    /// Takes in text as if it had been printed.
    pub fn add(&mut self, text: &str) {
        self.unread.extend(text.as_bytes());
        self.digest();
    }

    /// Cuts the stream here, where `count` bytes are missing.
    pub fn skip(&mut self, count: usize) {
        self.dropped += std::mem::take(&mut self.tail).len() + count;
    }

    /// Takes in the rest, and gives up all that was kept, without joining it across a cut.
    pub fn take_parts(&mut self) -> Parts {
        self.take_in(self.unread.len());
        let (head, tail) = (self.take(), std::mem::take(&mut self.tail));
        match self.dropped {
            0 => Parts { start: head + &tail, cut: None },
            dropped => Parts { start: head, cut: Some((dropped, tail)) },
        }
    }

    /// Takes in the rest, and joins the end to the start. Returns whether anything was cut.
    pub fn close(&mut self) -> bool {
        self.take_in(self.unread.len());
        let (tail, room) = (std::mem::take(&mut self.tail), self.tail_room + self.head_room);
        if self.dropped == 0 && escaped_len(&tail) <= room {
            self.head += &tail;
            return false;
        }
        let mark = |cut: usize| format!("\n[... {cut} bytes cut ...]\n");
        if let Some(room) = room.checked_sub(escaped_len(&mark(self.dropped + tail.len()))) {
            let end = json::suffix_within(&tail, room);
            self.head.extend([&mark(self.dropped + tail.len() - end.len()), end]);
        }
        true
    }

    /// Gives the host what it has not had. The end of a long stream comes once that is closed.
    pub fn pass_on(&mut self, host: &dyn Host) -> Option<BoxFuture<'static, ()>> {
        let new = &self.head[self.passed_on..];
        let new = &new[..new.floor_char_boundary(crate::offload::SMALL_BYTES * 2)];
        self.passed_on += new.len();
        (!new.is_empty()).then(|| host.output(self.stream, new.into()))
    }

    /// The memory that it takes, with that of its copy in JSON.
    pub fn bytes(&self) -> usize {
        self.head.len() + (self.limit - self.head_room - self.tail_room) + 3 * self.tail.len()
    }

    pub fn take(&mut self) -> String {
        std::mem::take(&mut self.head)
    }

    fn take_in(&mut self, count: usize) {
        let text = String::from_utf8_lossy(&self.unread[..count]);
        let is_full = self.dropped > 0 || !self.tail.is_empty();
        let start = if is_full { "" } else { json::prefix_within(&text, self.head_room) };
        self.head += start;
        self.head_room -= escaped_len(start);
        self.tail += &text[start.len()..];
        self.unread.drain(..count);
        let most = self.tail_room + self.head_room;
        if self.tail.len() > 2 * most {
            let old = self.tail.ceil_char_boundary(self.tail.len() - most);
            self.tail.drain(..old);
            self.dropped += old;
        }
    }
}

/// The length without a character that has only begun.
fn whole_characters(bytes: &[u8]) -> usize {
    let unfinished = |start: &usize| {
        let error = std::str::from_utf8(&bytes[*start..]).err();
        error.is_some_and(|error| error.valid_up_to() == 0 && error.error_len().is_none())
    };
    (bytes.len().saturating_sub(3)..bytes.len()).find(unfinished).unwrap_or(bytes.len())
}

#[cfg(test)]
mod tests {
    use std::sync::Mutex;

    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[derive(Default)]
    struct Listener(Mutex<String>);

    impl Host for Listener {
        fn output(&self, _: Stream, text: String) -> BoxFuture<'static, ()> {
            self.0.lock().unwrap().push_str(&text);
            Box::pin(async {})
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn what_is_kept_fits_has_both_ends_and_is_what_was_streamed(
            text in "[aé😀\0\"]{0,200}", chunk in 1..9usize, limit in 128..400usize,
        ) {
            let (listener, mut printed) = (Listener::default(), Printed::new(Stream::Stdout, limit));
            for part in text.as_bytes().chunks(chunk) {
                printed.unread.extend(part);
                printed.digest();
                printed.pass_on(&listener);
            }
            let is_cut = printed.close();
            printed.pass_on(&listener);
            let kept = printed.take();
            prop_assert_eq!(&*listener.0.lock().unwrap(), &kept);
            let sent = |text: &str| serde_json::to_string(text).unwrap().len() - 2;
            prop_assert!(sent(&kept) <= limit);
            prop_assert_eq!(is_cut, sent(&text) > limit);
            match kept.split('\n').collect::<Vec<_>>()[..] {
                [start, mark, end] => {
                    prop_assert!(text.starts_with(start) && text.ends_with(end) && !end.is_empty());
                    let cut = text.len() - start.len() - end.len();
                    prop_assert_eq!(mark, format!("[... {cut} bytes cut ...]"));
                }
                _ => prop_assert_eq!(kept, text),
            }
        }
    }
}
