//! JSON that crosses the runner as text, so that large integers, `2.0` and key order survive.

mod scan;
mod size;

use std::borrow::Cow;
use std::sync::Arc;

use serde::{Deserialize, Deserializer, Serialize};
use serde_json::value::RawValue;

pub use scan::{Kind, Token, tokens};
pub use size::{escaped_len, prefix_within, suffix_within};

/// The deepest nesting of a value from the code. Common JSON readers stop at 128.
pub const MAX_DEPTH: usize = 100;
/// The longest number. Past it, the parsers of CPython and pydantic refuse, or take quadratic time.
pub const MAX_DIGITS: usize = 4300;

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
    /// A string holds half a surrogate pair.
    #[error("a string holds half a surrogate pair")]
    NotUnicode,
    /// A number is longer than [`MAX_DIGITS`], or too large for a float.
    #[error("a number has more than {MAX_DIGITS} digits, or is out of range; pass it as text")]
    LongNumber,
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

    /// Refuses what two readers could take differently, or could choke on. A check might see the
    /// first of two equal keys, and the tool the second.
    pub fn unambiguous(self) -> Result<Self, JsonError> {
        // The keys of the objects that are open, and where each object's begin. Sorting them takes
        // less memory than hashing, and no choice of keys makes it slow.
        let (mut keys, mut firsts) = (Vec::<Cow<str>>::new(), Vec::new());
        for token in tokens(self.as_str()) {
            match token.kind {
                Kind::Open if firsts.len() == MAX_DEPTH => return Err(JsonError::TooDeep),
                Kind::Open => firsts.push(keys.len()),
                Kind::Close => {
                    let first = firsts.pop().unwrap_or_default();
                    keys[first..].sort_unstable();
                    if let Some(twice) = keys[first..].windows(2).find(|pair| pair[0] == pair[1]) {
                        return Err(JsonError::DuplicateKey(twice[0].chars().take(100).collect()));
                    }
                    keys.truncate(first);
                }
                Kind::Key => keys.push(token.decoded().ok_or(JsonError::NotUnicode)?),
                Kind::Text if token.raw.contains("\\u") && token.decoded().is_none() => {
                    return Err(JsonError::NotUnicode);
                }
                Kind::Number if is_unreadable(&token) => return Err(JsonError::LongNumber),
                Kind::Text | Kind::Number => {}
            }
        }
        drop(keys);
        Ok(self)
    }

    /// The same value in a form that every common reader takes, with nothing lost: a number that
    /// is too long becomes text, and so does all of a value that is still not
    /// [unambiguous](Self::unambiguous).
    pub fn readable(self) -> Self {
        self.clone().unambiguous().unwrap_or_else(|_| {
            let quoted = self.rewrite(|it| is_unreadable(it).then(|| format!("\"{}\"", it.raw)));
            quoted.unambiguous().unwrap_or_else(|_| Self::of(self.as_str()))
        })
    }

    /// The value with each token replaced for which `replace` gives new text.
    ///
    /// # Panics
    /// If a replacement is not a whole string or number.
    pub fn rewrite(&self, replace: impl FnMut(&Token) -> Option<String>) -> Self {
        match scan::rewrite(self.as_str(), replace) {
            Cow::Borrowed(_) => self.clone(),
            Cow::Owned(text) => Self(RawValue::from_string(text).expect("still JSON").into()),
        }
    }
}

fn is_unreadable(token: &Token) -> bool {
    token.kind == Kind::Number
        && (token.raw.trim_start_matches('-').len() > MAX_DIGITS
            || (token.raw.contains(['e', 'E']) && token.raw.parse().is_ok_and(f64::is_infinite)))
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

impl AsRef<[u8]> for Json {
    fn as_ref(&self) -> &[u8] {
        self.as_str().as_bytes()
    }
}

impl PartialEq for Json {
    fn eq(&self, other: &Self) -> bool {
        self.as_str() == other.as_str()
    }
}
