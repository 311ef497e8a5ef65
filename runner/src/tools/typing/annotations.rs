//! Types as Python annotations, with each record and each long shared type defined once.

use std::fmt::Write;

use rustc_hash::{FxHashMap, FxHashSet};
use serde_json::Value;

use super::reader::python;
use super::shape::{Id, Kind, Record, Shapes};
use crate::tools::naming::identifier;

const MAX_DEPTH: usize = 200;
/// A longer type gets a name if it is used twice.
const INLINE_BYTES: usize = 48;
const POSITIONS_BYTES: usize = 200;
const NAME_LETTERS: usize = 60;
const TAKEN: &str =
    "Annotated Any Decimal False Literal None NotRequired ToolError True TypedDict UUID Union";

enum State {
    /// Its parts are being written. It has a name once one of them has referred to it.
    Open(Option<String>),
    Done(String),
}

pub struct Annotations<'a> {
    shapes: &'a Shapes,
    same: Vec<Id>,
    uses: Vec<usize>,
    states: FxHashMap<Id, State>,
    taken: FxHashSet<String>,
    /// For each name, how many types have wanted it.
    wanted: FxHashMap<String, usize>,
    depth: usize,
    /// The definitions that the annotations so far need.
    pub definitions: String,
}

impl<'a> Annotations<'a> {
    /// No type gets one of the `taken` names.
    pub fn new<'n>(shapes: &'a Shapes, taken: impl Iterator<Item = &'n str>) -> Self {
        let (same, mut uses) = (shapes.representatives(), vec![0; shapes.0.len()]);
        let distinct = shapes.0.iter().enumerate().filter(|(id, _)| same[*id] == *id);
        distinct.flat_map(|(_, shape)| &shape.parts).for_each(|part| uses[same[*part]] += 1);
        let taken = TAKEN.split(' ').chain(taken).map(String::from).collect();
        let (states, wanted, definitions) = Default::default();
        Self { shapes, same, uses, states, taken, wanted, depth: 0, definitions }
    }

    /// Counts a use outside the shapes, such as a tool's answer.
    pub fn will_use(&mut self, id: Id) {
        self.uses[self.same[id]] += 1;
    }

    /// Counts the parts of a shape once more, if it is a repetition of an earlier one.
    pub fn will_list(&mut self, id: Id) {
        if self.same[id] != id {
            self.shapes[id].parts.iter().for_each(|part| self.will_use(*part));
        }
    }

    pub fn of(&mut self, id: Id) -> String {
        let id = self.same[id];
        match self.states.get(&id) {
            Some(State::Done(text)) => return text.clone(),
            Some(State::Open(name)) => {
                let name = name.clone().unwrap_or_else(|| self.new_name(id));
                self.states.insert(id, State::Open(Some(name.clone())));
                return format!("\"{name}\"");
            }
            None if self.depth > MAX_DEPTH => return "Any".into(),
            None => self.states.insert(id, State::Open(None)),
        };
        self.depth += 1;
        let text = match &self.shapes[id].kind {
            Kind::Record(record) if !record.fields.is_empty() => self.define_record(id, record),
            _ => {
                let text = self.spell(id);
                let is_shared = self.uses[id] > 1 && text.len() > INLINE_BYTES;
                match is_shared || matches!(self.states[&id], State::Open(Some(_))) {
                    true => self.define_alias(id, &text),
                    false => text,
                }
            }
        };
        self.depth -= 1;
        self.states.insert(id, State::Done(text.clone()));
        text
    }

    /// The type of a value that is of any of these.
    pub fn union(&mut self, ids: &[Id]) -> String {
        if ids.iter().all(|id| self.same[*id] == self.same[ids[0]]) {
            return self.of(ids[0]);
        }
        let options: Vec<_> = ids.iter().flat_map(|id| self.shapes.options(*id)).collect();
        self.either(&options)
    }

    fn either(&mut self, options: &[Id]) -> String {
        let (mut texts, mut values, mut seen) = (Vec::new(), Vec::new(), FxHashSet::default());
        for id in options
            .iter()
            .map(|id| self.same[*id])
            .filter(|id| seen.insert(*id))
            .collect::<Vec<_>>()
        {
            match &self.shapes[id].kind {
                Kind::Literal(only) if only.len() == 1 => values.extend(only.clone()),
                _ => texts.push(self.of(id)),
            }
        }
        if !values.is_empty() {
            texts.insert(0, literal(&values));
        }
        texts.sort_by_key(|text| text == "None");
        // A name in quotes is not defined yet, and `|` does not work on text.
        match texts.len() > 1 && texts.iter().any(|text| text.starts_with('"')) {
            true => format!("Union[{}]", texts.join(", ")),
            false => texts.join(" | "),
        }
    }

    fn spell(&mut self, id: Id) -> String {
        let shapes = self.shapes;
        let parts = &shapes[id].parts;
        match &shapes[id].kind {
            Kind::Any => "Any".into(),
            Kind::None => "None".into(),
            Kind::Bool => "bool".into(),
            Kind::Int => "int".into(),
            Kind::Float => "float".into(),
            Kind::Str => "str".into(),
            Kind::Written(written) => <&str>::from(*written).into(),
            Kind::Literal(values) => literal(values),
            Kind::List => format!("list[{}]", self.of(parts[0])),
            // It arrives as a list, so `tuple[...]` would not be true.
            Kind::Tuple => {
                let positions: Vec<_> = parts.iter().map(|part| self.of(*part)).collect();
                let (list, positions) = (self.union(parts), format!("[{}]", positions.join(", ")));
                match positions.len() <= POSITIONS_BYTES {
                    true => format!("Annotated[list[{list}], {}]", Value::from(positions)),
                    false => format!("list[{list}]"),
                }
            }
            Kind::Record(_) => {
                format!("dict[str, {}]", parts.first().map_or("Any".into(), |rest| self.of(*rest)))
            }
            Kind::Union => self.either(&shapes.options(id)),
        }
    }

    fn define_alias(&mut self, id: Id, text: &str) -> String {
        let name = self.name_of(id);
        let _ = writeln!(self.definitions, "{name} = {text}\n");
        name
    }

    fn define_record(&mut self, id: Id, record: &Record) -> String {
        let parts = &self.shapes[id].parts;
        let is_plain = |name: &str| identifier(name).is_some() && !name.starts_with("__");
        let is_class = record.fields.iter().all(|field| is_plain(&field.name));
        let mut body = comment("    # ", record.description.as_deref(), "\n");
        for (field, part) in record.fields.iter().zip(parts) {
            let typed = self.of(*part);
            let typed = if field.is_required { typed } else { format!("NotRequired[{typed}]") };
            let note = comment("  # ", field.description.as_deref(), "");
            let _ = match is_class {
                true => writeln!(body, "    {}: {typed}{note}", field.name),
                false => writeln!(body, "    {}: {typed},{note}", Value::from(&*field.name)),
            };
        }
        if let Some(rest) =
            parts.get(record.fields.len()).filter(|it| self.shapes[**it].kind != Kind::Any)
        {
            let _ = writeln!(body, "    # Any other key: {}", self.of(*rest));
        }
        let name = self.name_of(id);
        let _ = match is_class {
            true => writeln!(self.definitions, "class {name}(TypedDict):\n{body}"),
            false => writeln!(self.definitions, "{name} = TypedDict(\"{name}\", {{\n{body}}})\n"),
        };
        name
    }

    fn name_of(&mut self, id: Id) -> String {
        match &self.states[&id] {
            State::Open(Some(name)) => name.clone(),
            _ => self.new_name(id),
        }
    }

    fn new_name(&mut self, id: Id) -> String {
        let shape = &self.shapes[id];
        let (hint, suffix) = match &shape.kind {
            Kind::Record(Record { title: Some(title), .. }) => (title, ""),
            Kind::Record(_) => (&shape.hint, "Dict"),
            _ if shape.hint.starts_with(char::is_uppercase) => (&shape.hint, ""),
            _ => (&shape.hint, "Type"),
        };
        let hint = &hint[..hint.floor_char_boundary(NAME_LETTERS)];
        let hint = hint.trim_start_matches(|c: char| !c.is_ascii_alphabetic());
        let words = hint.split(|c: char| !c.is_ascii_alphanumeric()).filter(|it| !it.is_empty());
        let stem: String = words.map(|word| word[..1].to_uppercase() + &word[1..]).collect();
        let stem = if stem.is_empty() { "Type".into() } else { stem + suffix };
        let count = self.wanted.entry(stem.clone()).or_default();
        loop {
            *count += 1;
            let name = if *count == 1 { stem.clone() } else { format!("{stem}{count}") };
            if self.taken.insert(name.clone()) {
                return name;
            }
        }
    }
}

fn literal(values: &[String]) -> String {
    let spell = |json: &String| python(&serde_json::from_str(json).unwrap_or_default());
    format!("Literal[{}]", values.iter().map(spell).collect::<Vec<_>>().join(", "))
}

/// The text on one line, between `before` and `after`; nothing if there is none.
fn comment(before: &str, text: Option<&str>, after: &str) -> String {
    let Some(text) = text else { return String::new() };
    let words =
        text.split(|c: char| c.is_whitespace() || c.is_control()).filter(|it| !it.is_empty());
    format!("{before}{}{after}", words.collect::<Vec<_>>().join(" "))
}
