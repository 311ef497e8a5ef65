//! Evaluates expressions. A variable is fetched only once an expression reads it.

use std::sync::Arc;

use cel::{Context, ExecutionError, IdedExpr, Value};
use codeward_sdk::{Call, Program, Span};
use serde::{Deserialize, Serialize};

use crate::packed::unpack;
use crate::{library, values};

#[derive(Clone, Copy, PartialEq)]
pub enum Variable {
    Tool,
    Args,
    Origin,
    /// `earlier` with each tool once. It is fetched first, so that the whole list can replace it.
    EarlierOnce,
    Earlier,
    Labels,
    Caller,
    Profile,
    Source,
    Tools,
    Mounts,
    Facts,
    Fact,
}

use Variable::*;

impl Variable {
    pub const OF_CALL: &[Self] = &[Tool, Args, Origin, Earlier, Labels, Caller, Profile];
    pub const OF_RUN: &[Self] = &[Source, Facts, Tools, Mounts, Labels, Caller, Profile];
    pub const OF_FACT: &[Self] = &[Fact, Labels, Caller, Profile];
    const FETCHED: &[Self] = &[
        Tool,
        Args,
        Origin,
        EarlierOnce,
        Earlier,
        Labels,
        Caller,
        Profile,
        Source,
        Tools,
        Mounts,
        Facts,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Tool => "tool",
            Args => "args",
            Origin => "origin",
            EarlierOnce | Earlier => "earlier",
            Labels => "labels",
            Caller => "caller",
            Profile => "profile",
            Source => "source",
            Tools => "tools",
            Mounts => "mounts",
            Facts => "facts",
            Fact => "fact",
        }
    }

    fn bit(self) -> u16 {
        1 << self as u16
    }
}

/// A checked expression, and what it needs.
#[derive(Default, Serialize, Deserialize)]
pub struct Expression {
    pub packed: &'static [u8],
    pub variables: u16,
    pub needs_library: bool,
}

impl Expression {
    pub fn reads(&self, variable: Variable) -> bool {
        self.variables & variable.bit() != 0
    }

    pub fn add(&mut self, variable: Variable) {
        self.variables |= variable.bit();
    }
}

/// The variables of one decision.
pub struct Scope<'a> {
    program: &'a Program<'a>,
    call: Option<&'a Call<'a>>,
    context: Context<'static, 'static>,
    has_library: bool,
    fetched: u16,
}

impl<'a> Scope<'a> {
    pub fn new(program: &'a Program<'a>, call: Option<&'a Call<'a>>) -> Self {
        Self { program, call, context: Context::empty(), has_library: false, fetched: 0 }
    }

    pub fn holds(&mut self, condition: &Expression) -> Result<bool, String> {
        truth(self.evaluate(condition)?)
    }

    /// Tries each condition on each fact. `found` gets the index of one that holds or fails, and
    /// says whether to go on.
    pub fn search_facts(
        &mut self,
        conditions: &[&Expression],
        mut found: impl FnMut(usize, Span, Result<(), String>) -> bool,
    ) {
        let trees: Vec<_> = conditions.iter().map(|condition| self.prepare(condition)).collect();
        let facts = if trees.is_empty() { &[] } else { self.program.facts() };
        for fact in facts {
            self.context.add_variable_as_val(Fact.name(), values::fact(fact));
            for (index, tree) in trees.iter().enumerate() {
                let value = tree.as_ref().map_err(String::clone).and_then(|it| self.resolve(it));
                let holds = value.and_then(truth);
                if holds != Ok(false) && !found(index, fact.span, holds.map(drop)) {
                    return;
                }
            }
        }
    }

    pub fn key(&mut self, key: &Expression) -> Result<String, String> {
        match self.evaluate(key)? {
            Value::String(text) => Ok(text.to_string()),
            Value::Int(number) => Ok(number.to_string()),
            other => Err(format!("its key is of type {}, not text", other.type_of())),
        }
    }

    pub fn amount(&mut self, amount: &Expression) -> Result<f64, String> {
        match self.evaluate(amount)? {
            Value::Int(number) => Ok(number as f64),
            Value::UInt(number) => Ok(number as f64),
            Value::Float(number) => Ok(number),
            other => Err(format!("its amount is of type {}, not a number", other.type_of())),
        }
    }

    fn evaluate(&mut self, expression: &Expression) -> Result<Value, String> {
        let tree = std::mem::ManuallyDrop::new(self.prepare(expression)?);
        self.resolve(&tree)
    }

    fn resolve(&self, tree: &IdedExpr) -> Result<Value, String> {
        self.context.resolve(tree).map_err(reason)
    }

    fn prepare(&mut self, expression: &Expression) -> Result<IdedExpr, String> {
        // Making the library takes longer than most expressions do, and operators need none.
        if let Context::Root { env, .. } = &mut self.context
            && expression.needs_library
            && !self.has_library
        {
            (*env, self.has_library) = (Arc::new(library::new()), true);
            // An instance is thrown away whole, so freeing it would be wasted work.
            std::mem::forget(env.clone());
        }
        for &variable in Variable::FETCHED {
            if expression.reads(variable) && self.fetched & variable.bit() == 0 {
                let value = self.fetch(variable)?;
                self.context.add_variable_as_val(variable.name(), value);
                self.fetched |= variable.bit();
                self.fetched |= if variable == Earlier { EarlierOnce.bit() } else { 0 };
            }
        }
        Ok(unpack(&mut { expression.packed }))
    }

    fn fetch(&self, variable: Variable) -> Result<values::Value, String> {
        use values::{json, list, map, text, texts};
        let (program, call) = (self.program, || self.call.expect("checked at load"));
        Ok(match variable {
            Tool => text(call().tool),
            Args => json(call().arguments().map_err(|_| "an argument is out of range")?),
            Origin => map(call().origins().into_iter().map(|(key, of)| (&*key.leak(), texts(of)))),
            EarlierOnce => texts(call().called_tools()),
            Earlier => texts(call().called()),
            Labels => map(program.labels().iter().map(|(key, value)| (&**key, text(value)))),
            Caller => text(program.caller().unwrap_or_default().leak()),
            Profile => text(program.profile().unwrap_or_default().leak()),
            Source => text(program.source()),
            Tools => list(program.tools().iter().map(|tool| text(&tool.name))),
            Mounts => list(program.mounts().into_iter().map(|mount| {
                map([("path", text(mount.path.leak())), ("writable", json(mount.writable.into()))])
            })),
            Facts => list(program.facts().iter().map(values::fact)),
            Fact => unreachable!("it is set for each fact"),
        })
    }
}

fn truth(value: Value) -> Result<bool, String> {
    match value {
        Value::Bool(holds) => Ok(holds),
        other => Err(format!("its condition is of type {}, not true or false", other.type_of())),
    }
}

/// Without the values at fault, since a finding is logged even where arguments are masked.
fn reason(error: ExecutionError) -> String {
    use ExecutionError::*;
    match error {
        NoSuchKey(key) => format!("`{key}` is missing"),
        NoSuchOverload(_) | UnexpectedType { .. } => error.to_string(),
        FunctionError { function, .. } => format!("`{function}` failed"),
        IndexOutOfBounds(_) => "an index is out of range".into(),
        DivisionByZero(_) | RemainderByZero(_) => "it divides by zero".into(),
        Overflow(..) => "a number overflows".into(),
        UnsupportedBinaryOperator(operator, left, right) => {
            format!("`{operator}` does not take {} and {}", left.type_of(), right.type_of())
        }
        _ => "a value is of the wrong type".into(),
    }
}
