//! Untrusted text, made safe to show; and patterns for names.

use std::borrow::Cow;

use icu_properties::props::{DefaultIgnorableCodePoint, GeneralCategory, GeneralCategoryGroup};
use icu_properties::{CodePointMapData, CodePointSetData};

/// Escapes whatever could move a terminal's cursor, or hide or reorder text. Keeps `\n` and `\t`.
pub fn visible(text: &str) -> Cow<'_, str> {
    let hidden = |c: char| {
        (c.is_control() && c != '\n' && c != '\t')
            || matches!(
                c,
                '\u{61c}' | '\u{200b}' | '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}'
            )
            || matches!(c, '\u{2060}'..='\u{2069}' | '\u{feff}' | '\u{e0000}'..='\u{e007f}')
    };
    escaped(text, hidden, |c, shown| shown.extend(c.escape_default()))
}

/// For a person who approves: also escapes all that shows as nothing or passes for a space, even
/// where a script or an emoji needs it. Keeps `\n` and `\t`.
pub fn revealed(text: &str) -> Cow<'_, str> {
    escaped(
        text,
        |c| is_unseen(c) && c != '\n' && c != '\t',
        |c, out| out.extend(c.escape_default()),
    )
}

/// As [`revealed`], on one line, so that the text cannot pass for what is shown after it.
pub fn revealed_line(text: &str) -> Cow<'_, str> {
    escaped(text, is_unseen, |c, shown| shown.extend(c.escape_default()))
}

/// As [`revealed_line`], for JSON, which still parses to the same value.
pub fn revealed_json(json: &str) -> Cow<'_, str> {
    escaped(json, is_unseen, |c, shown| match c {
        // JSON has these only between its tokens.
        '\n' | '\r' | '\t' => shown.push(' '),
        _ => shown.extend(c.encode_utf16(&mut [0; 2]).iter().map(|unit| format!("\\u{unit:04x}"))),
    })
}

fn is_unseen(c: char) -> bool {
    const BLANK_BRAILLE: char = '\u{2800}';
    if c.is_ascii() {
        return c.is_control();
    }
    let category = CodePointMapData::<GeneralCategory>::new().get(c);
    GeneralCategoryGroup::Other.union(GeneralCategoryGroup::Separator).contains(category)
        || CodePointSetData::new::<DefaultIgnorableCodePoint>().contains(c)
        || c == BLANK_BRAILLE
}

fn escaped(
    text: &str,
    hidden: impl Fn(char) -> bool,
    spell: fn(char, &mut String),
) -> Cow<'_, str> {
    if !text.contains(&hidden) {
        return Cow::Borrowed(text);
    }
    let mut shown = String::with_capacity(text.len());
    for c in text.chars() {
        match hidden(c) {
            true => spell(c, &mut shown),
            false => shown.push(c),
        }
    }
    Cow::Owned(shown)
}

/// Whether `name` fits a pattern in which `*` stands for any text.
pub(crate) fn matches(pattern: &str, name: &str) -> bool {
    let Some((start, rest)) = pattern.split_once('*') else { return pattern == name };
    let Some(name) = name.strip_prefix(start) else { return false };
    (0..=name.len()).filter_map(|at| name.get(at..)).any(|end| matches(rest, end))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn what_shows_as_nothing_is_spelt_out_and_letters_are_kept() {
        let unseen = "\r\x1b\u{85}\u{a0}\u{ad}\u{34f}\u{115f}\u{180e}\u{200b}\u{200c}\u{200d}\
            \u{2028}\u{202e}\u{2066}\u{2800}\u{3164}\u{fe0f}\u{feff}\u{fff9}\u{e0041}\u{e0100}";
        assert_eq!(revealed(unseen), unseen.escape_default().to_string());
        assert_eq!(revealed("é 日本\tשלום\n🙂"), "é 日本\tשלום\n🙂");
        assert_eq!(revealed_line("a\nb"), "a\\nb");
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn revealed_json_hides_nothing_and_keeps_its_value(letters in any::<Vec<char>>()) {
            let value = serde_json::json!({"to": [String::from_iter(letters)]});
            let shown = revealed_json(&format!("{value:#}")).into_owned();
            prop_assert!(!shown.contains(is_unseen) && visible(&shown) == shown);
            prop_assert_eq!(serde_json::from_str::<serde_json::Value>(&shown).unwrap(), value);
        }
    }
}
