//! Finds the tool calls that are sure to fail, before an earlier call has acted.
//!
//! A call counts wherever it stands, unless the code may catch its failure or never reaches it.

mod syntax;

use std::cell::LazyCell;

use self::syntax::Syntax;
use crate::analysis::{FactKind, Program, Usage};
use crate::outcome::CodeError;
use crate::tools::{Misfit, Toolbox, is_predefined, may_reach_any_global, words_of};

/// Later calls are checked only as they are made, which bounds the work.
const CHECKED: usize = 500;
/// Telling whether a mistake is sure takes a look at all the code.
const EXAMINED: usize = 50;
const LISTED: usize = 5;
/// So few calls take little time to check.
const FEW: usize = 8;

enum Suspicion {
    NotAwaited(String),
    Fails(Misfit),
}

/// Whether [`mistakes`] takes little time, for code that is short.
pub fn is_quick(program: &Program, toolbox: &Toolbox) -> bool {
    let mut uses = program.facts.iter().filter(|fact| fact.kind == FactKind::Tool);
    uses.by_ref().take(FEW).all(|fact| toolbox.foresees_quickly(&fact.name))
        && uses.next().is_none()
        && program.source.matches("await ").count() <= FEW
}

/// `is_alone` says that no earlier code can have defined a name.
pub fn mistakes(program: &Program, toolbox: &Toolbox, is_alone: bool) -> Option<CodeError> {
    if toolbox.specs.is_empty() {
        return None;
    }
    let mut suspects = known_calls(program, toolbox);
    suspects.extend(unknown_calls(program, toolbox, is_alone));
    suspects.sort_by_key(|(offset, _)| *offset);
    let syntax = LazyCell::new(|| Syntax::of(program));
    let sure = suspects.into_iter().filter_map(|(offset, suspicion)| {
        let call = syntax.call_at(offset)?;
        let misfit = match suspicion {
            Suspicion::Fails(misfit) => Some(misfit).filter(|it| !syntax.may_catch(call, it.class)),
            Suspicion::NotAwaited(name) => syntax.is_never_awaited(call).then(|| Misfit {
                class: "TypeError",
                message: format!("the call of {name:?} is never awaited; put `await` before it"),
            }),
        };
        Some((program.position(offset).0, misfit?))
    });
    let sure: Vec<_> = sure.take(LISTED).collect();
    let (line, first) = sure.first()?;
    let lines = sure.iter().map(|(line, misfit)| format!("\nline {line}: {}", misfit.message));
    let message = format!("nothing was run, since a call would fail:{}", lines.collect::<String>());
    Some(CodeError { line: Some(*line), ..CodeError::new(first.class, message) })
}

/// Calls that name a tool directly, or through `call_tool`.
fn known_calls(program: &Program, toolbox: &Toolbox) -> Vec<(u32, Suspicion)> {
    let (mut suspects, mut failing) = (Vec::new(), 0);
    let calls =
        program.facts.iter().filter(|it| it.kind == FactKind::Tool && it.usage == Usage::Call);
    for fact in calls.filter(|fact| fact.name != "*" && fact.via.is_empty()).take(CHECKED) {
        let (before, callee) = program.source.split_at(fact.span.start as usize);
        if !before.trim_end().ends_with("await") {
            suspects.push((fact.span.start, Suspicion::NotAwaited(fact.name.clone())));
        }
        let by_name = first_word(callee) == "call_tool";
        let arguments =
            fact.arguments.iter().map(|it| (it.keyword.as_deref(), it.literal.as_deref()));
        if failing < EXAMINED
            && let Some(misfit) =
                toolbox.foresee(&fact.name, by_name, &arguments.collect::<Vec<_>>())
        {
            failing += 1;
            suspects.push((fact.span.start, Suspicion::Fails(misfit)));
        }
    }
    suspects
}

/// Each `await name(...)` whose name is meant for a tool, but is a builtin or stands for nothing.
fn unknown_calls(program: &Program, toolbox: &Toolbox, is_alone: bool) -> Vec<(u32, Suspicion)> {
    let source = &*program.source;
    let awaited = source.match_indices("await ").take(CHECKED).map(|(at, word)| at + word.len());
    let awaited = awaited.map(|at| (at, first_word(&source[at..])));
    let called = awaited.filter(|(at, name)| source[at + name.len()..].starts_with('('));
    let strange =
        called.filter(|(_, name)| is_alone && !name.is_empty() && !toolbox.is_function(name));
    let suspect = |(at, name): (usize, &str)| {
        let misfit = if !is_predefined(name) {
            // A name that is bound anywhere also stands somewhere without an `await` before it.
            let mut words = words_of(source).filter(|word| *word == name);
            let before = |word: &str| &source[..word.as_ptr().addr() - source.as_ptr().addr()];
            let is_bound = words.any(|word| !before(word).ends_with("await "));
            let is_unknown = !is_bound && !may_reach_any_global(source);
            is_unknown.then(|| Misfit { class: "NameError", message: toolbox.unknown(name) })
        } else {
            let message = format!("`{name}` is Python's own; write await call_tool({name:?}, ...)");
            let is_hidden =
                toolbox.get(name).is_some() && !["anext", "call_tool", "next"].contains(&name);
            is_hidden.then_some(Misfit { class: "TypeError", message })
        };
        Some((at as u32, Suspicion::Fails(misfit?)))
    };
    strange.take(EXAMINED).filter_map(suspect).collect()
}

fn first_word(text: &str) -> &str {
    words_of(text).next().unwrap_or_default()
}
