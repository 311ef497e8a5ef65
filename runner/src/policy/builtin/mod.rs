//! The built-in policies: ordinary components, built from `policies/` by `scripts/build-policies`.

/// The policies that are in force unless the configuration says otherwise, in the order asked.
pub const BUILTIN_NAMES: [&str; 4] = ["imports", "environ", "reflection", "approval"];

static COMPONENTS: [&[u8]; 4] = [
    include_bytes!("imports.wasm"),
    include_bytes!("environ.wasm"),
    include_bytes!("reflection.wasm"),
    include_bytes!("approval.wasm"),
];

pub(super) fn component(name: &str) -> Option<&'static [u8]> {
    Some(COMPONENTS[BUILTIN_NAMES.iter().position(|builtin| *builtin == name)?])
}
