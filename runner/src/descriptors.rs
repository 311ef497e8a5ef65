//! The runner's open files: how many there are, and how many workers they allow.

use std::io;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use tokio::sync::{OwnedSemaphorePermit, Semaphore};

/// More than any configuration needs, and what systems without such a limit are taken to have.
const PLENTY: u64 = 1 << 16;
/// A worker's channel, pipes, folder, pidfd and watch, with one to spare for reading its files.
const PER_WORKER: usize = 8;
/// For the standard streams, the runtime, templates, logs and tools.
const FOR_THE_REST: usize = 64;
/// A template beyond the first two, with its spare workers.
const PER_TEMPLATE: usize = 80;
/// How many spare workers a template for heavy packages keeps.
pub const WARM_SPARES: usize = 2;
/// How long to wait before trying again when no descriptor is free.
pub const PAUSE: Duration = Duration::from_millis(20);

/// The soft limit that the process started with, and the one that it has now.
static LIMITS: LazyLock<[u64; 2]> = LazyLock::new(raise);

#[cfg(unix)]
fn raise() -> [u64; 2] {
    use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
    let Rlimit { current, maximum } = getrlimit(Resource::Nofile);
    let before = current.unwrap_or(PLENTY);
    let wanted = before.max(maximum.unwrap_or(PLENTY).min(PLENTY));
    let raised = setrlimit(Resource::Nofile, Rlimit { current: Some(wanted), maximum });
    [before, if raised.is_ok() { wanted } else { before }]
}

#[cfg(not(unix))]
fn raise() -> [u64; 2] {
    [PLENTY; 2]
}

/// Gives a program the soft limit that the runner started with: one that uses `select` fails with
/// more than 1,024 descriptors.
#[cfg(unix)]
pub fn restore_limit(command: &mut tokio::process::Command) {
    use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
    let [before, now] = *LIMITS;
    if before != now {
        let limit = Rlimit { current: Some(before), ..getrlimit(Resource::Nofile) };
        // SAFETY: between fork and exec this makes one system call and allocates nothing.
        unsafe {
            command.pre_exec(move || Ok(setrlimit(Resource::Nofile, limit)?));
        }
    }
}

/// Bounds the workers in use, so that further runs wait instead of running out of descriptors.
pub struct Slots {
    /// How many spare workers each of two templates may keep.
    pub spares: usize,
    /// How many copies of each of the two there may be, for the cores to share.
    pub shards: usize,
    /// How many templates for heavy packages there may be.
    pub warm_templates: usize,
    all: Arc<Semaphore>,
    /// Idle sessions keep their workers, so they may not have every slot.
    sessions: Arc<Semaphore>,
}

/// The right to one worker.
pub struct Slot {
    _permits: [Option<OwnedSemaphorePermit>; 2],
    /// Whatever else must last as long as the worker.
    pub keeps: Option<Arc<dyn Send + Sync>>,
}

impl Slots {
    /// Raises the soft limit, and shares out what is left beside `held` descriptors. A quarter of
    /// the limit belongs to HTTP connections.
    pub fn new(held: usize, wanted_shards: usize) -> Self {
        let limit = LIMITS[1].min(PLENTY) as usize;
        let free = (limit - limit / 4 - limit / 16).saturating_sub(FOR_THE_REST + held);
        let spares = (free / PER_WORKER / 8).clamp(1, 4);
        let warm_templates = (free / PER_TEMPLATE / 3).min(6);
        let shards = wanted_shards.min(1 + free / PER_TEMPLATE / 8);
        let free = free - (warm_templates + 2 * (shards - 1)) * PER_TEMPLATE;
        let workers = (free / PER_WORKER).saturating_sub(2 * spares).max(2);
        let semaphore = |permits| Arc::new(Semaphore::new(permits));
        Self {
            spares,
            shards,
            warm_templates,
            all: semaphore(workers),
            sessions: semaphore(workers * 3 / 4),
        }
    }

    pub async fn take(&self, for_session: bool) -> Slot {
        let session =
            if for_session { self.sessions.clone().acquire_owned().await.ok() } else { None };
        Slot { _permits: [session, self.all.clone().acquire_owned().await.ok()], keeps: None }
    }
}

/// Whether the runner or the system had no descriptor free, which is never the code's fault.
pub fn is_shortage(error: &io::Error) -> bool {
    #[cfg(unix)]
    let codes = [libc::EMFILE, libc::ENFILE];
    #[cfg(not(unix))]
    let codes = [];
    error.raw_os_error().is_some_and(|code| codes.contains(&code))
}

/// Repeats `open` for up to two seconds while no descriptor is free. Blocks.
pub fn patiently<T>(mut open: impl FnMut() -> io::Result<T>) -> io::Result<T> {
    for _ in 0..100 {
        match open() {
            Err(error) if is_shortage(&error) => std::thread::sleep(PAUSE),
            done => return done,
        }
    }
    open()
}
