//! What a run prints: kept up to its limit, and passed on as it comes if the caller wants that.

use futures_util::future::BoxFuture;

use super::request::{Host, Stream};

/// One of the two streams.
pub struct Printed {
    stream: Stream,
    /// Reads append here; [`Self::trim`] follows each.
    pub bytes: Vec<u8>,
    /// Whether the pipe can still bring more.
    pub open: bool,
    limit: usize,
    truncated: bool,
    passed_on: usize,
}

impl Printed {
    pub fn new(stream: Stream, limit: usize) -> Self {
        Self { stream, bytes: Vec::new(), open: true, limit, truncated: false, passed_on: 0 }
    }

    /// Cuts what is past the limit, between characters.
    pub fn trim(&mut self) {
        if self.bytes.len() > self.limit {
            self.limit = whole_characters(&self.bytes[..self.limit]).max(self.passed_on);
            self.bytes.truncate(self.limit);
            self.truncated = true;
        }
    }

    /// Gives the host what it has not had. Half a character waits for its rest, until `last`.
    pub fn pass_on(&mut self, host: &dyn Host, last: bool) -> Option<BoxFuture<'static, ()>> {
        let new = &self.bytes[self.passed_on..];
        let new = if last { new } else { &new[..whole_characters(new)] };
        self.passed_on += new.len();
        (!new.is_empty()).then(|| host.output(self.stream, String::from_utf8_lossy(new).into()))
    }

    /// The text, and whether it was cut.
    pub fn take(&mut self) -> (String, bool) {
        let text = String::from_utf8(std::mem::take(&mut self.bytes));
        (text.unwrap_or_else(|bad| String::from_utf8_lossy(bad.as_bytes()).into()), self.truncated)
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
        fn streamed_and_kept_text_are_the_same_prefix(text in ".{0,20}", chunk in 1..6usize, limit in 0..60usize) {
            let (listener, mut printed) = (Listener::default(), Printed::new(Stream::Stdout, limit));
            for part in text.as_bytes().chunks(chunk) {
                printed.bytes.extend(part);
                printed.trim();
                printed.pass_on(&listener, false);
            }
            printed.pass_on(&listener, true);
            let expected = &text[..text.floor_char_boundary(limit)];
            prop_assert_eq!(printed.take(), (expected.to_owned(), text.len() > limit));
            prop_assert_eq!(&*listener.0.lock().unwrap(), expected);
        }
    }
}
