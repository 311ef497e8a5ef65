//! What the types alone cannot say about a [`Config`].

use std::fmt::{self, Display};
use std::ops::RangeInclusive;

use url::Url;

use super::{Config, Env, Limits, PolicyConfig};

/// A value that the runner cannot work with.
#[derive(Debug, thiserror::Error)]
#[error("`{key}` {problem}")]
pub struct Invalid {
    pub(super) key: Key,
    problem: String,
}

/// The way from the top of the file to a value, by which an error finds its line.
#[derive(Clone, Debug)]
pub(super) struct Key(pub(super) Vec<Step>);

#[derive(Clone, Debug)]
pub(super) enum Step {
    Name(String),
    Index(usize),
}

impl Key {
    pub(super) fn new(name: &str) -> Self {
        Self(vec![Step::Name(name.into())])
    }

    pub(super) fn name(&self, name: &str) -> Self {
        Self([&self.0[..], &[Step::Name(name.into())]].concat())
    }

    pub(super) fn index(&self, index: usize) -> Self {
        Self([&self.0[..], &[Step::Index(index)]].concat())
    }

    /// Fails with `problem`, which reads on from the key's name, unless the condition `holds`.
    pub(super) fn require(&self, holds: bool, problem: impl Display) -> Result<(), Invalid> {
        match holds {
            true => Ok(()),
            false => Err(Invalid { key: self.clone(), problem: problem.to_string() }),
        }
    }

    pub(super) fn within<T>(&self, value: T, range: RangeInclusive<T>) -> Result<(), Invalid>
    where
        T: PartialOrd + Display,
    {
        let (least, most) = (range.start(), range.end());
        let problem = format_args!("must be from {least} to {most}, not {value}");
        self.require(range.contains(&value), problem)
    }

    /// A URL that may be logged and published. No message shows a bad one.
    pub(super) fn url(&self, text: &str) -> Result<Url, Invalid> {
        let is_plain = |url: &Url| {
            let has_more = url.query().or(url.fragment()).or(url.password()).is_some();
            matches!(url.scheme(), "http" | "https") && url.username().is_empty() && !has_more
        };
        let problem = "must be an http or https URL, without credentials, query or fragment";
        let invalid = || Invalid { key: self.clone(), problem: problem.into() };
        Url::parse(text).ok().filter(is_plain).ok_or_else(invalid)
    }

    /// A duration that timers can hold: from a millisecond to a year.
    pub(super) fn seconds(&self, value: f64) -> Result<(), Invalid> {
        self.within(value, 0.001..=31_536_000.0)
    }
}

impl Display for Key {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        self.0.iter().enumerate().try_for_each(|(depth, step)| match step {
            Step::Name(name) if depth == 0 => write!(out, "{name}"),
            Step::Name(name) => write!(out, ".{}", name.escape_debug()),
            Step::Index(index) => write!(out, "[{index}]"),
        })
    }
}

impl Config {
    /// Checks every value that can be judged without looking at the host.
    pub fn validate(&self) -> Result<(), Invalid> {
        for (index, module) in self.preload.iter().enumerate() {
            let problem = format_args!("must be a module's name, such as pandas, not {module:?}");
            Key::new("preload").index(index).require(module.split('.').all(is_name), problem)?;
        }
        self.env.validate(&Key::new("env"))?;
        self.limits.validate(&Key::new("limits"))?;
        self.tools.validate(&Key::new("tools"))?;
        self.http.validate(&Key::new("http"))?;
        self.store.validate(&Key::new("store"))?;
        self.traces.validate(&Key::new("traces"))?;
        for (index, mount) in self.mounts.iter().enumerate() {
            let host = Key::new("mounts").index(index).name("host");
            host.require(!mount.host.as_os_str().is_empty(), "must name a file or folder")?;
        }
        for (name, policy) in &self.policies {
            let key = Key::new("policies").name(name);
            let printable = !name.is_empty() && !name.contains(char::is_control);
            key.require(printable, "needs a name, without control characters")?;
            policy.validate(&key)?;
        }
        for name in self.profiles.keys() {
            let key = Key::new("profiles").name(name);
            let laid = self.with_profile(name);
            let laid = laid.map_err(|error| Invalid {
                key: key.clone(),
                problem: format!("cannot be used: {error:#}"),
            })?;
            laid.validate()
                .map_err(|inner| Invalid { key: Key([key.0, inner.key.0].concat()), ..inner })?;
        }
        for (index, field) in self.audit.mask.iter().enumerate() {
            let key = Key::new("audit").name("mask").index(index);
            key.require(!field.is_empty(), "must name a field")?;
        }
        Key::new("audit").name("run_bytes").within(self.audit.run_bytes, 1024..=usize::MAX / 8)
    }
}

