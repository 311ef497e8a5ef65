//! The built-in policies: ordinary components, built from `policies/` by `scripts/build-policies`.

/// The built-in policies, in the order asked.
pub const BUILTIN_NAMES: [&str; 6] =
    ["imports", "environ", "reflection", "approval", "rules", "redact"];

/// These do nothing without settings, so until they have some they are not loaded.
pub(super) const NEED_SETTINGS: [&str; 2] = ["rules", "redact"];

static COMPONENTS: [&[u8]; BUILTIN_NAMES.len()] = [
    include_bytes!("imports.wasm"),
    include_bytes!("environ.wasm"),
    include_bytes!("reflection.wasm"),
    include_bytes!("approval.wasm"),
    include_bytes!("rules.wasm"),
    include_bytes!("redact.wasm"),
];

pub(super) fn component(name: &str) -> Option<&'static [u8]> {
    Some(COMPONENTS[BUILTIN_NAMES.iter().position(|builtin| *builtin == name)?])
}
