//! Texts on their way to the code or the caller, as filters see them.

use std::cell::OnceCell;

use serde::de::DeserializeOwned;

use crate::glue::types;

/// A text on its way to the code, or to the caller.
pub struct Content<'a> {
    /// To the code: `answer` or `tool-error`. To the caller: `stdout`, `stderr`, `result`, `error`,
    /// `file-name` or `file`.
    pub kind: &'static str,
    host: &'a types::Content,
    text: OnceCell<&'static str>,
}

impl<'a> Content<'a> {
    pub(crate) fn new(host: &'a types::Content) -> Self {
        Self { kind: host.kind().leak(), host, text: OnceCell::new() }
    }

    /// The tool that answered or failed, or the file's path.
    pub fn name(&self) -> Option<String> {
        self.host.name()
    }

    /// The arguments of that tool's call, if they fit the type.
    pub fn arguments<T: DeserializeOwned>(&self) -> Option<T> {
        serde_json::from_str(&self.host.arguments()?).ok()
    }

    /// Whether the text is JSON, which a replacement must then be too.
    pub fn is_json(&self) -> bool {
        self.host.is_json()
    }

    /// The whole text.
    pub fn text(&self) -> &'static str {
        self.text.get_or_init(|| self.host.text().leak())
    }
}
