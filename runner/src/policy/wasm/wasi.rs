//! A WASI 0.2 with nothing behind it, so that stock Rust, Python and JavaScript components load.
//!
//! There are no files, sockets, arguments or variables. The clock stands still, every wait is
//! already over, and the random numbers are always the same. No function here makes a system call,
//! so there is no grant to get wrong and nothing that can block.

use wasmtime::component::types::{ComponentFunc, ComponentItem, Type};
use wasmtime::component::{
    ComponentNamedList, ComponentType, Lift, Linker, LinkerInstance, Lower, Resource, ResourceType,
    Val,
};
use wasmtime::{Result, StoreContextMut};

use super::state::State;
use crate::policy::fault::Fault;

const MAX_RANDOM_BYTES: u64 = 1 << 20;

/// Stands for every WASI resource: none of them has any state.
struct Nothing;
type Handle = Resource<Nothing>;

#[derive(ComponentType, Lower)]
#[component(record)]
struct Datetime {
    seconds: u64,
    nanoseconds: u32,
}

#[derive(ComponentType, Lower)]
#[component(variant)]
enum StreamError {
    #[allow(dead_code, reason = "the type must match WASI's")]
    #[component(name = "last-operation-failed")]
    Failed(Handle),
    #[component(name = "closed")]
    Closed,
}

type Streamed<T> = std::result::Result<T, StreamError>;

/// Defines whatever a component imports of one WASI interface, at the version that it names.
pub fn link(linker: &mut Linker<State>, name: &str, import: &ComponentItem) -> Result<()> {
    let ComponentItem::ComponentInstance(import) = import else { return Ok(()) };
    let engine = linker.engine().clone();
    let mut instance = linker.instance(name)?;
    let interface = name.split('@').next().unwrap_or(name);
    for (member, export) in import.exports(&engine) {
        match export.ty {
            ComponentItem::Resource(_) => {
                instance.resource(member, ResourceType::host::<Nothing>(), |_, _| Ok(()))?;
            }
            ComponentItem::ComponentFunc(_) => {
                Function { instance: &mut instance, name: member }.define(interface)?;
            }
            _ => {}
        }
    }
    Ok(())
}

struct Function<'a, 'linker> {
    instance: &'a mut LinkerInstance<'linker, State>,
    name: &'a str,
}

