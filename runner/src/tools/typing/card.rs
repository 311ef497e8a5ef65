//! What a worker must know to call one tool. `shim/_codeward/tools.py` reads it.

use serde::Serialize;
use serde_json::{Map, Value, json};

use super::parameters::Parameters;
use super::reader::{Side, read};
use super::shape::{Id, Kind, Shapes, Written};
use super::stub::signatures;
use crate::tools::spec::ToolSpec;

/// What a type can hold, at any depth. A float may arrive as `"NaN"`.
const WRITTEN: u8 = 1;
const FLOAT: u8 = 2;
const BYTES: u8 = 4;

#[derive(Serialize)]
pub struct Card {
    parameters: Vec<String>,
    /// The parameters that are left out if they are `None`.
    omitted: Vec<String>,
    /// What the arguments can hold, and what the answer can.
    holds: [u8; 2],
    #[serde(flatten)]
    details: Option<Details>,
}

/// What few runs need, and a worker asks for.
#[derive(Serialize)]
struct Details {
    stub: String,
    types: Vec<Value>,
    /// The positions in `types` of the arguments and the answer.
    roots: [Id; 2],
}

impl Card {
    pub fn new(tool: &ToolSpec, with_details: bool) -> Self {
        let mut shapes = Shapes::default();
        let arguments = read(&mut shapes, tool.input_schema.as_ref(), Side::Arguments, "");
        let roots = [arguments, read(&mut shapes, tool.output_schema.as_ref(), Side::Answer, "")];
        let (all, holds) = (Parameters::of(&shapes, arguments).all, holdings(&shapes));
        let omitted = all.iter().filter(|parameter| parameter.is_omitted_if_none(&shapes));
        let details = with_details.then(|| Details {
            stub: signatures(std::slice::from_ref(tool)),
            types: (0..holds.len()).map(|id| entry(&shapes, id, holds[id])).collect(),
            roots,
        });
        Self {
            omitted: omitted.map(|parameter| parameter.field.name.clone()).collect(),
            parameters: all.into_iter().map(|parameter| parameter.field.name).collect(),
            holds: roots.map(|root| holds[root]),
            details,
        }
    }
}

fn parts(shapes: &Shapes, id: Id) -> Vec<Id> {
    if shapes[id].kind == Kind::Union { shapes.options(id) } else { shapes[id].parts.clone() }
}

fn holdings(shapes: &Shapes) -> Vec<u8> {
    let (mut holders, mut waiting) = (vec![Vec::new(); shapes.0.len()], Vec::new());
    for (id, shape) in shapes.0.iter().enumerate() {
        parts(shapes, id).into_iter().for_each(|part| holders[part].push(id));
        match shape.kind {
            Kind::Written(Written::Bytes) => waiting.push((id, WRITTEN | BYTES)),
            Kind::Written(_) => waiting.push((id, WRITTEN)),
            Kind::Float => waiting.push((id, FLOAT)),
            _ => {}
        }
    }
    let mut holds = vec![0; holders.len()];
    while let Some((id, more)) = waiting.pop() {
        if holds[id] & more != more {
            holds[id] |= more;
            waiting.extend(holders[id].iter().map(|holder| (*holder, more)));
        }
    }
    holds
}

/// `[kind, what it holds, detail]`.
fn entry(shapes: &Shapes, id: Id, holds: u8) -> Value {
    let parts = parts(shapes, id);
    let (kind, detail) = match &shapes[id].kind {
        Kind::Any => ("Any", Value::Null),
        Kind::None => ("None", Value::Null),
        Kind::Bool => ("bool", Value::Null),
        Kind::Int => ("int", Value::Null),
        Kind::Float => ("float", Value::Null),
        Kind::Str => ("str", Value::Null),
        Kind::Written(written) => ((*written).into(), Value::Null),
        Kind::Literal(values) => {
            let parse = |json: &String| serde_json::from_str::<Value>(json).unwrap_or_default();
            ("Literal", values.iter().map(parse).collect())
        }
        Kind::List => ("list", parts[0].into()),
        Kind::Tuple => ("tuple", parts.into()),
        Kind::Union => ("Union", parts.into()),
        Kind::Record(record) => {
            let named = record.fields.iter().zip(&parts);
            let fields: Map<_, _> = named.map(|(it, id)| (it.name.clone(), json!(id))).collect();
            let required = record.fields.iter().filter(|it| it.is_required).map(|it| &it.name);
            ("dict", json!([fields, required.collect::<Vec<_>>(), parts.get(record.fields.len())]))
        }
    };
    json!([kind, holds, detail])
}
