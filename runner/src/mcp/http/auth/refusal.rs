//! Why a request's token was not enough.

/// No message repeats any part of the token.
#[derive(Debug, PartialEq)]
pub enum Refusal {
    /// The request bears none.
    Missing,
    /// It proves nothing.
    Invalid(&'static str),
    /// It is genuine, and lacks one of `http.issuer.scopes`.
    LacksScope(String),
    /// It is genuine, but not for this.
    Forbidden(String),
    /// It cannot be checked now.
    IssuerUnreachable,
}