impl Function<'_, '_> {
    fn define(self, interface: &str) -> Result<()> {
        let handle = || Handle::new_own(0);
        let short = self.name.rsplit('.').next().unwrap_or(self.name);
        match (interface.trim_start_matches("wasi:"), short) {
            ("cli/environment", "get-environment") => self.gives(Vec::<(String, String)>::new),
            ("cli/environment", "get-arguments") => self.gives(Vec::<String>::new),
            ("cli/environment", "initial-cwd") => self.gives(|| None::<String>),
            ("cli/stdin" | "cli/stdout" | "cli/stderr" | "sockets/instance-network", _) => {
                self.gives(handle)
            }
            ("cli/terminal-stdin" | "cli/terminal-stdout" | "cli/terminal-stderr", _) => {
                self.gives(|| None::<Handle>)
            }
            ("filesystem/preopens", _) => self.gives(Vec::<(Handle, String)>::new),

            ("clocks/wall-clock", "now") => self.gives(|| Datetime { seconds: 0, nanoseconds: 0 }),
            ("clocks/wall-clock", "resolution") => {
                self.gives(|| Datetime { seconds: 1, nanoseconds: 0 })
            }
            ("clocks/monotonic-clock", "now") => self.gives(|| 0u64),
            ("clocks/monotonic-clock", "resolution") => self.gives(|| 1u64),
            ("clocks/monotonic-clock", "subscribe-instant" | "subscribe-duration") => {
                self.does(move |_, (_,): (u64,)| Ok((handle(),)))
            }
            ("io/poll", "ready") => self.does(|_, (_,): (Handle,)| Ok((true,))),
            ("io/poll", "block") => self.does(|_, (_,): (Handle,)| Ok(())),
            ("io/poll", "poll") => self.does(|state, (all,): (Vec<Handle>,)| {
                state.charge(all.len() * 100)?;
                Ok(((0..all.len() as u32).collect::<Vec<_>>(),))
            }),

            ("io/streams", "subscribe") => self.does(move |_, (_,): (Handle,)| Ok((handle(),))),
            ("io/streams", "read" | "blocking-read") => self
                .does(|_, _: (Handle, u64)| Ok((Streamed::<Vec<u8>>::Err(StreamError::Closed),))),
            ("io/streams", "check-write") => {
                self.does(|_, _: (Handle,)| Ok((Streamed::Ok(64u64 << 10),)))
            }
            ("io/streams", "flush" | "blocking-flush") => {
                self.does(|_, _: (Handle,)| Ok((Streamed::Ok(()),)))
            }
            ("io/streams", "write" | "blocking-write-and-flush") => {
                self.does(|state, (_, bytes): (Handle, Vec<u8>)| {
                    state.charge(bytes.len())?;
                    state.print(&bytes);
                    Ok((Streamed::Ok(()),))
                })
            }

            ("random/insecure-seed", _) => self.gives(|| (1u64, 2u64)),
            (_, "get-random-u64" | "get-insecure-random-u64") => {
                self.does(|state, (): ()| Ok((next_random(state),)))
            }
            (_, "get-random-bytes" | "get-insecure-random-bytes") => {
                self.does(|state, (count,): (u64,)| {
                    if count > MAX_RANDOM_BYTES {
                        return Err(Fault::Memory.into());
                    }
                    state.charge(count as usize * 8)?;
                    Ok(((0..count).map(|_| next_random(state) as u8).collect::<Vec<_>>(),))
                })
            }

            _ => self.refuses(interface),
        }
    }

    fn gives<T: Lower + 'static>(self, value: fn() -> T) -> Result<()> {
        self.does(move |_, (): ()| Ok((value(),)))
    }

    fn does<P, R>(
        self,
        work: impl Fn(&mut State, P) -> Result<R> + Send + Sync + 'static,
    ) -> Result<()>
    where
        P: ComponentNamedList + Lift + 'static,
        R: ComponentNamedList + Lower + 'static,
    {
        self.instance.func_wrap(self.name, move |mut store: StoreContextMut<State>, parameters| {
            store.data_mut().charge(0)?;
            work(store.data_mut(), parameters)
        })
    }

    /// Fails with WASI's `access-denied` where the function can, and otherwise traps.
    fn refuses(self, interface: &str) -> Result<()> {
        let fault = match interface {
            "wasi:cli/exit" => Fault::Trap("it exited".into()),
            _ => Fault::Forbidden(format!("{interface}#{}", self.name)),
        };
        self.instance.func_new(self.name, move |mut store, shape, parameters, results| {
            let size = |value: &Val| if let Val::String(text) = value { text.len() } else { 0 };
            store.data_mut().charge(parameters.iter().map(size).sum())?;
            let denied = Val::Enum(DENIED.into());
            match results {
                [result] if can_be_denied(&shape) => {
                    *result = Val::Result(Err(Some(denied.into())))
                }
                _ => return Err(fault.clone().into()),
            }
            Ok(())
        })
    }
}

const DENIED: &str = "access-denied";

fn can_be_denied(function: &ComponentFunc) -> bool {
    let Some(Type::Result(result)) = function.results().next() else { return false };
    matches!(result.err(), Some(Type::Enum(codes)) if codes.names().any(|code| code == DENIED))
}

/// Varied enough that rejection sampling ends, and the same in every instance.
fn next_random(state: &mut State) -> u64 {
    state.random = state.random.wrapping_add(0x9e37_79b9_7f4a_7c15);
    let mixed = (state.random ^ (state.random >> 32)).wrapping_mul(0xd6e8_feb8_6659_fd93);
    mixed ^ (mixed >> 32)
}
