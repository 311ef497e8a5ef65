//! Credentials that can be told by their form alone.

/// Each pattern, and how many bytes at the start and at the end of a match stay in sight.
pub const FORMS: &[(&str, [usize; 2])] = &[
    // An AWS access key id.
    (r"A[KS]IA[A-Z0-9]{16}", [0, 0]),
    // GitHub's tokens.
    (r"gh[pousr]_[A-Za-z0-9]{36,}|github_pat_\w{22,}", [0, 0]),
    // GitLab's, and npm's.
    (r"glpat-[\w-]{20,}|npm_[A-Za-z0-9]{36,}", [0, 0]),
    // Slack's.
    (r"xox[abeprs]-[A-Za-z0-9-]{10,}", [0, 0]),
    // Stripe's secret keys, and the `sk-` keys of several model providers.
    (r"[rs]k_(live|test)_[A-Za-z0-9]{16,}|\bsk-[\w-]{20,}", [0, 0]),
    // A Google API key.
    (r"\bAIza[\w-]{35,}", [0, 0]),
    // A JSON Web Token.
    (r"eyJ[\w-]{8,}\.eyJ[\w-]{2,}\.[\w-]*", [0, 0]),
    // A private key in PEM. Without its last line, it ends where its characters do.
    (
        r"-----BEGIN [A-Z ]*PRIVATE KEY( BLOCK)?-----([\w\s+/=:,.\\]|-\w)*(-----END [A-Z ]*-----)?",
        [0, 0],
    ),
    // The token of an `Authorization` header.
    (r"[Bb]earer [\w.~+/-]{20,}=*", ["Bearer ".len(), 0]),
    (r"[Aa]uthorization: Basic [A-Za-z0-9+/]{8,}=*", ["Authorization: Basic ".len(), 0]),
    // The user and password in a URL.
    (r#"://[^\s/?#:@"]*:[^\s/?#@"]+@"#, ["://".len(), "@".len()]),
];
