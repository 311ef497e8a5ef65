//! A policy's component: read, matched with its pin, and compiled.

use std::borrow::Cow;
use std::io::Read;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context as _, Result, ensure};

use super::wasm::Compiled;
use super::{BUILTIN_NAMES, PolicyInfo, builtin};
use crate::config::PolicyConfig;

const MAX_COMPONENT_BYTES: u64 = 256 << 20;

/// A compiled policy that has not yet been given settings.
pub struct Component {
    /// Without the parts that the policy itself supplies.
    pub(super) info: PolicyInfo,
    pub(super) compiled: Arc<Compiled>,
}

impl Component {
    /// Loads `config.component`, or else the built-in of this name. Blocks while it compiles.
    pub fn load(name: &str, config: &PolicyConfig) -> Result<Self> {
        let (bytes, origin) = match &config.component {
            Some(path) => (Cow::Owned(read(path)?), path.display().to_string()),
            None => (builtin_named(name)?.into(), "the built-in component".into()),
        };
        let sha256 = crate::digest::sha256(&bytes);
        if let Some(pin) = &config.sha256 {
            ensure!(
                pin.eq_ignore_ascii_case(&sha256),
                "{origin} does not match its `sha256` pin: its digest is {sha256}, not {pin}"
            );
        }
        let compiled = Arc::new(Compiled::new(&bytes, &sha256).context(origin)?);
        let info = PolicyInfo {
            name: name.into(),
            sha256,
            mode: config.mode,
            needs_reviewer: config.needs_reviewer,
            component: config.component.clone(),
            validates: compiled.validates(),
            approves: compiled.approves(),
            filters: compiled.filters(),
            ..PolicyInfo::default()
        };
        Ok(Self { info, compiled })
    }

    /// Its digest in hexadecimal, as a `sha256` pin takes it.
    pub fn sha256(&self) -> &str {
        &self.info.sha256
    }
}

fn builtin_named(name: &str) -> Result<&'static [u8]> {
    builtin::component(name).with_context(|| {
        format!("it needs a `component`; the built-in policies are {}", BUILTIN_NAMES.join(", "))
    })
}

/// Read once, so that the bytes that are hashed are the bytes that run.
fn read(path: &Path) -> Result<Vec<u8>> {
    let read = || {
        // Opening a pipe would wait for a writer.
        let found = std::fs::metadata(path)?;
        ensure!(found.is_file(), "it is not a file");
        ensure!(found.len() <= MAX_COMPONENT_BYTES, "it is over {} MiB", MAX_COMPONENT_BYTES >> 20);
        let mut bytes = Vec::with_capacity(found.len() as usize);
        std::fs::File::open(path)?.take(MAX_COMPONENT_BYTES).read_to_end(&mut bytes)?;
        Ok(bytes)
    };
    read().with_context(|| format!("cannot read {}", path.display()))
}
