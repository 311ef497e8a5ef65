//! JSON-RPC lines on standard input and output, for `serve` and `mcp` alike.

pub mod message;
pub mod outbox;
pub mod stdio;
