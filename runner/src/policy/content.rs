//! A text that filters are shown.

use std::sync::Arc;

use crate::json::Json;

/// A text on its way to the code, or to the caller.
#[derive(Clone, Debug)]
pub struct Content {
    /// What it is.
    pub kind: ContentKind,
    /// The tool that answered or failed, or the path of the file whose text it is.
    pub name: Option<String>,
    /// The arguments of that tool's call.
    pub arguments: Option<Json>,
    /// The text itself.
    pub body: Body,
}

impl Content {
    /// The tool that it comes from; `None` if it is part of the outcome.
    pub fn tool(&self) -> Option<&str> {
        let is_for_code = matches!(self.kind, ContentKind::Answer | ContentKind::ToolError);
        is_for_code.then(|| self.name.as_deref().unwrap_or_default())
    }

    /// What a finding calls it.
    pub(super) fn place(&self) -> String {
        let name = self.name.as_deref().unwrap_or_default();
        match self.kind {
            ContentKind::Answer => format!("the answer of `{name}`"),
            ContentKind::ToolError => format!("the error of `{name}`"),
            ContentKind::Stdout | ContentKind::Stderr => self.kind.as_str().into(),
            ContentKind::Result => "the result".into(),
            ContentKind::Error => "the error".into(),
            ContentKind::FileName => "the name of a file".into(),
            ContentKind::File => format!("the file {name:?}"),
        }
    }
}

/// What a [`Content`] is.
#[derive(Clone, Copy, Debug, PartialEq, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum ContentKind {
    /// A tool's answer.
    Answer,
    /// Why a tool failed.
    ToolError,
    /// What the code printed.
    Stdout,
    /// What the code printed to standard error.
    Stderr,
    /// The value of the code.
    Result,
    /// A part of the error with which the code ended.
    Error,
    /// The path of a file that the code wrote.
    FileName,
    /// A text file that the code wrote.
    File,
}

impl ContentKind {
    /// The name that policies and cases use.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Answer => "answer",
            Self::ToolError => "tool-error",
            Self::Stdout => "stdout",
            Self::Stderr => "stderr",
            Self::Result => "result",
            Self::Error => "error",
            Self::FileName => "file-name",
            Self::File => "file",
        }
    }
}

/// The text of a [`Content`]. Cheap to clone.
#[derive(Clone, Debug, PartialEq)]
pub enum Body {
    /// JSON, which a replacement must be too.
    Json(Json),
    /// Any text.
    Text(Arc<str>),
}

impl Body {
    /// As a filter sees it.
    pub fn as_str(&self) -> &str {
        match self {
            Self::Json(json) => json.as_str(),
            Self::Text(text) => text,
        }
    }
}
