//! A place in a run's output. It counts lines, since code that runs again prints the same lines more
//! surely than the same bytes: an address or a file's time can be longer.

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, Default, PartialEq, PartialOrd, Serialize, Deserialize)]
pub struct Position {
    line: usize,
    /// In bytes.
    column: usize,
}

impl Position {
    pub fn after(self, text: &str) -> Self {
        let line = self.line + memchr::memchr_iter(b'\n', text.as_bytes()).count();
        let column = text.rfind('\n').map_or(self.column + text.len(), |at| text.len() - at - 1);
        Self { line, column }
    }

    /// How much of `text`, which starts here, lies before `end`.
    pub fn bytes_until(mut self, end: Self, text: &str) -> usize {
        let mut bytes = 0;
        for line in text.split_inclusive('\n') {
            if self.line >= end.line {
                let left = if self < end { end.column - self.column } else { 0 };
                return bytes + left.min(line.trim_end_matches('\n').len());
            }
            (self, bytes) = (self.after(line), bytes + line.len());
        }
        bytes
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    /// What is left of `pieces` past the end of `earlier`.
    fn past(earlier: &str, pieces: &[&str]) -> String {
        let (mut at, end) = (Position::default(), Position::default().after(earlier));
        let rest = |piece: &&str| {
            let seen = at.bytes_until(end, piece);
            at = at.after(piece);
            piece[seen..].to_owned()
        };
        pieces.iter().map(rest).collect()
    }

    #[test]
    fn lines_of_another_length_take_nothing_from_what_follows() {
        assert_eq!(past("took 0.125\n", &["took 0.5\nnew\n"]), "new\n");
        assert_eq!(past("took 0.5\n", &["took 0.125\nnew\n"]), "new\n");
        assert_eq!(past("took 0.125", &["took 0.5", "\nnew"]), "\nnew");
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn the_same_output_goes_on_exactly_however_it_is_cut(
            earlier in "[a\n]{0,12}",
            new in "[b\n]{0,12}",
            cut in 0..25usize,
        ) {
            let whole = format!("{earlier}{new}");
            let (first, second) = whole.split_at(cut.min(whole.len()));
            prop_assert_eq!(past(&earlier, &[first, second]), new);
        }
    }
}
