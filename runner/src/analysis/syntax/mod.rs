//! Code as a tree: parsing it within limits, and saying what is wrong with it.

mod diagnosis;
pub(super) mod literal;
pub(super) mod measure;
pub(super) mod node;
pub(super) mod parse;
mod tokenizer;
pub(super) mod tree;
