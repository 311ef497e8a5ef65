//! What cannot be a policy is refused at load, by name and with the cause.

use super::*;

fn refusal(config: PolicyConfig) -> String {
    let error = format!("{:#}", load([("team", config)]).unwrap_err());
    assert!(error.starts_with("policy `team`: "), "{error}");
    error
}

fn refusal_of(bytes: &[u8]) -> String {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, bytes).unwrap();
    let error = refusal(PolicyConfig { component: Some(file.path().into()), ..Default::default() });
    assert!(error.contains(&*file.path().to_string_lossy()), "{error}");
    error
}

#[test]
fn a_file_that_is_no_policy_is_refused() {
    let whole = std::fs::read(probe("").component.unwrap()).unwrap();
    let exporting = |version: &str, more: &str| {
        let export = |name| format!(r#"(export "codeward:policy/{name}@{version}" (instance $i))"#);
        let text =
            format!("(component {more} (instance $i) {} {})", export("setup"), export("validator"));
        wat::parse_str(text).unwrap()
    };
    for (bytes, cause) in [
        (Vec::new(), "the file is empty"),
        (b"import os\n".to_vec(), "not a WebAssembly component"),
        (whole[..whole.len() / 2].to_vec(), "not a valid WebAssembly component"),
        (wat::parse_str("(module)").unwrap(), "a core WebAssembly module"),
        (wat::parse_str("(component)").unwrap(), "built for another interface"),
        (exporting("2.0.0", ""), "it uses `codeward:policy/setup@2.0.0`"),
        (exporting("1.0.0", ""), "does not fit interface version 1.1.0"),
        (exporting("1.0.0", r#"(import "acme:db/query" (func))"#), "it imports `acme:db/query`"),
    ] {
        let error = refusal_of(&bytes);
        assert!(error.contains(cause), "{cause:?} is not in {error:?}");
    }
}

#[test]
fn a_policy_that_fails_while_it_loads_is_refused() {
    for (settings, cause) in [
        ("configure = 'deny'", "rejected its settings: deny"),
        ("configure = 'loop'", "ran out of time"),
        ("configure = 'hoard'", "ran out of memory"),
        ("describe = 'panic'", "out of coffee"),
        ("rule = 'probe'", "declared twice"),
        ("rule = 'policy-fault'", "the runner's own"),
        ("rule = 'two words'", "must be 1 to 64 letters"),
        ("limit = nan", "the setting `limit`: JSON cannot hold NaN"),
    ] {
        let error = refusal(probe(settings));
        assert!(error.contains(cause), "{cause:?} is not in {error:?}");
    }
}

#[test]
fn a_missing_component_is_named() {
    assert!(refusal(PolicyConfig::default()).contains("needs a `component`"));
    let at =
        |path: &str| refusal(PolicyConfig { component: Some(path.into()), ..Default::default() });
    assert!(at("no/such.wasm").contains("cannot read no/such.wasm"));
    assert!(at(".").contains("it is not a file"));
}

#[test]
fn a_pin_admits_only_its_own_component() {
    let digest = only("").policies().next().unwrap().sha256.clone();
    let pinned = |pin| PolicyConfig { sha256: Some(pin), ..probe("") };
    assert!(load([("team", pinned(digest.to_uppercase()))]).is_ok());
    assert!(refusal(pinned("0".repeat(64))).contains(&format!("its digest is {digest}")));
}

#[test]
fn a_builtins_name_replaces_it_and_a_new_name_adds_to_them() {
    let configured = [("environ".into(), probe("")), ("added".into(), probe(""))];
    let policies = PolicySet::load(&configured.into()).unwrap();
    let packages: Vec<_> = policies.policies().map(|info| info.package.as_str()).collect();
    assert_eq!(packages, ["imports", "probe", "reflection", "approval", "probe"]);
}
