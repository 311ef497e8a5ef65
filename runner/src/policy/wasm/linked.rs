//! A component whose imports and exports have been matched with the interface.

use anyhow::{Result, anyhow, ensure};
use wasmtime::component::{Component, HasSelf, InstancePre, Linker};

use super::bindings::exports::codeward::policy::{approver, filter, setup, validator};
use super::state::State;
use super::{Lane, types, wasi};

const PACKAGE: &str = "codeward:policy/";
const VERSION: &str = "1.1.0";

pub struct Linked {
    pub lane: Lane,
    pub pre: InstancePre<State>,
    pub setup: setup::GuestIndices,
    pub validator: Option<validator::GuestIndices>,
    pub approver: Option<approver::GuestIndices>,
    pub filter: Option<filter::GuestIndices>,
}

impl Linked {
    pub fn new(lane: Lane, component: &Component) -> Result<Self> {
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
