//! From a component's bytes to something that can be instantiated, or a precise reason why not.

use std::sync::{Arc, OnceLock};

use anyhow::{Context as _, Result, anyhow, bail, ensure};
use wasmtime::component::{Component, HasSelf, InstancePre, Linker};

use super::bindings::exports::codeward::policy::{approver, filter, setup, validator};
use super::state::{Setup, State};
use super::{Allowance, Instance, Lane, cache, engines, types, wasi};
use crate::policy::fault::Fault;

const PACKAGE: &str = "codeward:policy/";
const VERSION: &str = "1.1.0";

/// A component, linked for each lane that it has needed.
pub struct Compiled {
    /// For the pool, unless the component is too large for it.
    first: Linked,
    /// Made from `first` when a decision outgrows the pool.
    roomy: OnceLock<Result<Linked, String>>,
}

pub struct Linked {
    pub lane: Lane,
    pub pre: InstancePre<State>,
    pub setup: setup::GuestIndices,
    pub validator: Option<validator::GuestIndices>,
    pub approver: Option<approver::GuestIndices>,
    pub filter: Option<filter::GuestIndices>,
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

impl Linked {
    fn new(lane: Lane, component: &Component) -> Result<Self> {
        let engine = component.engine();
        let shape = component.component_type();
        let exports: Vec<&str> = shape.exports(engine).map(|(name, _)| name).collect();
        let exported = |interface| exports.iter().any(|name| interface_of(name) == Some(interface));
        let imports = shape.imports(engine).map(|(name, _)| name);
        for name in exports.iter().copied().chain(imports) {
            let version = name.split_once('@').map_or("", |(_, version)| version);
            ensure!(
                !name.starts_with(PACKAGE) || version.starts_with("1."),
                "built for another interface: it uses `{name}`, and this runner has version {VERSION}"
            );
        }
        ensure!(
            exported("setup") && ["validator", "approver", "filter"].into_iter().any(exported),
            "built for another interface: a policy exports `{PACKAGE}setup@{VERSION}` with \
             `validator`, `approver` or `filter`, and this exports {}",
            if exports.is_empty() { "nothing".into() } else { exports.join(", ") }
        );

        let mut linker = Linker::new(engine);
        types::add_to_linker::<_, HasSelf<State>>(&mut linker, |state| state)?;
        for (name, import) in shape.imports(engine) {
            match name.starts_with("wasi:") {
                true => wasi::link(&mut linker, name, &import.ty)?,
                false => ensure!(
                    interface_of(name) == Some("types"),
                    "it imports `{name}`; a policy can import only `{PACKAGE}types` and WASI"
                ),
            }
        }
        let link = || -> wasmtime::Result<Self> {
            let pre = linker.instantiate_pre(component)?;
            Ok(Self {
                lane,
                setup: setup::GuestIndices::new(&pre)?,
                validator: (exported("validator").then(|| validator::GuestIndices::new(&pre)))
                    .transpose()?,
                approver: (exported("approver").then(|| approver::GuestIndices::new(&pre)))
                    .transpose()?,
                filter: (exported("filter").then(|| filter::GuestIndices::new(&pre)))
                    .transpose()?,
                pre,
            })
        };
        link().map_err(|error| anyhow!("it does not fit interface version {VERSION}: {error:#}"))
    }
}

/// `validator`, of `codeward:policy/validator@1.0.0`.
fn interface_of(name: &str) -> Option<&str> {
    name.strip_prefix(PACKAGE)?.split('@').next()
}
