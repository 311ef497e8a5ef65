//! The watcher is driven by a clock of the test's own, so nothing here waits.

use std::fs;
use std::path::PathBuf;
use std::time::Instant;

use super::difference::{following, needing_restart};
use super::files::{Files, QUIET};
use super::watcher::{Change, Watcher};
use super::{POLL, PolicySets};
use crate::config::{Config, PolicyConfig};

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
        Self::embedded(text, |_| {})
    }

    fn embedded(text: &str, alter: fn(&mut Config)) -> Self {
        let folder = tempfile::tempdir().unwrap();
        fs::write(folder.path().join("team.wasm"), COMPONENT).unwrap();
        fs::write(folder.path().join("codeward.toml"), text).unwrap();
        let mut config = Config::load(folder.path().join("codeward.toml")).unwrap();
        alter(&mut config);
        let set = PolicySets::load(&config).unwrap();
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
        let until = self.now + 8 * QUIET;
        let mut events = Vec::new();
        while self.now < until {
            self.now += POLL;
            events.extend(self.watcher.poll(self.now, false).map(describe));
        }
        events
    }
}

fn describe(attempt: anyhow::Result<Change>) -> String {
    let team = |sets: PolicySets| {
        sets.0[&None].policies().find(|p| p.name == "team").map(|p| p.sha256.clone())
    };
    match attempt.and_then(|change| change.policies) {
        Ok(sets) => sets.and_then(team).unwrap_or("none".into()),
        Err(error) => format!("{error:#}"),
    }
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
fn a_file_that_grows_piece_by_piece_is_read_only_when_it_rests() {
    let text = format!("{BASE}# The team's rules\n{TEAM}");
    let mut bench = Bench::new(&text);
    for length in 0..=text.len() {
        bench.write(&text[..length]);
        for _ in 0..4 {
            bench.now += POLL;
            assert!(bench.watcher.poll(bench.now, false).is_none(), "cut at {length}");
        }
    }
    assert!(bench.events().is_empty());
}

#[test]
fn a_policy_is_removed_wherever_it_stood() {
    for (before, after) in [([BASE, TEAM], BASE), ([TEAM, BASE], BASE), ([TEAM, ""], "")] {
        let mut bench = Bench::new(&before.concat());
        bench.write(after);
        assert_eq!(bench.events(), ["none"]);
    }
}

#[test]
fn a_hangup_does_not_wait_for_the_quiet() {
    let mut bench = Bench::new(TEAM);
    bench.write(BASE);
    assert_eq!(bench.watcher.poll(bench.now, true).map(describe).unwrap(), "none");
}

#[test]
fn a_policy_of_an_embedding_program_outlives_an_edit() {
    let add = |config: &mut Config| {
        let component = Some(config.file.as_ref().unwrap().with_file_name("team.wasm"));
        config.policies.insert("team".into(), PolicyConfig { component, ..Default::default() });
    };
    let mut bench = Bench::embedded(BASE, add);
    bench.write("[policies.imports]\nmode = 'monitor'\n[policies.environ]\nmode = 'off'");
    assert_eq!(bench.events(), [digest(COMPONENT)]);
}

#[test]
fn what_a_program_changed_stays_and_the_rest_follows_the_file() {
    let parse = |text: &str| toml::from_str::<Config>(&format!("[policies]\n{text}")).unwrap();
    let written = parse("gone = {}\nplain = {}\nboth.settings = { a = 1, b = 1, c = 1 }");
    let started = parse("added = {}\nplain = {}\nboth.settings = { a = 2, b = 1 }");
    let file = "gone = {}\nadded.mode = 'off'\nboth = { sha256 = 'x', settings = { a = 3, b = 3, c = 3 } }";
    let expected = parse("added = {}\nboth = { sha256 = 'x', settings = { a = 2, b = 3 } }");
    assert_eq!(following(&written, &started, &parse(file)).policies, expected.policies);
}

#[test]
fn a_panic_is_reported_once_and_the_next_change_applies() {
    let (start, mut files) = (Instant::now(), Files::new([], Instant::now()));
    let panicked = files.poll::<()>(start + 2 * QUIET, false, |_, _| panic!("a bug"));
    assert_eq!(panicked.unwrap().unwrap_err().to_string(), "panicked: a bug");
    assert!(files.poll(start + 3 * QUIET, false, |_, _| Ok(())).is_none());
    assert!(files.poll(start + 4 * QUIET, true, |_, _| Ok(())).unwrap().is_ok());
}

#[cfg(target_os = "linux")]
#[test]
fn a_writer_is_noticed_without_a_lease() {
    use std::io::Write;
    let folder = tempfile::tempdir().unwrap();
    let (path, mut writers) = (folder.path().join("file"), super::writers::Writers::default());
    fs::write(&path, "old").unwrap();
    writers.listen(&path);
    // In place, as cp writes, and then into a new file, as vim does.
    for moves_away in [false, true] {
        if moves_away {
            fs::rename(&path, folder.path().join("file~")).unwrap();
        }
        let mut writer = fs::File::create(&path).unwrap();
        writer.write_all(b"half").unwrap();
        fs::write(folder.path().join("neighbour"), "whole").unwrap();
        writers.listen(&path);
        writers.catch_up();
        assert!(writers.is_unclosed(&path));
        drop(writer);
        writers.catch_up();
        assert!(!writers.is_unclosed(&path));
    }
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
    assert_eq!(needing_restart(&parse(""), &new), ["limits.timeout_seconds", "preload"]);
}
