//! The SDKs and project templates, carried in the binary so that authors need no checkout.

/// A path within a project, and the file's text.
pub type File = (&'static str, &'static str);

/// Files of the repository. The SDK keeps its place beside `wit`, which it finds by relative path.
macro_rules! carried {
    ($($path:literal),* $(,)?) => {
        &[$(($path, include_str!(concat!("../../../", $path)))),*]
    };
}

macro_rules! template {
    ($language:literal: $($path:literal = $file:literal),* $(,)?) => {
        &[
            ("cases.toml", include_str!("../../../policies/templates/cases.toml")),
            (".gitignore", "/.codeward\n/policy.wasm\n/target\n__pycache__\n"),
            $(($path, include_str!(concat!("../../../policies/templates/", $language, "/", $file)))),*
        ]
    };
}

pub const RUST_SDK: &[File] = carried![
    "wit/policy.wit",
    "policies/sdk/Cargo.toml",
    "policies/sdk/src/budget.rs",
    "policies/sdk/src/call.rs",
    "policies/sdk/src/content.rs",
    "policies/sdk/src/facts.rs",
    "policies/sdk/src/glue.rs",
    "policies/sdk/src/lib.rs",
    "policies/sdk/src/program.rs",
    "policies/sdk/src/report.rs",
    "policies/sdk/src/tree.rs",
];

pub const PYTHON_SDK: &[File] = carried![
    "wit/policy.wit",
    "policies/sdk-python/codeward_sdk/__init__.py",
    "policies/sdk-python/codeward_sdk/_call.py",
    "policies/sdk-python/codeward_sdk/_glue.py",
    "policies/sdk-python/codeward_sdk/_policy.py",
    "policies/sdk-python/codeward_sdk/_program.py",
    "policies/sdk-python/codeward_sdk/_settings.py",
];

// The lock file starts an author on the versions that the built-in policies are tested with.
pub const RUST_PROJECT: &[File] = template!("rust":
    "Cargo.toml" = "Cargo.toml.in",
    "Cargo.lock" = "../../Cargo.lock",
    "src/lib.rs" = "lib.rs",
);

pub const PYTHON_PROJECT: &[File] = template!("python":
    "pyproject.toml" = "pyproject.toml.in",
    "policy.py" = "policy.py",
);
