//! How a call that gave no answer is worded. A model that reads "failed" tries again, which must
//! not happen to a payment that went through.

const RAN: &str = "the tool ran, but ";

/// The error of a tool that did its work.
pub fn undelivered(why: impl std::fmt::Display) -> String {
    format!("{RAN}{why}")
}

/// What the code is told of a tool's error.
pub fn failure(name: &str, error: &str) -> String {
    match error.strip_prefix(RAN) {
        Some(why) => format!("{name} ran, but {why}. Calling it again would repeat what it did."),
        None => format!("{name} failed: {error}"),
    }
}
