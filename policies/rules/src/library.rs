//! The functions that expressions can call.

use cel::common::types::{CelBool, CelMap, CelMapKey, CelString, MAP_TYPE, STRING_TYPE};
use cel::common::value::{CowVal, Val};
use cel::{Env, ExecutionError};
use codeward_sdk::is_within;

type Arguments<'b, 'v> = Vec<CowVal<'b, 'v>>;
type Answer<'b, 'v> = Result<CowVal<'b, 'v>, ExecutionError>;

/// CEL's standard functions and those of its strings extension, and `reaches` for facts.
pub fn new() -> Env {
    let mut library = Env::default().with_stdlib();
    library.add_extension(cel::extensions::strings).expect("no name is taken");
    let text = || vec![STRING_TYPE];
    let added = [
        library.add_overload("matches", "matches", vec![STRING_TYPE, STRING_TYPE], matches),
        library.add_member_overload("matches", "text_matches", STRING_TYPE, text(), matches),
        library.add_member_overload("reaches", "fact_reaches", MAP_TYPE, text(), reaches),
    ];
    assert!(added.iter().all(Result::is_ok), "no name is taken");
    library
}

fn text<'a>(value: &'a (dyn Val + '_)) -> &'a str {
    value.downcast_ref::<CelString>().map_or("", CelString::inner)
}

fn matches<'b, 'v>(given: Arguments<'b, 'v>) -> Answer<'b, 'v> {
    let pattern = regex_lite::Regex::new(text(given[1].as_ref()));
    let pattern = pattern.map_err(|error| ExecutionError::function_error("matches", error))?;
    Ok(CowVal::owned(CelBool::from(pattern.is_match(text(given[0].as_ref())))))
}

/// As the SDK's `Fact::reaches`.
fn reaches<'b, 'v>(given: Arguments<'b, 'v>) -> Answer<'b, 'v> {
    let fact = given[0].downcast_ref::<CelMap>();
    let field = |name: &'static str| {
        let value = fact.and_then(|fact| fact.inner().get(&CelMapKey::from(name)));
        value.map(|value| text(value.as_ref())).ok_or_else(|| ExecutionError::no_such_key(name))
    };
    let (name, wanted) = (field("name")?, text(given[1].as_ref()));
    let escapes = field("usage")? == "escape" && is_within(wanted, name);
    Ok(CowVal::owned(CelBool::from(
        field("kind")? == "name" && (is_within(name, wanted) || escapes),
    )))
}
