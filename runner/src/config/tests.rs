use std::fs;
use std::path::Path;

use proptest::prelude::*;

use super::*;

fn load(text: &str) -> (tempfile::TempDir, anyhow::Result<Config>) {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("codeward.toml");
    fs::write(&file, text).unwrap();
    let config =
        Config::load(file).map(|config| Config { file: None, text: String::new(), ..config });
    (folder, config)
}

#[test]
fn mistakes_name_the_file_the_line_and_the_cause() {
    let cases = [
        ("\n[limits]\ntimout_seconds = 1", 3, "did you mean `timeout_seconds`?"),
        ("[limits]\ntimeout = 1", 2, "did you mean `timeout_seconds`?"),
        ("[limit]", 1, "did you mean `limits`?"),
        ("[[mounts]]\nhost = 'a'\npath = '/a'\nacess = ''", 4, "did you mean `access`?"),
        ("[policies.a]\nmode = 'moniter'", 2, "did you mean `monitor`?"),
        ("[env]\nzebra = 1", 2, "expected `set` or `pass`"),
        ("[limits]\n\ntimeout_seconds = nan", 3, "`limits.timeout_seconds` must be from 0.001"),
        ("limits.timeout_seconds = 0", 1, "`limits.timeout_seconds` must be"),
        ("limits = { timeout_seconds = -inf }", 1, "`limits.timeout_seconds` must be"),
        ("[limits]\nsession_idle_seconds = 1e30", 2, "`limits.session_idle_seconds` must be"),
        ("[limits]\nconcurrent_runs = 0", 2, "`limits.concurrent_runs` must be from 1"),
        ("[limits]\nmemory_bytes = -1", 2, "a whole number"),
        ("[env]\npass = [\n'A',\n'B=hunter2']", 4, "`env.pass[1]` must be a variable's name"),
        ("[env.set]\n'B=hunter2' = ''", 1, "`env.set.B` must be a variable's name"),
        ("[env.set]\nA = \"hunter2\\u0000\"", 2, "NUL"),
        ("[env.set]\nA = 'hunter2", 2, "string"),
        ("[env]\nset = 'SERVICE_KEY=hunter2'", 2, "string, expected a table"),
        ("http.tokens.a = 'hunter2-hunter2-hunter2'", 1, "expected `file` or `variable`"),
        ("limits.timeout_seconds = '20'", 1, "string \"20\", expected a number"),
        ("[limits]\ntimeout_seconds =\u{a0}20", 2, "no-break space"),
        ("python = “python3”", 1, "curly quote"),
        ("```toml\npython = 'python3'\n```", 1, "Markdown fence"),
        ("preload = ['import os']", 1, "a module's name"),
        ("[[mounts]]\nhost = ''\npath = '/a'", 2, "`mounts[0].host` must name"),
        ("[policies.a]\nsha256 = ''", 2, "64 hexadecimal digits"),
    ];
    for (text, line, cause) in cases {
        let error = format!("{:#}", load(text).1.unwrap_err());
        assert!(error.contains(&format!("codeward.toml, line {line},")), "{text}: {error}");
        assert!(error.contains(cause) && !error.contains("hunter2"), "{text}: {error}");
    }
}

#[test]
fn empty_means_absent() {
    let text = "python = ''\npreload = []\nworking_directory = ''\nmounts = []\n\
                [env]\nset = {}\npass = []\n[limits]\n[policies]\n[audit]\npath = ''";
    assert_eq!(load(text).1.unwrap(), Config::default());
    assert_eq!(load("").1.unwrap(), Config::default());
}

#[test]
fn a_file_saved_on_windows_reads_the_same() {
    let text = "# é\n[env.set]\nTEXT = '''\none\ntwo'''\n";
    let saved = load(&format!("\u{feff}{}", text.replace('\n', "\r\n"))).1.unwrap();
    assert_eq!(saved.env.set["TEXT"], "one\ntwo");
}

#[test]
fn a_bare_interpreter_is_left_for_the_path() {
    assert_eq!(load("python = 'python3'").1.unwrap().python.unwrap(), Path::new("python3"));
    let (folder, config) = load("python = './python3'");
    assert_eq!(config.unwrap().python.unwrap(), folder.path().join("python3"));
}

#[cfg(unix)]
#[test]
fn paths_are_relative_to_the_name_and_not_to_where_it_leads() {
    let text = "audit.path = 'log'\npolicies.a.component = 'a.wasm'\n\
                mounts = [{ host = 'data', path = '/input' }]";
    let (real, _) = load(text);
    let named = tempfile::tempdir().unwrap();
    let link = named.path().join("link.toml");
    std::os::unix::fs::symlink(real.path().join("codeward.toml"), &link).unwrap();
    let config = Config::load(&link).unwrap();
    assert_eq!(config.file, Some(link));
    assert_eq!(config.audit.path, Some(named.path().join("log")));
    assert_eq!(config.policies["a"].component, Some(named.path().join("a.wasm")));
    assert_eq!(config.mounts[0].host, named.path().join("data"));
}

