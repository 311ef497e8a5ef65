//! What is sure to be wrong with a call, from how it is written.

use serde_json::value::RawValue;

use super::catalogue::FIND_TOOLS;
use super::toolbox::Toolbox;
use crate::json::Json;

/// Why a call will fail.
pub struct Misfit {
    /// The exception that it would raise.
    pub class: &'static str,
    pub message: String,
}

/// An argument's keyword, which is `*` or `**` if it is unpacked, and its JSON if it is a literal.
pub type Written<'a> = (Option<&'a str>, Option<&'a str>);

impl Toolbox {
    /// `by_name` says that the call goes through `call_tool`.
    pub fn foresee(&self, name: &str, by_name: bool, arguments: &[Written]) -> Option<Misfit> {
        let Some(tool) = self.get(name) else {
            let misfit = || Misfit { class: "ToolError", message: self.unknown(name) };
            return (name != FIND_TOOLS).then(misfit);
        };
        let (mut given, mut is_whole) = (Vec::new(), true);
        let mut unnamed = tool.order.iter();
        let misplaced = || {
            let message = format!("pass the arguments of {name}() by name, each once");
            Some(Misfit { class: "TypeError", message })
        };
        for &(keyword, literal) in arguments {
            match keyword {
                Some("*" | "**") => is_whole = false,
                // A dict of arguments, whose keys the keywords may replace.
                None if by_name => match literal.and_then(members) {
                    Some(members) if arguments.len() == 1 => given = members,
                    _ => is_whole = false,
                },
                None if !is_whole => {}
                None => match unnamed.next() {
                    Some(key) => given.push((key.clone(), literal)),
                    None => return misplaced(),
                },
                Some(key) if given.iter().any(|(known, _)| known == key) => return misplaced(),
                Some(key) => given.push((key.to_owned(), literal)),
            }
        }
        let given = given.iter().map(|(key, literal)| (&**key, literal.and_then(as_sent)));
        let why = tool.schema.as_ref()?.foresee(&given.collect::<Vec<_>>(), is_whole)?;
        let message = format!("the arguments of {name} are not valid: {why}");
        Some(Misfit { class: "ToolError", message })
    }
}

fn members(literal: &str) -> Option<Vec<(String, Option<&str>)>> {
    let members: std::collections::BTreeMap<String, &RawValue> =
        serde_json::from_str(literal).ok()?;
    Some(members.into_iter().map(|(key, value)| (key, Some(value.get()))).collect())
}

/// The value, if the schema is sure to see it so. Python keeps only the last of two equal keys,
/// and a `None` may stand for an argument that is left out.
fn as_sent(literal: &str) -> Option<Json> {
    Json::parse(literal.as_bytes()).ok()?.unambiguous().ok().filter(|_| !literal.contains("null"))
}
