//! Shows a [`Document`] to the `jsonschema` crate. The crate has no bound on its own work, but it
//! can read arguments only through these methods, and each is metered.

use std::borrow::Cow;
use std::iter::{Map, from_fn};
use std::ops::ControlFlow;

use jsonschema::JsonType;
use jsonschema::json::{Array, Json, Node, NodeIdentity, Object};
use serde_json::{Number, Value};

use super::compare;
use super::document::{Children, Document, Place};

/// A longer value is not quoted in a message.
const QUOTED_BYTES: usize = 120;
const ERROR_STEPS: u64 = 100;
const ERROR_BYTES: usize = 512;
/// The crate remembers a result, in about this much memory, if it took this many `$ref`s.
const RESULT_BYTES: usize = 64;
const REMEMBERED_REFS: u32 = 16;

pub struct Metered;

#[derive(Clone, Copy)]
pub enum Instance<'a> {
    Placed(Place<'a>),
    /// A string from outside the document. We hand over keys in place, so none is expected.
    Loose(&'a str),
}

impl Json for Metered {
    type Node<'a> = Instance<'a>;
    type PreparedKey = Box<str>;
    type StringBuffer = ();

    const ACYCLIC: bool = true;
    // A lookup is itself a pass over the members.
    const KEYS_PER_LOOKUP: usize = 64;
    const MEMBERS_PER_PROPERTY: usize = 64;

    fn prepare_key(key: &str) -> Box<str> {
        key.into()
    }

    fn with_string_node<T>((): &mut (), text: &str, with: impl FnOnce(Instance) -> T) -> T {
        with(Instance::Loose(text))
    }
}

impl<'a> Instance<'a> {
    pub fn root(document: &'a Document<'a>) -> Self {
        Self::Placed(document.root())
    }

    pub fn place(self) -> Option<Place<'a>> {
        match self {
            Self::Placed(place) => Some(place),
            Self::Loose(_) => None,
        }
    }

    fn look(self) -> u8 {
        self.place().map_or(b'"', Place::look)
    }
}

impl<'a> Node<'a, Metered> for Instance<'a> {
    type Object = Place<'a>;
    type Array = Place<'a>;
    type Number = Number;

    fn as_object(&self) -> Option<Place<'a>> {
        self.place().filter(|place| place.look() == b'{')
    }

    fn as_array(&self) -> Option<Place<'a>> {
        self.place().filter(|place| place.look() == b'[')
    }

    fn as_string(&self) -> Option<Cow<'a, str>> {
        match *self {
            Self::Placed(place) => (place.look() == b'"').then(|| place.text()),
            Self::Loose(text) => Some(text.into()),
        }
    }

    fn as_number(&self) -> Option<Number> {
        self.place().filter(|_| self.is_number()).map(Place::number)
    }

    fn as_boolean(&self) -> Option<bool> {
        Some(self.look()).filter(|first| matches!(first, b't' | b'f')).map(|first| first == b't')
    }

    fn is_null(&self) -> bool {
        self.look() == b'n'
    }

    fn is_number(&self) -> bool {
        self.json_type() == JsonType::Number
    }

    fn json_type(&self) -> JsonType {
        match self.look() {
            b'{' => JsonType::Object,
            b'[' => JsonType::Array,
            b'"' => JsonType::String,
            b't' | b'f' => JsonType::Boolean,
            b'n' => JsonType::Null,
            _ => JsonType::Number,
        }
    }

    fn equals_value(&self, expected: &Value) -> bool {
        match *self {
            Self::Placed(place) => compare::equals(place, expected),
            Self::Loose(text) => expected == text,
        }
    }

    /// Only errors ask for this, to quote it.
    fn to_value(&self) -> Cow<'a, Value> {
        Cow::Owned(match *self {
            Self::Placed(place) => {
                place.document.meter.spend(ERROR_STEPS);
                place.document.meter.hold(ERROR_BYTES);
                if place.bytes() > QUOTED_BYTES { UNQUOTED.into() } else { tree(place) }
            }
            Self::Loose(text) => text.into(),
        })
    }

    fn identity(&self) -> Option<NodeIdentity> {
        Some(match *self {
            Self::Placed(place) => {
                place.document.meter.spend(1);
                NodeIdentity::tagged(0, place.index)
            }
            Self::Loose(text) => NodeIdentity::new(text.as_ptr().addr()),
        })
    }

    /// Asked before a result may be remembered. It stays true when the meter is spent, so that
    /// remembered results still cut the walk short.
    fn container_identity(&self) -> Option<NodeIdentity> {
        let place = self.place().filter(|place| place.is_container())?;
        let few = place.descendants() < REMEMBERED_REFS;
        place.document.meter.hold(RESULT_BYTES / if few { REMEMBERED_REFS as usize } else { 1 });
        self.identity()
    }
}

/// Stands in an error for a value that is too long to quote.
pub const UNQUOTED: &str = "…";

fn tree(place: Place) -> Value {
    let mut children = place.children();
    match place.look() {
        b'{' => from_fn(|| children.member()).map(|(key, it)| (key.text(), tree(it))).collect(),
        b'[' => children.map(tree).collect(),
        b'"' => place.text().into(),
        b't' => true.into(),
        b'f' => false.into(),
        b'n' => Value::Null,
        _ => place.number().into(),
    }
}

impl<'a> Object<'a, Metered> for Place<'a> {
    type Node = Instance<'a>;
    type MemberName = Cow<'a, str>;
    type MembersIter = Members<'a>;

    fn len(&self) -> usize {
        self.children().count() / 2
    }

    fn is_empty(&self) -> bool {
        self.descendants() == 0
    }

    fn get(&self, wanted: &Box<str>) -> Option<Instance<'a>> {
        let mut children = self.children();
        let found = from_fn(|| children.member()).find(|(key, _)| key.text() == **wanted);
        found.map(|(_, value)| Instance::Placed(value))
    }

    fn members(&self) -> Members<'a> {
        Members(self.children())
    }

    fn try_for_each_name_node<B>(
        &self,
        (): &mut (),
        mut each: impl FnMut(Instance) -> ControlFlow<B>,
    ) -> ControlFlow<B> {
        self.children().step_by(2).try_for_each(|key| each(Instance::Placed(key)))
    }
}

pub struct Members<'a>(Children<'a>);

impl<'a> Iterator for Members<'a> {
    type Item = (Cow<'a, str>, Instance<'a>);

    fn next(&mut self) -> Option<Self::Item> {
        let (key, value) = self.0.member()?;
        let (name, Document { meter, key_steps, .. }) = (key.text(), key.document);
        let affordable = meter.spend(key_steps.saturating_mul(1 + name.len() as u64));
        affordable.then_some((name, Instance::Placed(value)))
    }
}

impl<'a> Array<'a, Metered> for Place<'a> {
    type Node = Instance<'a>;
    type ElementsIter = Map<Children<'a>, fn(Place<'a>) -> Instance<'a>>;

    fn len(&self) -> usize {
        self.children().count()
    }

    fn elements(&self) -> Self::ElementsIter {
        self.children().map(Instance::Placed)
    }

    fn is_unique(&self) -> bool {
        compare::all_differ(*self)
    }
}
