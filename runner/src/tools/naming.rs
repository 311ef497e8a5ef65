//! Which names a tool may have, and under which the code knows it.

use std::sync::LazyLock;

use rustc_hash::FxHashSet;
use unicode_ident::{is_xid_continue, is_xid_start};

pub const MAX_NAME_BYTES: usize = 256;
const KEYWORDS: [&str; 35] = [
    "False", "None", "True", "and", "as", "assert", "async", "await", "break", "class", "continue",
    "def", "del", "elif", "else", "except", "finally", "for", "from", "global", "if", "import",
    "in", "is", "lambda", "nonlocal", "not", "or", "pass", "raise", "return", "try", "while",
    "with", "yield",
];
/// What the code has beside Python's builtins.
const PROVIDED: [&str; 3] = ["ToolError", "asyncio", "call_tool"];
/// Words by which code can get at a global without naming it.
const REFLECTIVE: [&str; 12] = [
    "__builtins__",
    "__globals__",
    "__main__",
    "builtins",
    "dir",
    "eval",
    "exec",
    "f_globals",
    "globals",
    "locals",
    "modules",
    "vars",
];
/// Below this, a name is another word and not a slip.
const LEAST_LIKENESS: f64 = 0.6;
const LISTED_CHOICES: usize = 40;

/// The name, if Python code can spell it. Dunder names stay the interpreter's.
pub fn identifier(name: &str) -> Option<&str> {
    let mut characters = name.chars();
    let spellable = characters.next().is_some_and(|first| first == '_' || is_xid_start(first))
        && characters.all(is_xid_continue)
        && unicode_normalization::is_nfkc(name);
    let special = KEYWORDS.contains(&name) || (name.starts_with("__") && name.ends_with("__"));
    (spellable && !special).then_some(name)
}

/// Whether the name means something to code that has no tools.
pub fn is_predefined(name: &str) -> bool {
    static NAMES: LazyLock<FxHashSet<&str>> = LazyLock::new(|| {
        include_str!("../analysis/library/builtins.txt").lines().chain(PROVIDED).collect()
    });
    NAMES.contains(name)
}

/// Whether the runner gives code this name, beyond Python's own.
pub fn is_provided(name: &str) -> bool {
    PROVIDED.contains(&name)
}

/// The tool's name, if it becomes a function. Any other tool is reached by `call_tool`.
pub fn function_name(name: &str) -> Option<&str> {
    identifier(name).filter(|name| !is_predefined(name))
}

/// Every run of the characters that names are made of, in strings and comments too.
pub fn words_of(source: &str) -> impl Iterator<Item = &str> {
    source.split(|character| !is_xid_continue(character))
}

/// Whether the code might read or bind a global whose name is not among its words.
pub fn may_reach_any_global(source: &str) -> bool {
    let is_starred =
        |(at, word): (usize, &str)| source[at + word.len()..].trim_start().starts_with('*');
    !unicode_normalization::is_nfkc(source)
        || words_of(source).any(|word| REFLECTIVE.contains(&word))
        || source.match_indices("import").any(is_starred)
}

/// The choice that `given` most likely is a slip for, whatever the case and the separators.
pub fn nearest<'a>(given: &str, choices: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let plain = |name: &str| -> String {
        let letters = name.chars().take(MAX_NAME_BYTES).filter(|c| c.is_alphanumeric());
        letters.flat_map(char::to_lowercase).collect()
    };
    let given = plain(given);
    let likeness = |choice: &str| {
        let choice = plain(choice);
        let is_part = given.len().min(choice.len()) > 1
            && (choice.contains(&given) || given.contains(&choice));
        // Comparing takes time by the product of the lengths.
        let spelling = match given.len().max(choice.len()) > 2 * given.len().min(choice.len()) {
            true => 0.0,
            false => strsim::normalized_damerau_levenshtein(&given, &choice),
        };
        if is_part { spelling.max(LEAST_LIKENESS) } else { spelling }
    };
    let scored = choices.into_iter().map(|choice| (likeness(choice), choice));
    let close = scored.filter(|(likeness, _)| *likeness >= LEAST_LIKENESS);
    close.min_by(|a, b| b.0.total_cmp(&a.0)).map(|(_, choice)| choice)
}

/// Ends a sentence about a name that does not exist, with the nearest one and the first few.
pub fn choices(given: &str, plural: &str, known: &[&str]) -> String {
    let guess = nearest(given, known.iter().copied());
    let guess = guess.map_or(String::new(), |name| format!(" (did you mean {name:?}?)"));
    let listed = known[..known.len().min(LISTED_CHOICES)].join(", ");
    match known.len() {
        0 => format!("; there are no {plural}"),
        1..=LISTED_CHOICES => format!("{guess}; the {plural} are: {listed}"),
        all => format!("{guess}; the {plural} are: {listed}, and {} more", all - LISTED_CHOICES),
    }
}
