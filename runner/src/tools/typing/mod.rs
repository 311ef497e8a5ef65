//! Tools in Python's terms. The stubs that a model reads and the conversions that a worker makes
//! come from one reading of the schemas, so they agree.

mod annotations;
mod card;
mod parameters;
mod reader;
mod shape;
mod stub;
#[cfg(test)]
mod tests;

pub use card::Card;
pub use parameters::parameter_names;
pub use stub::signatures;
