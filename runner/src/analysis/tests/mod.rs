mod cost;
mod facts;
mod limits;
mod sessions;
mod shortcuts;
mod text;

use super::{Fact, Program, analyse};

fn program(code: &str) -> Program {
    analyse(code, &["send"], None).unwrap_or_else(|error| panic!("{code}: {error:?}"))
}

/// `kind usage name`, then the detail, aliases and arguments where there are any.
fn describe(fact: &Fact) -> String {
    let mut text = format!("{} {} {}", fact.kind.as_str(), fact.usage.as_str(), fact.name);
    text.extend(fact.detail.map(|detail| format!(" ({})", detail.as_str())));
    text.extend(fact.via.iter().map(|alias| format!(" <{alias}")));
    for argument in &fact.arguments {
        let keyword = argument.keyword.as_ref().map(|it| format!("{it}=")).unwrap_or_default();
        text += &format!(" {keyword}{}", argument.literal.as_deref().unwrap_or("?"));
    }
    text
}

fn facts(code: &str) -> Vec<String> {
    program(code).facts.iter().map(describe).collect()
}
