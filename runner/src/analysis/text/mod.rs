//! Code as text: what is removed before it is parsed, and places in it.

pub(super) mod bundle;
pub(super) mod clean;
pub(super) mod notebook;
pub(super) mod place;
pub(super) mod scan;
