//! Keeping masked fields and environment values out of the log, wherever they turn up.

mod code;
mod edit;
mod feeding;
mod masker;
#[cfg(test)]
mod tests;

pub(super) use masker::{Mask, Masker};
