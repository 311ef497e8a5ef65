//! The watcher is driven by a clock of the test's own, so nothing here waits.

use std::fs;
use std::path::PathBuf;
use std::time::Instant;

use super::watcher::{REST_BEFORE_DROPPING, Watcher};
use super::{POLL, edit};
use crate::config::Config;
use crate::policy::PolicySet;

const BASE: &str = "[limits]\ntimeout_seconds = 5\n";
const TEAM: &str = "[policies.team]\ncomponent = 'team.wasm'\n";
const COMPONENT: &[u8] = include_bytes!("../policy/builtin/environ.wasm");
const ANOTHER: &[u8] = include_bytes!("../policy/builtin/reflection.wasm");

struct Bench {
    folder: tempfile::TempDir,
    watcher: Watcher,
    now: Instant,
}

impl Bench {
    fn new(text: &str) -> Self {
        let folder = tempfile::tempdir().unwrap();
        fs::write(folder.path().join("team.wasm"), COMPONENT).unwrap();
        fs::write(folder.path().join("codeward.toml"), text).unwrap();
        let config = Config::load(folder.path().join("codeward.toml")).unwrap();
        let set = PolicySet::load(&config.policies).unwrap();
        Self { folder, watcher: Watcher::new(config, &set), now: Instant::now() }
    }

    fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    fn write(&self, text: &str) {
        fs::write(self.path("codeward.toml"), text).unwrap();
    }

    /// All that the watcher reports in a while: the digest of `team`, `none`, or an error.
    fn events(&mut self) -> Vec<String> {
        let until = self.now + 2 * REST_BEFORE_DROPPING;
        let mut events = Vec::new();
        while self.now < until {
            self.now += POLL;
            events.extend(self.watcher.poll(self.now, false).map(describe));
        }
        events
    }
}

fn describe(attempt: anyhow::Result<PolicySet>) -> String {
    let team = |set: PolicySet| set.policies().find(|p| p.name == "team").map(|p| p.sha256.clone());
    attempt.map_or_else(|error| format!("{error:#}"), |set| team(set).unwrap_or("none".into()))
}

fn digest(component: &[u8]) -> String {
    crate::digest::sha256(component)
}

#[test]
fn files_that_say_the_same_load_nothing() {
    let mut bench = Bench::new(TEAM);
    assert!(bench.events().is_empty());
    bench.write(&format!("# A comment\n{TEAM}"));
    fs::write(bench.path("team.wasm"), COMPONENT).unwrap();
    assert!(bench.events().is_empty());
}

#[test]
fn a_broken_component_is_reported_once_and_its_repair_is_picked_up() {
    let mut bench = Bench::new(TEAM);
    fs::write(bench.path("team.wasm"), &ANOTHER[..ANOTHER.len() / 2]).unwrap();
    assert!(matches!(&bench.events()[..], [error] if error.contains("team")));
    fs::write(bench.path("team.wasm"), ANOTHER).unwrap();
    assert_eq!(bench.events(), [digest(ANOTHER)]);
}

#[test]
fn a_component_may_arrive_after_the_configuration_that_names_it() {
    let mut bench = Bench::new(BASE);
    bench.write(&TEAM.replace("team.wasm", "late.wasm"));
    assert!(matches!(&bench.events()[..], [error] if error.contains("late.wasm")));
    fs::write(bench.path("late.wasm"), ANOTHER).unwrap();
    assert_eq!(bench.events(), [digest(ANOTHER)]);
}

#[test]
fn no_truncation_drops_a_policy() {
    let text = format!("{BASE}# The team's rules\n{TEAM}");
    let mut bench = Bench::new(&text);
    for length in 0..text.trim_end().len() {
        bench.write(&text[..length]);
        assert!(matches!(&bench.events()[..], [error] if error != "none"), "cut at {length}");
    }
}

#[test]
fn a_policy_can_be_removed_on_purpose() {
    let text = format!("{BASE}{TEAM}");

    let mut signalled = Bench::new(&text);
    signalled.write(BASE);
    assert!(matches!(&signalled.events()[..], [error] if error.contains("looks cut short")));
    assert_eq!(signalled.watcher.poll(signalled.now, true).map(describe).unwrap(), "none");

    let mut renamed = Bench::new(&text);
    fs::write(renamed.path("next"), BASE).unwrap();
    fs::rename(renamed.path("next"), renamed.path("codeward.toml")).unwrap();
    assert_eq!(renamed.events(), ["none"]);

    let mut edited = Bench::new(&format!("{TEAM}{BASE}"));
    edited.write(BASE);
    assert_eq!(edited.events(), ["none"]);

    let mut undone = Bench::new(BASE);
    undone.write(&text);
    assert_eq!(undone.events(), [digest(COMPONENT)]);
    undone.write(BASE);
    assert_eq!(undone.events(), ["none"]);
}

#[cfg(target_os = "linux")]
#[test]
fn a_file_is_not_read_until_its_writer_closes_it() {
    use std::io::Write;
    let mut bench = Bench::new(TEAM);
    let mut writer = fs::File::create(bench.path("codeward.toml")).unwrap();
    writer.write_all(BASE.as_bytes()).unwrap();
    assert!(matches!(&bench.events()[..], [error] if error.contains("open for writing")));
    writer.write_all(TEAM.as_bytes()).unwrap();
    drop(writer);
    assert_eq!(bench.events(), [digest(COMPONENT)]);
}

#[test]
fn keys_that_need_a_restart_are_named() {
    let parse = |text: &str| toml::from_str::<Config>(text).unwrap();
    let new = parse(&format!("preload = ['json']\n{BASE}{TEAM}"));
    assert_eq!(edit::needing_restart(&parse(""), &new), ["limits.timeout_seconds", "preload"]);
}
