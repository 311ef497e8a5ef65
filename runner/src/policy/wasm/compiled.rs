//! From a component's bytes to something that can be instantiated, or a precise reason why not.

use std::sync::{Arc, OnceLock};

use anyhow::{Context as _, Result, anyhow, bail};
use wasmtime::component::Component;

use super::linked::Linked;
use super::state::Setup;
use super::{Allowance, Instance, Lane, cache, engines};
use crate::policy::fault::Fault;

/// A component, linked for each lane that it has needed.
pub struct Compiled {
    /// For the pool, unless the component is too large for it.
    first: Linked,
    /// Made from `first` when a decision outgrows the pool.
    roomy: OnceLock<Result<Linked, String>>,
}

impl Compiled {
    pub fn new(bytes: &[u8], sha256: &str) -> Result<Self> {
        check_header(bytes)?;
        let engine = Lane::Pooled.engine().or_else(|_| Lane::Roomy.engine());
        let engine = engine.map_err(|cause| anyhow!("cannot start WebAssembly: {cause}"))?;
        let entry = cache::Entry::new(engine, sha256);
        let cached = entry.as_ref().and_then(cache::Entry::read);
        let (lane, component) = match cached.and_then(|artifact| restore_any(&artifact).ok()) {
            Some(restored) => restored,
            None => {
                let restored = restore_any(&compile(bytes, entry)?);
                // The compiler's threads leave tens of megabytes in glibc's arenas.
                crate::memory::release_freed();
                restored?
            }
        };
        Ok(Self { first: Linked::new(lane, &component)?, roomy: OnceLock::new() })
    }

    pub fn validates(&self) -> bool {
        self.first.validator.is_some()
    }

    pub fn approves(&self) -> bool {
        self.first.approver.is_some()
    }

    pub fn filters(&self) -> bool {
        self.first.filter.is_some()
    }

    /// A configured instance, or the fault and what the policy printed before it.
    pub fn start(
        &self,
        lane: Lane,
        setup: &Arc<Setup>,
        allowance: Allowance,
    ) -> Result<Instance, (Fault, String)> {
        let linked = match lane {
            _ if lane == self.first.lane => Ok(&self.first),
            Lane::Pooled => Err("it does not fit the pool"),
            Lane::Roomy => self.roomy().as_ref().map_err(String::as_str),
        };
        let linked = linked.map_err(|cause| (Fault::Unavailable(cause.into()), String::new()))?;
        Instance::start(linked, setup, allowance)
    }

    fn roomy(&self) -> &Result<Linked, String> {
        let link = || {
            let artifact = self.first.pre.component().serialize()?;
            Linked::new(Lane::Roomy, &restore(Lane::Roomy, &artifact)?)
        };
        self.roomy.get_or_init(|| link().map_err(|error| format!("{error:#}")))
    }
}

fn check_header(bytes: &[u8]) -> Result<()> {
    match bytes {
        [] => bail!("not a WebAssembly component: the file is empty"),
        [0, b'a', b's', b'm', _, _, 0, 0, ..] => bail!(
            "a core WebAssembly module, not a component; \
             build it with `codeward policy build`, or for the target wasm32-wasip2"
        ),
        [0, b'a', b's', b'm', ..] => Ok(()),
        _ => bail!("not a WebAssembly component"),
    }
}

fn compile(bytes: &[u8], entry: Option<cache::Entry>) -> Result<Vec<u8>> {
    let engine = engines::compiler().map_err(anyhow::Error::msg)?;
    let artifact = engine.precompile_component(bytes).map_err(anyhow::Error::from);
    let artifact = artifact.context("not a valid WebAssembly component")?;
    if let Some(Err(error)) = entry.map(|entry| entry.write(&artifact)) {
        tracing::warn!(%error, "cannot cache a compiled policy, so each start will compile it");
    }
    Ok(artifact)
}

fn restore_any(artifact: &[u8]) -> Result<(Lane, Component)> {
    let into = |lane| restore(lane, artifact).map(|component| (lane, component));
    into(Lane::Pooled).or_else(|_| into(Lane::Roomy))
}

fn restore(lane: Lane, artifact: &[u8]) -> Result<Component> {
    let engine = lane.engine().map_err(anyhow::Error::msg)?;
    // SAFETY: every artifact here is wasmtime's own output: made by this process, or read from the
    // user's private cache and matched with its checksum. Wasmtime checks its version and settings.
    Ok(unsafe { Component::deserialize(engine, artifact) }?)
}
