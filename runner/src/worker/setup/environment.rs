//! The environment that code sees. Nothing comes from the host unless it is named.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use crate::config::Env;

/// Each worker points these at its own temporary folder, with this added, unless they are
/// configured.
pub const PRIVATE: &[(&str, &str)] = &[
    ("HOME", ""),
    ("TMPDIR", ""),
    // In place of `/var/tmp`. Polars clears it, so it is a folder of its own.
    ("POLARS_OOC_SPILL_DIR", "/.polars"),
    #[cfg(windows)]
    ("USERPROFILE", ""),
];

const CONSTANTS: [(&str, &str); 10] = [
    // `getpass.getuser()` would otherwise need the host's list of users.
    ("USER", "codeward"),
    // joblib then uses threads, and does not warn that it cannot have processes.
    ("JOBLIB_MULTIPROCESSING", "0"),
    // The OpenMP of LLVM and Intel aborts when it may not pin its threads.
    ("KMP_AFFINITY", "disabled"),
    ("MPLBACKEND", "Agg"),
    // Every arena and thread reserves address space, which is what the memory limit counts.
    ("MALLOC_ARENA_MAX", "1"),
    ("ARROW_DEFAULT_MEMORY_POOL", "system"),
    ("OPENBLAS_NUM_THREADS", "1"),
    ("OMP_NUM_THREADS", "1"),
    ("MKL_NUM_THREADS", "1"),
    // A thread started at import would be missing after the fork.
    ("JE_ARROW_MALLOC_CONF", "background_thread:false"),
];

/// CPython cannot start on Windows without these.
const NEEDED_ON_WINDOWS: [&str; 6] =
    ["SYSTEMROOT", "SYSTEMDRIVE", "COMSPEC", "PATHEXT", "TEMP", "TMP"];

/// Variables by name.
pub type Variables = BTreeMap<String, OsString>;

/// The child's variables, but for [`PRIVATE`]. `host` looks one up in the parent.
pub fn build(env: &Env, windows: bool, host: impl Fn(&str) -> Option<OsString>) -> Variables {
    let mut variables = Variables::new();
    variables.extend(env.pass.iter().filter_map(|name| Some((name.clone(), host(name)?))));
    variables.extend(env.set.iter().map(|(name, value)| (name.clone(), value.into())));
    let mut fill = |name: &str, value: Option<OsString>| {
        if let Some(value) = value.filter(|_| !has(&variables, name, windows)) {
            variables.insert(name.into(), value);
        }
    };
    CONSTANTS.iter().for_each(|(name, value)| fill(name, Some(value.into())));
    if windows {
        NEEDED_ON_WINDOWS.iter().for_each(|name| fill(name, host(name)));
    }
    variables
}

/// Whether `name` is set. On Windows, case does not tell names apart.
pub fn has(variables: &Variables, name: &str, windows: bool) -> bool {
    variables.keys().any(|set| set == name || windows && set.eq_ignore_ascii_case(name))
}

/// Where `variables` have a new interpreter find code, apart from `sys.path`. One starts unconfined,
/// and a program's import can be the cause, so no run may write there.
pub fn places_of_code(variables: &Variables) -> impl Iterator<Item = PathBuf> {
    let named = ["LD_AUDIT", "LD_LIBRARY_PATH", "LD_PRELOAD", "PYTHONPYCACHEPREFIX"];
    let paths =
        named.into_iter().filter_map(|name| variables.get(name)).flat_map(std::env::split_paths);
    // A template's working directory is the root, which an empty entry names. No mount can be that.
    paths.map(|path| Path::new("/").join(path)).filter(|path| path.parent().is_some())
}

/// The name of every variable that code may find set.
pub fn variable_names(env: &Env) -> Vec<String> {
    // CPython and macOS set these two themselves.
    let others =
        PRIVATE.iter().map(|(name, _)| *name).chain(["LC_CTYPE", "__CF_USER_TEXT_ENCODING"]);
    build(env, cfg!(windows), |name| std::env::var_os(name))
        .into_keys()
        .chain(others.map(Into::into))
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn host(name: &str) -> Option<OsString> {
        (name != "PATHEXT" && name != "UNSET").then(|| format!("host {name}").into())
    }

    fn from_host(variables: &Variables) -> Vec<&str> {
        let inherited = |value: &OsString| value.to_string_lossy().starts_with("host ");
        variables.iter().filter(|(_, value)| inherited(value)).map(|(name, _)| &**name).collect()
    }

    #[test]
    fn nothing_comes_from_the_host_by_default() {
        assert!(from_host(&build(&Env::default(), false, host)).is_empty());
    }

    #[test]
    fn a_passed_variable_comes_by_exact_name_and_yields_to_a_set_one() {
        let pass = ["A", "B", "UNSET"].map(String::from).into();
        let variables =
            build(&Env { pass, set: [("B".into(), "mine".into())].into() }, false, host);
        assert_eq!(from_host(&variables), ["A"]);
        assert_eq!(variables["B"], "mine");
        assert!(!variables.contains_key("UNSET"));
    }

    #[test]
    fn windows_gets_what_python_needs_and_the_parent_has() {
        let variables = build(&Env::default(), true, host);
        assert_eq!(from_host(&variables), ["COMSPEC", "SYSTEMDRIVE", "SYSTEMROOT", "TEMP", "TMP"]);
    }

    #[test]
    fn windows_keeps_a_configured_value_whatever_its_case() {
        let env = Env { set: [("Temp".into(), String::new())].into(), pass: Vec::new() };
        let variables = build(&env, true, host);
        assert_eq!(variables["Temp"], "");
        assert!(!variables.contains_key("TEMP"));
    }
}
