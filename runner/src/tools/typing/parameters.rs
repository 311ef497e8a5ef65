//! A tool's arguments as the parameters of one function.

use rustc_hash::FxHashMap;

use super::reader::{Side, read};
use super::shape::{ANY, Field, Id, Kind, Shapes};
use crate::tools::spec::ToolSpec;

pub struct Parameter {
    pub field: Field,
    /// Its type in each form that has it.
    pub types: Vec<Id>,
}

pub struct Parameters<'a> {
    pub all: Vec<Parameter>,
    /// The types of other keywords, if there can be any.
    pub rest: Vec<Id>,
    /// The sets of arguments that the tool takes: several if its schema is a choice.
    pub forms: Vec<(&'a [Field], &'a [Id])>,
}

impl<'a> Parameters<'a> {
    pub fn of(shapes: &'a Shapes, arguments: Id) -> Self {
        let form = |id: Id| match &shapes[id].kind {
            Kind::Record(record) => Some((&*record.fields, &*shapes[id].parts)),
            _ => None,
        };
        let forms: Vec<_> = shapes.options(arguments).into_iter().filter_map(form).collect();
        let (mut all, mut places) = (Vec::<Parameter>::new(), FxHashMap::default());
        for (field, id) in forms.iter().flat_map(|(fields, types)| fields.iter().zip(*types)) {
            let at = *places.entry(&field.name).or_insert(all.len());
            if at == all.len() {
                all.push(Parameter { field: field.clone(), types: Vec::new() });
            }
            all[at].types.push(*id);
            all[at].field.is_required &= field.is_required;
        }
        all.iter_mut().for_each(|it| it.field.is_required &= it.types.len() == forms.len());
        let rest = forms.iter().filter_map(|(fields, types)| types.get(fields.len()).copied());
        let rest = if forms.is_empty() { vec![ANY] } else { rest.collect() };
        Self { all, rest, forms }
    }
}

impl Parameter {
    /// Whether `None` is its default and not of its type, so that `None` means leaving it out.
    pub fn is_omitted_if_none(&self, shapes: &Shapes) -> bool {
        let is_none = |id: Id| match &shapes[id].kind {
            Kind::Literal(values) => values.iter().any(|value| value == "null"),
            kind => matches!(kind, Kind::None | Kind::Any),
        };
        !self.field.is_required
            && self.field.default.as_deref() == Some("None")
            && !self.types.iter().all(|id| shapes.options(*id).into_iter().any(is_none))
    }
}

/// The names that arguments passed by position get, in order.
pub fn parameter_names(tool: &ToolSpec) -> Vec<String> {
    let mut shapes = Shapes::default();
    let arguments = read(&mut shapes, tool.input_schema.as_ref(), Side::Arguments, "");
    Parameters::of(&shapes, arguments).all.into_iter().map(|it| it.field.name).collect()
}
