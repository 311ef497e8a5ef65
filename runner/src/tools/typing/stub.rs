//! Tools as typed Python signatures, for a model to read.

use serde_json::Value;

use super::annotations::Annotations;
use super::parameters::{Parameter, Parameters};
use super::reader::{Side, read};
use super::shape::{Id, Kind, Shapes};
use crate::tools::naming::{function_name, identifier};
use crate::tools::spec::ToolSpec;

const ON_TYPES: &str =
    "# A TypedDict is a plain dict. The names of these types are not defined in code.\n";

/// A stub for each tool, after the types that it is the first to use.
pub fn signatures(tools: &[ToolSpec]) -> String {
    let mut shapes = Shapes::default();
    let mut read_both = |tool: &ToolSpec| {
        let hint = format!("{} result", tool.name);
        let arguments = read(&mut shapes, tool.input_schema.as_ref(), Side::Arguments, &tool.name);
        (arguments, read(&mut shapes, tool.output_schema.as_ref(), Side::Answer, &hint))
    };
    let roots: Vec<_> = tools.iter().map(&mut read_both).collect();
    let mut types = Annotations::new(&shapes, tools.iter().map(|tool| &*tool.name));
    // Tools with the same parameters count once among the shapes, but each stub lists them.
    for (arguments, answer) in &roots {
        types.will_list(*arguments);
        types.will_use(*answer);
    }
    let mut has_types = false;
    let stubs = tools.iter().zip(roots).map(|(tool, (arguments, answer))| {
        let stub = stub(tool, &shapes, Parameters::of(&shapes, arguments), answer, &mut types);
        has_types |= !types.definitions.is_empty();
        std::mem::take(&mut types.definitions) + &stub
    });
    let stubs = stubs.collect::<Vec<_>>().join("\n");
    if has_types { format!("{ON_TYPES}{stubs}") } else { stubs }
}

fn stub(
    tool: &ToolSpec,
    shapes: &Shapes,
    parameters: Parameters,
    answer: Id,
    types: &mut Annotations,
) -> String {
    let (mut listed, mut notes) = (Vec::new(), Vec::new());
    notes.extend(tool.description.as_deref().map(str::trim).map(String::from));
    let mut rest = (!parameters.rest.is_empty()).then(|| types.union(&parameters.rest));
    for Parameter { field, types: ids } in &parameters.all {
        let (name, mut typed) = (&field.name, types.union(ids));
        if !field.is_required {
            typed += &format!(" = {}", field.default.as_deref().unwrap_or("..."));
        }
        if identifier(name).is_some() {
            listed.push(format!("{name}: {typed}"));
        } else {
            rest = Some("Any".into());
            notes.push(format!("Pass as **{{{}: ...}}, of type {typed}", Value::from(&**name)));
        }
        notes.extend(field.description.as_ref().map(|text| format!("{name}: {text}")));
    }
    notes.extend(forms(shapes, &parameters, types));
    notes.extend(tool.requires_approval.then(|| "Needs a person's approval.".into()));

    let unused = |name: &str| {
        let mut name = name.to_owned();
        while parameters.all.iter().any(|it| it.field.name == name) {
            name.push('_');
        }
        name
    };
    if !listed.is_empty() {
        listed.insert(0, "*".into());
    }
    listed.extend(rest.map(|typed| format!("**{}: {typed}", unused("arguments"))));
    let name = function_name(&tool.name).unwrap_or_else(|| {
        listed.insert(0, format!("{}: Literal[{}], /", unused("name"), Value::from(&*tool.name)));
        "call_tool"
    });
    let (listed, answer) = (listed.join(", "), types.of(answer));
    format!("async def {name}({listed}) -> {answer}:{}\n", docstring(&notes.join("\n")))
}

/// Which arguments go together, if there is a choice.
fn forms(shapes: &Shapes, parameters: &Parameters, types: &mut Annotations) -> Option<String> {
    let mut forms = Vec::new();
    for (fields, ids) in &parameters.forms {
        let required = fields.iter().zip(*ids).filter(|(field, _)| field.is_required);
        let names = required.map(|(field, id)| match shapes[*id].kind {
            Kind::Literal(_) => format!("{}: {}", field.name, types.of(*id)),
            _ => field.name.clone(),
        });
        forms.push(format!("({})", names.collect::<Vec<_>>().join(", ")));
    }
    forms.dedup();
    (forms.len() > 1).then(|| format!("Needs one of: {}", forms.join(" or ")))
}

fn docstring(text: &str) -> String {
    if text.is_empty() {
        return " ...".into();
    }
    let text = text.replace(|c: char| c.is_control() && c != '\n' && c != '\t', "");
    let text = text.replace('\\', "\\\\").replace("\"\"\"", "\\\"\\\"\\\"").replace('\n', "\n    ");
    format!("\n    \"\"\"{text}{}\"\"\"", if text.ends_with('"') { " " } else { "" })
}
