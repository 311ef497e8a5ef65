//! What a policy is shown, as CEL values.

use std::collections::HashMap;

use cel::common::types::{
    CelBool, CelDouble, CelInt, CelList, CelMap, CelNull, CelString, CelUInt,
};
use cel::common::value::Val;
use codeward_sdk::serde_json::Value as Json;
use codeward_sdk::{Argument, Fact};

pub type Value = Box<dyn Val>;

pub const FACT_FIELDS: [&str; 7] = ["kind", "name", "usage", "via", "detail", "args", "kwargs"];

/// Borrowed, so that an expression can copy it for nothing.
pub fn text(text: &'static str) -> Value {
    Box::new(CelString::from(text))
}

pub fn texts(texts: Vec<String>) -> Value {
    list(texts.into_iter().map(|each| text(each.leak())))
}

pub fn list(items: impl IntoIterator<Item = Value>) -> Value {
    Box::new(CelList::from(Vec::from_iter(items)))
}

pub fn map(members: impl IntoIterator<Item = (&'static str, Value)>) -> Value {
    let members = members.into_iter().map(|(key, value)| (key.into(), value));
    Box::new(CelMap::from(HashMap::from_iter(members)))
}

pub fn json(value: Json) -> Value {
    match value {
        Json::Null => Box::new(CelNull),
        Json::Bool(value) => Box::new(CelBool::from(value)),
        Json::Number(number) => match (number.as_i64(), number.as_u64()) {
            (Some(whole), _) => Box::new(CelInt::from(whole)),
            (_, Some(large)) => Box::new(CelUInt::from(large)),
            _ => Box::new(CelDouble::from(number.as_f64().unwrap_or(f64::NAN))),
        },
        Json::String(value) => text(value.leak()),
        Json::Array(items) => list(items.into_iter().map(json)),
        Json::Object(members) => map(members.into_iter().map(|(key, it)| (&*key.leak(), json(it)))),
    }
}

/// An argument that is not a literal is null.
pub fn fact(fact: &Fact) -> Value {
    let literal = |argument: &Argument| json(argument.value().unwrap_or_default());
    let arguments = fact.arguments.iter();
    let values = [
        text(fact.kind),
        text(fact.name),
        text(fact.usage),
        list(fact.via.iter().map(|alias| text(alias))),
        text(fact.detail.unwrap_or_default()),
        list(arguments.clone().take_while(|it| it.keyword.is_none()).map(literal)),
        map(arguments.filter_map(|it| Some((it.keyword?, literal(it))))),
    ];
    map(FACT_FIELDS.into_iter().zip(values))
}
