//! Templates that have imported the heavy packages which recent programs opened with.

mod packages;
mod stamps;
mod templates;

pub use packages::Packages;
pub use templates::Warm;
