//! What is imported and run ahead of demand. The shim's `warmth.py` is the other half.

use crate::analysis::Program;
use crate::json::Json;

/// Standard modules that cost a fork little. The shim reports errors with `traceback`.
pub const LIGHT: &[&str] = &[
    "collections",
    "functools",
    "itertools",
    "json",
    "linecache",
    "math",
    "re",
    "time",
    "traceback",
    "typing",
    "warnings",
];

/// With these as well, a template is twice the size, and a fork costs twice as much.
pub const HEAVY: &[&str] =
    &["asyncio", "csv", "dataclasses", "datetime", "pathlib", "random", "string"];

/// What a template imports after `preload`.
#[derive(Clone, Default)]
#[cfg_attr(not(target_os = "linux"), allow(dead_code))]
pub struct Imports {
    /// Standard modules.
    pub common: Vec<&'static str>,
    /// Those that programs called for. Runs can do without such a template, so it is not replaced.
    pub packages: Vec<&'static str>,
    /// matplotlib's font list, if that is among them.
    pub fonts: Option<Json>,
}

/// Whether a template with only the [`LIGHT`] modules has all that the code imports.
pub fn is_light(program: &Program) -> bool {
    let loaded = |name: &str| LIGHT.contains(&name) || ["os", "os.path", "sys"].contains(&name);
    !program.needs_event_loop && program.imports().all(loaded)
}

/// What a new worker runs while it waits, to fault in the pages that its real run will need. Each
/// includes the ones before it, and costs more.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
#[repr(u8)]
pub enum Rehearsal {
    /// For a worker that is wanted at once.
    None,
    Plain,
    Tools,
    #[default]
    Libraries,
}

impl Rehearsal {
    /// The one that is most like `program`.
    pub fn like(program: &Program) -> Self {
        match () {
            () if program.needs_event_loop || program.imports().next().is_some() => Self::Libraries,
            () if program.calls_tools() => Self::Tools,
            () => Self::Plain,
        }
    }
}
