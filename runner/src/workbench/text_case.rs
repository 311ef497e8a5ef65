//! A text that a case shows to the filters, and what should become of it.

use anyhow::{Result, bail, ensure};
use serde::Deserialize;

use crate::json::Json;
use crate::policy::{Body, Content, ContentKind, FAULT_RULE, Treated, json_of};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct TextCase {
    kind: ContentKind,
    name: Option<String>,
    #[serde(default)]
    arguments: toml::Table,
    /// As the filters see it, which for an answer or a result is JSON.
    text: Option<String>,
    /// In place of `text`, for an answer or a result.
    value: Option<toml::Value>,
    verdict: Treatment,
    /// In the form in which the text was given.
    becomes: Option<toml::Value>,
    rules: Option<Vec<String>>,
}

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Treatment {
    Keep,
    Replace,
    Refuse,
}

impl TextCase {
    /// The tool that it comes from.
    pub fn tool(&self) -> Option<&str> {
        self.name.as_deref().filter(|_| self.is_from_tool())
    }

    fn is_from_tool(&self) -> bool {
        matches!(self.kind, ContentKind::Answer | ContentKind::ToolError)
    }

    pub fn content(&self) -> Result<Content> {
        ensure!(!self.is_from_tool() || self.name.is_some(), "it needs the tool's `name`");
        let is_json = matches!(self.kind, ContentKind::Answer | ContentKind::Result);
        let body = match (&self.text, &self.value) {
            (Some(text), None) if is_json => Body::Json(Json::parse(text.as_bytes())?),
            (Some(text), None) => Body::Text(text.as_str().into()),
            (None, Some(value)) if is_json => Body::Json(Json::of(&json_of(value)?)),
            _ => bail!("it needs a `text`, or else, for an answer or a result, a `value`"),
        };
        let arguments = Json::of(&json_of(&self.arguments.clone().into())?);
        let arguments = self.is_from_tool().then_some(arguments);
        Ok(Content { kind: self.kind, name: self.name.clone(), arguments, body })
    }

    /// The error shows expected against actual.
    pub fn compare(&self, treated: &Treated) -> Result<()> {
        let verdict = match treated {
            Treated { body: None, .. } => Treatment::Refuse,
            Treated { is_replaced: true, .. } => Treatment::Replace,
            _ => Treatment::Keep,
        };
        let left = treated.body.as_ref().map_or("", Body::as_str);
        let becomes = self.becomes.as_ref().map(json_of).transpose()?;
        let is_as_expected = becomes.as_ref().is_none_or(|expected| match self.value {
            Some(_) => {
                serde_json::from_str(left).is_ok_and(|it: serde_json::Value| it == *expected)
            }
            None => expected == left,
        });
        let fired: Vec<_> = treated.findings().map(|finding| finding.rule.clone()).collect();
        let holds = |all: &[String], some: &[String]| some.iter().all(|rule| all.contains(rule));
        let same_rules =
            self.rules.as_ref().is_none_or(|it| holds(it, &fired) && holds(&fired, it));
        // A fault refuses too, but must never pass for a rule that fired.
        let is_fault = fired.iter().any(|rule| rule == FAULT_RULE);
        if verdict == self.verdict && is_as_expected && same_rules && !is_fault {
            return Ok(());
        }
        let becomes = becomes.map(|it| it.to_string()).unwrap_or_default();
        let rules = self.rules.iter().flatten().map(|rule| format!("\n          {rule}"));
        let found = treated.findings().map(|it| format!("\n          {}: {}", it.rule, it.message));
        bail!(
            "expected: {} {becomes}{}\nactual:   {} {left}{}",
            self.verdict.as_str(),
            String::from_iter(rules),
            if is_fault { "a fault" } else { verdict.as_str() },
            String::from_iter(found),
        )
    }
}

impl Treatment {
    fn as_str(self) -> &'static str {
        match self {
            Self::Keep => "keep",
            Self::Replace => "replace",
            Self::Refuse => "refuse",
        }
    }
}
