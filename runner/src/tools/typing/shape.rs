//! Types as a graph, which may have cycles.

use rustc_hash::{FxHashMap, FxHashSet};

/// A position in [`Shapes`].
pub type Id = usize;
pub const ANY: Id = 0;

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub enum Kind {
    #[default]
    Any,
    None,
    Bool,
    Int,
    Float,
    Str,
    Written(Written),
    /// The values, as JSON. None is a list or an object.
    Literal(Vec<String>),
    /// Its one part is the type of the items.
    List,
    /// A list with a part for each position.
    Tuple,
    /// It has a part for each field, and then one for other keys if those are expected.
    Record(Record),
    /// Its parts are the options.
    Union,
}

/// A type that is text on the wire, by its name in Python.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Written {
    DateTime,
    Date,
    Time,
    Duration,
    Decimal,
    Uuid,
    Bytes,
}

impl From<Written> for &str {
    fn from(written: Written) -> Self {
        match written {
            Written::DateTime => "datetime",
            Written::Date => "date",
            Written::Time => "time",
            Written::Duration => "timedelta",
            Written::Decimal => "Decimal",
            Written::Uuid => "UUID",
            Written::Bytes => "bytes",
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Record {
    pub title: Option<String>,
    pub description: Option<String>,
    pub fields: Vec<Field>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Field {
    pub name: String,
    pub is_required: bool,
    pub description: Option<String>,
    /// In Python. Only arguments have one.
    pub default: Option<String>,
}

#[derive(Clone, Debug, Default)]
pub struct Shape {
    pub kind: Kind,
    pub parts: Vec<Id>,
    /// What to call it, if it needs a name.
    pub hint: String,
}

pub struct Shapes(pub Vec<Shape>);

impl Default for Shapes {
    fn default() -> Self {
        Self(vec![Shape::default()])
    }
}

impl std::ops::Index<Id> for Shapes {
    type Output = Shape;

    fn index(&self, id: Id) -> &Shape {
        &self.0[id]
    }
}

impl Shapes {
    pub fn add(&mut self, kind: Kind, parts: Vec<Id>) -> Id {
        self.0.push(Shape { kind, parts, hint: String::new() });
        self.0.len() - 1
    }

    /// What a value of this type may be. There is at least one option, and none is a union.
    pub fn options(&self, id: Id) -> Vec<Id> {
        let (mut options, mut waiting, mut seen) = (Vec::new(), vec![id], FxHashSet::default());
        while let Some(id) = waiting.pop() {
            match self[id].kind {
                _ if !seen.insert(id) => {}
                Kind::Any => return vec![ANY],
                Kind::Union => waiting.extend(self[id].parts.iter().rev()),
                _ => options.push(id),
            }
        }
        // Where any text is allowed, nothing tells whether a text stands for something else.
        if options.iter().any(|id| self[*id].kind == Kind::Str) {
            options.retain(|id| !matches!(self[*id].kind, Kind::Written(_)));
        }
        if options.is_empty() { vec![ANY] } else { options }
    }

    /// For each shape, the first that is the same in every part, however deep or recursive.
    pub fn representatives(&self) -> Vec<Id> {
        let mut classes = first_equal(self.0.iter().map(|shape| &shape.kind));
        loop {
            let finer = first_equal(self.0.iter().zip(&classes).map(|(shape, class)| {
                (class, shape.parts.iter().map(|part| classes[*part]).collect::<Vec<_>>())
            }));
            if finer == classes {
                return classes;
            }
            classes = finer;
        }
    }
}

fn first_equal<T: Eq + std::hash::Hash>(keys: impl Iterator<Item = T>) -> Vec<Id> {
    let mut first = FxHashMap::default();
    keys.enumerate().map(|(id, key)| *first.entry(key).or_insert(id)).collect()
}