#[cfg(target_os = "linux")]
#[test]
fn a_pipe_is_read_once_and_not_remembered() {
    use std::io::Write;
    use std::os::fd::AsRawFd;
    let (reader, mut writer) = std::io::pipe().unwrap();
    writer.write_all(b"audit.path = 'log'").unwrap();
    drop(writer);
    let config = Config::load(format!("/dev/fd/{}", reader.as_raw_fd())).unwrap();
    assert_eq!(config.file, None);
    assert_eq!(config.audit.path, Some(std::env::current_dir().unwrap().join("log")));
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: proptest::test_runner::RngSeed::Fixed(1),
        ..ProptestConfig::default()
    })]

    #[test]
    fn every_accepted_time_limit_fits_a_timer(seconds in proptest::num::f64::ANY) {
        let mut config = Config::default();
        config.limits.timeout_seconds = seconds;
        if config.validate().is_ok() {
            let limit = std::time::Duration::from_secs_f64(seconds);
            prop_assert!(std::time::Instant::now().checked_add(limit).is_some() && !limit.is_zero());
        }
    }

    #[test]
    fn any_text_is_accepted_or_refused_by_name(text in "[a-zé\\[\\]=.'\"\r\n {}0-9]{0,40}") {
        if let Err(error) = Document::new(Path::new("some.toml"), &text).parse::<Config>() {
            prop_assert!(error.to_string().starts_with("some.toml"));
        }
    }
}

#[test]
fn a_configuration_of_the_first_release_still_loads() {
    let (folder, config) = load(include_str!("fixtures/version-1.toml"));
    let config = config.unwrap();
    assert_eq!(config.python, Some(folder.path().join("venv/bin/python")));
    assert_eq!((config.limits.timeout_seconds, config.limits.queued_runs), (2.5, 0));
    assert_eq!(config.mounts[0].access, Access::ReadWrite);
    assert_eq!(config.policies["team"].mode, Mode::Monitor);
}

const REFERENCE: &str = include_str!("../../../docs/configuration.md");

/// One entry in each list and map of tables, with nothing but its required keys.
const SKELETON: &str = "
    mounts = [{ host = 'required', path = 'required' }]
    policies.NAME = {}
    tools.command.NAME = { argv = ['required'] }
    tools.mcp.NAME = {}
    tools.http.NAME.allow = [{ url = 'required' }]";

/// Each key in the reference's tables by its full name, with its default as JSON.
fn documented_keys() -> BTreeMap<String, String> {
    let (mut table, mut keys) = (None, BTreeMap::new());
    for line in REFERENCE.lines() {
        if let Some(heading) = line.strip_prefix("## ") {
            let named = heading.starts_with('`').then(|| heading.trim_matches(['`', '[', ']']));
            table =
                named.map(|name| format!(".{name}")).or((heading == "Top level").then(String::new));
        } else if let (Some(table), Some(row)) = (&table, line.strip_prefix("| `")) {
            let cells: Vec<_> = row.split('|').map(|cell| cell.trim().trim_matches('`')).collect();
            let default = match cells[1] {
                "none" => "null".into(),
                "required" => "required".into(),
                value => serde_json::to_string(&value.parse::<toml::Value>().unwrap()).unwrap(),
            };
            keys.insert(format!("{table}.{}", cells[0]), default);
        }
    }
    keys
}

#[test]
fn the_reference_has_every_key_with_its_default_and_no_other() {
    let mut documented = documented_keys();
    let skeleton: Config = toml::from_str(SKELETON).unwrap();
    let mut pending = vec![(String::new(), serde_json::to_value(skeleton).unwrap())];
    while let Some((key, value)) = pending.pop() {
        let inner = value.as_object().or(value[0].as_object()).filter(|inner| !inner.is_empty());
        match (documented.remove(&key), inner) {
            (Some(default), _) if default == "required" => {
                assert!(value.to_string().contains("required"), "{key} has a default");
            }
            (Some(default), _) if value.is_number() => {
                assert_eq!(default.parse().ok(), value.as_f64(), "{key}");
            }
            (Some(default), _) => {
                assert_eq!(serde_json::from_str(&default).ok(), Some(value), "{key}");
            }
            (None, Some(inner)) => {
                pending
                    .extend(inner.iter().map(|(name, at)| (format!("{key}.{name}"), at.clone())));
            }
            (None, None) => panic!("docs/configuration.md lacks {key}"),
        }
    }
    assert!(documented.is_empty(), "these are no keys: {documented:?}");
}

#[test]
fn the_example_in_the_reference_loads() {
    let example = REFERENCE.split("```").nth(1).unwrap().strip_prefix("toml").unwrap();
    assert_eq!(load(example).1.unwrap().preload, ["pandas"]);
}