fn is_name(text: &str) -> bool {
    text.starts_with(|c| c == '_' || unicode_ident::is_xid_start(c))
        && text.chars().all(unicode_ident::is_xid_continue)
}

impl Env {
    /// No message shows a value, or a bad name, which is often `NAME=value`.
    pub(super) fn validate(&self, key: &Key) -> Result<(), Invalid> {
        const NAME: &str = "must be a variable's name: not empty, with no `=`, space or NUL";
        let usable = |name: &str| !name.is_empty() && !name.contains(['=', '\0', ' ', '\t', '\n']);
        for (name, value) in &self.set {
            let before_value = name.split('=').next().unwrap_or_default();
            let key = key.name("set").name(before_value);
            key.require(usable(name), NAME)?;
            key.require(!value.contains('\0'), "cannot hold a NUL character")?;
        }
        for (index, name) in self.pass.iter().enumerate() {
            key.name("pass").index(index).require(usable(name), NAME)?;
        }
        Ok(())
    }
}

impl Limits {
    /// Zero is allowed only where it means "none". It never means "no limit".
    fn validate(&self, key: &Key) -> Result<(), Invalid> {
        const GIB: usize = 1 << 30;
        key.name("timeout_seconds").seconds(self.timeout_seconds)?;
        key.name("approval_timeout_seconds").seconds(self.approval_timeout_seconds)?;
        key.name("session_idle_seconds").seconds(self.session_idle_seconds)?;
        key.name("snapshot_seconds").seconds(self.snapshot_seconds)?;
        key.name("snapshots").within(self.snapshots, 0..=1_000_000)?;
        key.name("snapshot_bytes").within(self.snapshot_bytes, 0..=1 << 46)?;
        key.name("paused_seconds").seconds(self.paused_seconds)?;
        key.name("paused_bytes").within(self.paused_bytes, 0..=GIB / 2)?;
        key.name("memory_bytes").within(self.memory_bytes, 1 << 20..=1 << 46)?;
        key.name("scratch_bytes").within(self.scratch_bytes, 4096..=1 << 46)?;
        key.name("stdout_bytes").within(self.stdout_bytes, 0..=GIB)?;
        key.name("stderr_bytes").within(self.stderr_bytes, 0..=GIB)?;
        key.name("result_bytes").within(self.result_bytes, 1..=GIB)?;
        key.name("stub_bytes").within(self.stub_bytes, 500..=GIB)?;
        key.name("text_chars").within(self.text_chars, 500..=GIB)?;
        key.name("runner_memory_bytes")
            .within(self.runner_memory_bytes, 16 << 20..=usize::MAX / 8)?;
        key.name("file_bytes").within(self.file_bytes, 0..=1 << 32)?;
        key.name("total_file_bytes").within(self.total_file_bytes, 0..=1 << 32)?;
        key.name("tool_calls_in_flight").within(self.tool_calls_in_flight, 1..=65_536)?;
        key.name("tool_calls").within(self.tool_calls, 0..=100_000_000)?;
        key.name("concurrent_runs").within(self.concurrent_runs, 1..=65_536)?;
        key.name("queued_runs").within(self.queued_runs, 0..=1_000_000)?;
        key.name("sessions").within(self.sessions, 0..=65_536)
    }
}

impl PolicyConfig {
    /// An empty pin is refused: a template that failed to fill it in must not unpin the policy.
    fn validate(&self, key: &Key) -> Result<(), Invalid> {
        let digest = |pin: &String| pin.len() == 64 && pin.chars().all(|c| c.is_ascii_hexdigit());
        let problem = "must be a SHA-256 digest of 64 hexadecimal digits";
        key.name("sha256").require(self.sha256.iter().all(digest), problem)
    }
}
