//! A parsed expression as bytes. Every decision has a fresh instance, and reading these takes a
//! fraction of the time that parsing does.

use cel::common::ast::*;
use serde::{Deserialize, Serialize};

/// One node. Its operands follow it.
#[derive(Serialize, Deserialize)]
enum Node<'a> {
    Null,
    Bool(bool),
    Int(i64),
    UInt(u64),
    Double(f64),
    Text(&'a str),
    Bytes(&'a [u8]),
    Name(&'a str),
    Select { field: &'a str, test: bool },
    Call { function: &'a str, has_target: bool, arguments: usize },
    List { items: usize, optional: Vec<usize> },
    Map { optional: Vec<bool> },
    Loop { item: &'a str, total: &'a str },
}

/// The expressions directly within this one.
pub fn operands(tree: &IdedExpr) -> Vec<&IdedExpr> {
    match &tree.expr {
        Expr::Select(select) => vec![&select.operand],
        Expr::Call(call) => call.target.as_deref().into_iter().chain(&call.args).collect(),
        Expr::List(list) => list.elements.iter().collect(),
        Expr::Map(map) => entries(map).flat_map(|entry| [&entry.key, &entry.value]).collect(),
        Expr::Comprehension(it) => {
            vec![&it.iter_range, &it.accu_init, &it.loop_cond, &it.loop_step, &it.result]
        }
        _ => Vec::new(),
    }
}

fn entries(map: &MapExpr) -> impl Iterator<Item = &MapEntryExpr> {
    map.entries.iter().filter_map(|entry| match &entry.expr {
        EntryExpr::MapEntry(entry) => Some(entry),
        EntryExpr::StructField(_) => None,
    })
}

/// `None` for what rules have no use for: messages, and loops with two variables.
pub fn pack(tree: &IdedExpr, bytes: Vec<u8>) -> Option<Vec<u8>> {
    let node = match &tree.expr {
        Expr::Literal(LiteralValue::Null) => Node::Null,
        Expr::Literal(LiteralValue::Boolean(value)) => Node::Bool(*value.inner()),
        Expr::Literal(LiteralValue::Int(value)) => Node::Int(*value.inner()),
        Expr::Literal(LiteralValue::UInt(value)) => Node::UInt(*value.inner()),
        Expr::Literal(LiteralValue::Double(value)) => Node::Double(*value.inner()),
        Expr::Literal(LiteralValue::String(value)) => Node::Text(value.inner()),
        Expr::Literal(LiteralValue::Bytes(value)) => Node::Bytes(value.inner()),
        Expr::Ident(name) => Node::Name(name),
        Expr::Select(select) => Node::Select { field: &select.field, test: select.test },
        Expr::Call(CallExpr { func_name, target, args }) => {
            Node::Call { function: func_name, has_target: target.is_some(), arguments: args.len() }
        }
        Expr::List(list) => {
            Node::List { items: list.elements.len(), optional: list.optional_indices.clone() }
        }
        Expr::Map(map) => Node::Map { optional: entries(map).map(|it| it.optional).collect() },
        Expr::Comprehension(it) if it.iter_var2.is_none() => {
            Node::Loop { item: &it.iter_var, total: &it.accu_var }
        }
        Expr::Comprehension(_) | Expr::Struct(_) | Expr::Unspecified => return None,
    };
    let bytes = postcard::to_extend(&node, bytes).ok()?;
    operands(tree).into_iter().try_fold(bytes, |bytes, operand| pack(operand, bytes))
}

/// Takes one expression off the front of what [`pack`] made.
pub fn unpack(bytes: &mut &'static [u8]) -> IdedExpr {
    let node;
    (node, *bytes) = postcard::take_from_bytes(bytes).expect("it was packed here");
    let mut next = || unpack(bytes);
    let expr = match node {
        Node::Null => Expr::Literal(LiteralValue::Null),
        Node::Bool(value) => Expr::Literal(LiteralValue::Boolean(value.into())),
        Node::Int(value) => Expr::Literal(LiteralValue::Int(value.into())),
        Node::UInt(value) => Expr::Literal(LiteralValue::UInt(value.into())),
        Node::Double(value) => Expr::Literal(LiteralValue::Double(value.into())),
        Node::Text(value) => Expr::Literal(LiteralValue::String(value.into())),
        Node::Bytes(value) => Expr::Literal(LiteralValue::Bytes(value.into())),
        Node::Name(name) => Expr::Ident(name.into()),
        Node::Select { field, test } => {
            Expr::Select(SelectExpr { operand: next().into(), field: field.into(), test })
        }
        Node::Call { function, has_target, arguments } => Expr::Call(CallExpr {
            func_name: function.into(),
            target: has_target.then(|| next().into()),
            args: (0..arguments).map(|_| next()).collect(),
        }),
        Node::List { items, optional } => {
            Expr::List(ListExpr::new_with_optionals((0..items).map(|_| next()).collect(), optional))
        }
        Node::Map { optional } => {
            let entry = |optional| {
                let entry = MapEntryExpr { key: next(), value: next(), optional };
                IdedEntryExpr { id: 0, expr: EntryExpr::MapEntry(entry) }
            };
            Expr::Map(MapExpr { entries: optional.into_iter().map(entry).collect() })
        }
        Node::Loop { item, total } => Expr::Comprehension(Box::new(ComprehensionExpr {
            iter_var: item.into(),
            iter_var2: None,
            accu_var: total.into(),
            iter_range: next(),
            accu_init: next(),
            loop_cond: next(),
            loop_step: next(),
            result: next(),
        })),
    };
    IdedExpr { id: 0, expr }
}
