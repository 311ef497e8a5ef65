//! The `codeward` command.

fn main() {}
