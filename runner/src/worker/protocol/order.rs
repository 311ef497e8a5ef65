//! The frame that hands code to a worker, with all that the shim must know about that code.

use std::collections::BTreeMap;

use serde::Serialize;

use crate::analysis::{Helper, Program};
use crate::json::Json;
use crate::tools::Offer;

/// Code, encoded for a worker. Making one takes as long as the code is large.
#[derive(Clone)]
pub struct Order(Json);

/// What the interpreter does once the code has run.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Afterwards {
    /// It ends, as it does after a script.
    Exit,
    /// It keeps its state for the session's next call.
    Wait,
}

#[derive(Serialize)]
struct Fields<'a> {
    source: &'a str,
    /// In characters, which is how Python indexes text.
    last_expression: Option<[usize; 2]>,
    assigns_result: bool,
    /// A `return` stands outside every function.
    returns: bool,
    needs_event_loop: bool,
    /// Top-level names of the modules that the code imports or uses.
    modules: Vec<&'a str>,
    calls_tools: bool,
    /// From [`Offer::for_code`].
    tools: &'a Json,
    inputs: Inputs<'a>,
    /// By its name, each helper module's path and source.
    helpers: BTreeMap<String, (String, &'a str)>,
    afterwards: Afterwards,
    repeat: Option<&'a Repeat>,
}

/// For code that may be run again: what `repeat.py` needs to make it do the same.
#[derive(Clone, Serialize)]
pub struct Repeat {
    pub seed: String,
    pub readings: Vec<Json>,
}

/// Variables to set before the code starts.
type Inputs<'a> = BTreeMap<&'a String, &'a Json>;

impl Order {
    pub fn new(
        program: &Program,
        tools: &Json,
        inputs: Inputs,
        afterwards: Afterwards,
        repeat: Option<&Repeat>,
    ) -> Self {
        let source = program.own_source();
        let helper = |it: &Helper| (it.name(), (it.path.clone(), &program.source[it.span.range()]));
        let characters = |offset: u32| source[..offset as usize].chars().count();
        let last = program.last_expression;
        Self(Json::of(&Fields {
            source,
            last_expression: last.map(|span| [span.start, span.end].map(characters)),
            assigns_result: program.assigns_result,
            returns: program.returns,
            needs_event_loop: program.needs_event_loop,
            modules: program.modules(),
            calls_tools: program.calls_tools(),
            tools,
            inputs,
            helpers: program.helpers.iter().map(helper).collect(),
            afterwards,
            repeat,
        }))
    }

    /// For code without tools, after which the interpreter ends.
    pub fn last(program: &Program) -> Self {
        Self::new(
            program,
            &Offer::default().for_code("", true),
            Inputs::new(),
            Afterwards::Exit,
            None,
        )
    }

    /// For work other than running code.
    pub fn of(fields: &impl Serialize) -> Self {
        Self(Json::of(fields))
    }

    pub fn payload(&self) -> &Json {
        &self.0
    }
}
