//! Bytecode for workers that import an installed module which has none. The shim's `bytecode.py`
//! keeps the cache. It is filled by a compiler that runs nothing, so no run can change what a later
//! one loads.

use std::io::Read;
use std::path::{Component, Path, PathBuf};
use std::process::Stdio;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use base64::prelude::{BASE64_STANDARD, Engine};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::process::Child;
use tokio::sync::{mpsc, oneshot};
use tokio::time::timeout;
use tokio_util::task::AbortOnDropHandle;

use crate::json::Json;
use crate::offload;
use crate::worker::setup::settings::Settings;

/// The compiler ends after this long without work.
const IDLE: Duration = Duration::from_secs(2);
/// For one module, after which its worker compiles it.
const PATIENCE: Duration = Duration::from_secs(20);
/// An answer is held in the runner's memory.
const MOST_BYTES: u64 = 4 << 20;

/// A module's path, and whom to tell once the compiler has tried it.
type Job = (String, oneshot::Sender<()>);

/// The cache, as one interpreter's workers reach it.
pub struct Bytecode {
    folder: PathBuf,
    libraries: Arc<[PathBuf]>,
    jobs: mpsc::Sender<Job>,
    compiler: AbortOnDropHandle<()>,
}

impl Bytecode {
    /// No process starts until a module needs compiling.
    pub fn new(settings: Arc<Settings>, libraries: &[PathBuf]) -> Result<Self> {
        let (cache, (jobs, queue)) = (crate::folders::cache()?, mpsc::channel(1));
        let folder = cache.join("bytecode");
        let compiler = AbortOnDropHandle::new(tokio::spawn(compile(settings, cache, queue)));
        Ok(Self { folder, libraries: libraries.into(), jobs, compiler })
    }

    /// The entry called `name`, in base64, for which the module at `path` is compiled if need be.
    /// It is empty if there is none.
    pub async fn get(&self, name: u64, path: String) -> Json {
        let (entry, libraries) = (self.folder.join(name.to_string()), self.libraries.clone());
        let (first, wanted) = (entry.clone(), path.clone());
        let look = move || read(&first).ok_or_else(|| is_installed(&wanted, &libraries));
        let found = match offload::run(look).await {
            Err(true) => {
                let (tell, told) = oneshot::channel();
                let _ = self.jobs.send((path, tell)).await;
                let _ = told.await;
                offload::run(move || read(&entry)).await
            }
            found => found.ok(),
        };
        found.unwrap_or_else(|| Json::of(""))
    }

    /// Kills the compiler.
    pub fn stop(&self) {
        self.compiler.abort();
    }
}

fn read(entry: &Path) -> Option<Json> {
    let file = std::fs::File::open(entry).ok()?;
    let size = file.metadata().ok()?.len();
    // A crash can leave an empty file.
    let mut content =
        Vec::with_capacity(Some(size).filter(|it| (1..=MOST_BYTES).contains(it))? as _);
    file.take(size).read_to_end(&mut content).ok()?;
    Some(Json::of(&BASE64_STANDARD.encode(content)))
}

/// Whether `path` is a module that every worker may read, and that none can change or redirect.
fn is_installed(path: &str, libraries: &[PathBuf]) -> bool {
    let is_plain = path.ends_with(".py") && !path.contains(['\n', '\r']);
    let path = Path::new(path);
    let holds = |library: &PathBuf| {
        let Ok(rest) = path.strip_prefix(library) else { return false };
        rest.components().all(|part| matches!(part, Component::Normal(_)))
            && (path.canonicalize().ok().zip(library.canonicalize().ok()))
                .is_some_and(|(real, library)| real.starts_with(library) && real.is_file())
    };
    is_plain && libraries.iter().any(holds)
}

/// Keeps a compiler for as long as there are jobs.
async fn compile(settings: Arc<Settings>, cache: PathBuf, mut queue: mpsc::Receiver<Job>) {
    let mut compiler = None;
    loop {
        let job = match compiler {
            Some(_) => timeout(IDLE, queue.recv()).await,
            None => Ok(queue.recv().await),
        };
        let Ok(job) = job else {
            compiler = None;
            continue;
        };
        let Some((path, _tell)) = job else { return };
        let tried = async {
            let mut child = compiler.take().map_or_else(|| start(&settings, &cache), Ok)?;
            let (input, output) =
                child.stdin.as_mut().zip(child.stdout.as_mut()).context("no pipes")?;
            input.write_all(format!("{path}\n").as_bytes()).await?;
            while output.read_u8().await? != 0 {}
            anyhow::Ok(child)
        };
        match timeout(PATIENCE, tried).await.context("no answer").flatten() {
            Ok(child) => compiler = Some(child),
            Err(error) => tracing::debug!("{path:?} could not be compiled: {error:#}"),
        }
    }
}

fn start(settings: &Settings, cache: &Path) -> Result<Child> {
    let mut command = settings.command("compiler", &cache.join("home"))?;
    command.current_dir(cache).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null());
    Ok(command.spawn()?)
}
