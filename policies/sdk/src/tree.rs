//! The syntax tree, in the terms of Python's `ast` module.

use std::iter::successors;

use crate::Span;
use crate::glue::types;

/// A node of the syntax tree.
#[derive(Clone, Copy)]
pub struct Node {
    tree: &'static Tree,
    index: usize,
}

/// The nodes in pre-order, so that those below each one follow it.
pub(crate) struct Tree {
    nodes: Vec<types::Node>,
    /// One past each node's last descendant.
    ends: Vec<usize>,
}

impl Tree {
    pub(crate) fn new(nodes: Vec<types::Node>) -> &'static Self {
        let mut ends: Vec<usize> = (1..=nodes.len()).collect();
        for (index, node) in nodes.iter().enumerate().rev() {
            if let Some(parent) = node.parent {
                ends[parent as usize] = ends[parent as usize].max(ends[index]);
            }
        }
        Box::leak(Box::new(Self { nodes, ends }))
    }

    pub(crate) fn nodes(&'static self) -> impl Iterator<Item = Node> {
        (0..self.nodes.len()).map(move |index| Node { tree: self, index })
    }
}

impl Node {
    /// The class name in Python's `ast` module, such as `While`.
    pub fn kind(self) -> &'static str {
        &self.data().kind
    }

    /// The parent's field that holds this node, such as `test`.
    pub fn field(self) -> &'static str {
        &self.data().field
    }

    /// An identifier, operator or literal.
    pub fn value(self) -> Option<&'static str> {
        self.data().value.as_deref()
    }

    /// Where it stands.
    pub fn span(self) -> Span {
        self.data().span
    }

    /// The node that holds this one.
    pub fn parent(self) -> Option<Node> {
        self.data().parent.map(|parent| self.at(parent as usize))
    }

    /// The nodes around this one, innermost first.
    pub fn ancestors(self) -> impl Iterator<Item = Node> {
        successors(self.parent(), |node| node.parent())
    }

    /// The nodes directly below this one.
    pub fn children(self) -> impl Iterator<Item = Node> {
        let ends = &self.tree.ends;
        let inside = move |index: usize| (index < ends[self.index]).then(|| self.at(index));
        successors(inside(self.index + 1), move |child| inside(ends[child.index]))
    }

    /// The first child in this field.
    pub fn child(self, field: &str) -> Option<Node> {
        self.children().find(|child| child.field() == field)
    }

    /// All nodes below this one, in pre-order.
    pub fn descendants(self) -> impl Iterator<Item = Node> {
        (self.index + 1..self.tree.ends[self.index]).map(move |index| self.at(index))
    }

    fn at(self, index: usize) -> Node {
        Node { tree: self.tree, index }
    }

    fn data(self) -> &'static types::Node {
        &self.tree.nodes[self.index]
    }
}

impl PartialEq for Node {
    fn eq(&self, other: &Self) -> bool {
        self.index == other.index
    }
}

impl std::fmt::Debug for Node {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        self.data().fmt(formatter)
    }
}
