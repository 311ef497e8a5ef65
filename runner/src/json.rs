//! JSON that crosses the runner as text, so that large integers, `2.0` and key order survive.

use std::borrow::Cow;
use std::sync::Arc;

use rustc_hash::FxHashSet;
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::value::RawValue;

/// The deepest nesting of a value from the code. Common JSON readers stop at 128.
pub const MAX_DEPTH: usize = 100;

/// One valid JSON value, on one line. Cheap to clone.
#[derive(Clone, Debug, Serialize)]
#[serde(transparent)]
pub struct Json(Arc<RawValue>);

/// Why text is not acceptable JSON.
#[derive(Debug, thiserror::Error)]
pub enum JsonError {
    /// It does not parse.
    #[error("not JSON: {0}")]
    Syntax(#[from] serde_json::Error),
    /// It nests deeper than [`MAX_DEPTH`].
    #[error("nested more than {MAX_DEPTH} levels deep")]
    TooDeep,
    /// An object has a key twice.
    #[error("the key {0:?} appears twice in one object")]
    DuplicateKey(String),
}

impl Json {
    /// Validates `bytes` without building a tree.
    pub fn parse(bytes: &[u8]) -> Result<Self, JsonError> {
        Ok(serde_json::from_slice::<&RawValue>(bytes)?.into())
    }

    /// Serialises a value.
    ///
    /// # Panics
    /// If the value's type has no JSON form, such as a map with keys that are not strings.
    pub fn of<T: Serialize + ?Sized>(value: &T) -> Self {
        Self(serde_json::value::to_raw_value(value).expect("the type has a JSON form").into())
    }

    /// The JSON text.
    pub fn as_str(&self) -> &str {
        self.0.get()
    }

    /// Parses into a type, such as `serde_json::Value`.
    pub fn to<'a, T: Deserialize<'a>>(&'a self) -> serde_json::Result<T> {
        serde_json::from_str(self.as_str())
    }

    /// Refuses what two readers could take differently: a check might see the first of two equal
    /// keys and the tool the second.
    pub fn unambiguous(self) -> Result<Self, JsonError> {
        let text = self.as_str();
        let bytes = text.as_bytes();
        // One set for each level, reused by the objects at that level.
        let mut keys: Vec<FxHashSet<Cow<str>>> = Vec::new();
        let (mut at, mut depth, mut string) = (0, 0, 0..0);
        while at < bytes.len() {
            match bytes[at] {
                b'{' | b'[' if depth == MAX_DEPTH => return Err(JsonError::TooDeep),
                b'{' | b'[' => {
                    match keys.get_mut(depth) {
                        Some(seen) if seen.capacity() <= 64 => seen.clear(),
                        Some(seen) => *seen = FxHashSet::default(),
                        None => keys.push(FxHashSet::default()),
                    }
                    depth += 1;
                }
                b'}' | b']' => depth -= 1,
                b'"' => {
                    let start = at;
                    at += 1;
                    while bytes[at] != b'"' {
                        at += if bytes[at] == b'\\' { 2 } else { 1 };
                    }
                    string = start..at + 1;
                }
                b':' => {
                    let quoted = &text[string.clone()];
                    let key = match quoted.contains('\\') {
                        true => Cow::Owned(serde_json::from_str(quoted)?),
                        false => Cow::Borrowed(&quoted[1..quoted.len() - 1]),
                    };
                    if let Some(twice) = keys[depth - 1].replace(key) {
                        return Err(JsonError::DuplicateKey(twice.into_owned()));
                    }
                }
                _ => {}
            }
            at += 1;
        }
        drop(keys);
        Ok(self)
    }
}

impl From<&RawValue> for Json {
    fn from(raw: &RawValue) -> Self {
        let text = raw.get();
        if !text.contains('\n') && !text.contains('\r') {
            return Self(raw.to_owned().into());
        }
        // In valid JSON a raw line break can only be white space between tokens.
        let flat = RawValue::from_string(text.replace(['\n', '\r'], " "));
        Self(flat.expect("only white space changed").into())
    }
}

impl<'de> Deserialize<'de> for Json {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Ok(Self::from(&*Box::<RawValue>::deserialize(deserializer)?))
    }
}

impl PartialEq for Json {
    fn eq(&self, other: &Self) -> bool {
        self.as_str() == other.as_str()
    }
}
