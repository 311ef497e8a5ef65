//! What a worker is started with: the interpreter, its environment and the resolved settings.

pub mod environment;
pub mod interpreter;
pub mod settings;
