//! JSON Schema's equality, for `const`, `enum` and `uniqueItems`, without building a tree.

use std::hash::{BuildHasher, RandomState};
use std::iter::from_fn;

use jsonschema::json::cmp;
use rustc_hash::FxHashSet;
use serde_json::Value;

use super::document::Place;

const HASH_STEPS: u64 = 6;

pub fn equals(place: Place, expected: &Value) -> bool {
    match (place.look(), expected) {
        (b'{', Value::Object(fields)) => {
            let mut children = place.children();
            place.children().take(2 * fields.len() + 1).count() == 2 * fields.len()
                && from_fn(|| children.member()).all(|(key, value)| {
                    fields.get(&*key.text()).is_some_and(|field| equals(value, field))
                })
        }
        (b'[', Value::Array(items)) => {
            place.children().take(items.len() + 1).count() == items.len()
                && place.children().zip(items).all(|(child, item)| equals(child, item))
        }
        (b'"', Value::String(text)) => place.text() == **text,
        (b'-' | b'0'..=b'9', Value::Number(_)) => cmp::equal(&place.number().into(), expected),
        (b't', Value::Bool(true)) | (b'f', Value::Bool(false)) | (b'n', Value::Null) => true,
        _ => false,
    }
}

/// Whether no two items are equal. Only their digests are kept, under a key that code cannot know.
/// Two digests may agree by chance, so a repeat counts only if it shows under a second key too.
pub fn all_differ(array: Place) -> bool {
    (0..2).any(|_| {
        let (key, mut seen) = (RandomState::new(), FxHashSet::default());
        array.children().all(|item| seen.insert(digest(item, &key)))
    })
}

fn digest(place: Place, key: &RandomState) -> u64 {
    place.document.meter.spend(HASH_STEPS);
    match place.look() {
        b'{' => {
            let mut children = place.children();
            let members = from_fn(|| children.member())
                .map(|(name, value)| key.hash_one((name.text(), digest(value, key))));
            key.hash_one((b'{', members.fold(0, u64::wrapping_add)))
        }
        b'[' => place.children().fold(0, |sum, item| key.hash_one((b'[', sum, digest(item, key)))),
        b'"' => key.hash_one((b'"', place.text())),
        b'-' | b'0'..=b'9' => {
            // 1 and 1.0 are equal, but integers that round to one float are not.
            let number = place.number();
            let float = number.as_f64().unwrap_or_default();
            let whole = (float.fract() == 0.0 && float.abs() < 1e30).then_some(float as i128);
            match number.as_i128().or(whole) {
                Some(integer) => key.hash_one((b'0', integer)),
                None => key.hash_one((b'.', float.to_bits())),
            }
        }
        word => key.hash_one(word),
    }
}
