//! Finding the real interpreter, and what it says of itself.

use std::io::Read;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};

use crate::worker::files::landmark::Landmark;

/// Where the system keeps fonts.
pub const FONT_FOLDERS: [&str; 2] = ["/usr/share/fonts", "/usr/local/share/fonts"];

const WRAPPER_PATIENCE: Duration = Duration::from_secs(30);

/// The CPython that workers run.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Interpreter {
    /// Major, minor and micro.
    pub version: [u32; 3],
    /// `sys.executable`.
    pub executable: PathBuf,
    /// The virtual environment's prefix and the installation's.
    #[serde(skip_serializing)]
    pub prefixes: Vec<PathBuf>,
    /// The standard library and the folders of installed packages.
    pub libraries: Vec<PathBuf>,
    /// `sys.path`, which may also name editable projects.
    #[serde(skip_serializing)]
    pub search_path: Vec<PathBuf>,
}

impl Interpreter {
    /// The public top-level modules outside the standard library, as they are now. Blocks.
    pub fn packages(&self) -> Vec<String> {
        let folders =
            self.libraries.iter().filter(|it| it.to_string_lossy().ends_with("-packages"));
        let entries = folders.filter_map(|folder| folder.read_dir().ok()).flatten().flatten();
        let module = |entry: std::fs::DirEntry| {
            let name = entry.file_name().into_string().ok()?;
            let (stem, rest) = name.split_once('.').unwrap_or((&name, ""));
            let is_module = ["", "py", "so", "pyd"].contains(&rest.rsplit('.').next()?);
            let is_public = !stem.starts_with('_') && crate::tools::identifier(stem).is_some();
            (is_module && is_public).then(|| stem.to_owned())
        };
        entries.filter_map(module).collect::<std::collections::BTreeSet<_>>().into_iter().collect()
    }

    /// The library folders as they are now, by which a recreated environment is noticed.
    pub(in crate::worker) fn landmarks(&self) -> Vec<Landmark> {
        self.libraries.iter().filter_map(|folder| Landmark::of(folder).ok()).collect()
    }
}

/// The program to start. A wrapper, such as a pyenv shim, needs the host's environment and a
/// shell, so it is asked once where it leads.
pub async fn locate(configured: Option<&Path>) -> Result<PathBuf> {
    let name = configured.unwrap_or(Path::new(if cfg!(windows) { "python" } else { "python3" }));
    let found = which::which(name).ok().with_context(|| {
        format!("the interpreter {name:?} is missing or not executable; name one with --python")
    })?;
    let found = std::path::absolute(found)?;
    if is_wrapper(&found).with_context(|| format!("cannot read the interpreter {found:?}"))? {
        return ask(&found).await.with_context(|| format!("{found:?} is not a working CPython"));
    }
    Ok(found)
}

fn is_wrapper(path: &Path) -> std::io::Result<bool> {
    let real = path.canonicalize()?;
    let mut start = Vec::new();
    std::fs::File::open(&real)?.take(2).read_to_end(&mut start)?;
    let named_python = real.file_name().is_some_and(|n| n.to_string_lossy().starts_with("python"));
    Ok(start == b"#!" || !named_python || real.extension().is_some_and(|ending| ending == "bat"))
}

async fn ask(wrapper: &Path) -> Result<PathBuf> {
    let mut command = tokio::process::Command::new(wrapper);
    #[cfg(unix)]
    crate::descriptors::restore_limit(&mut command);
    let output = command
        .args(["-I", "-S", "-X", "utf8", "-c", "import sys; print(sys.executable)"])
        .stdin(Stdio::null())
        .kill_on_drop(true)
        .output();
    let output = tokio::time::timeout(WRAPPER_PATIENCE, output).await.context("no answer")??;
    let complaint = String::from_utf8_lossy(&output.stderr);
    ensure!(output.status.success(), "{}: {}", output.status, complaint.trim());
    let real = PathBuf::from(String::from_utf8(output.stdout)?.lines().last().unwrap_or_default());
    ensure!(real.is_absolute() && real.is_file(), "it did not say where it is installed");
    Ok(real)
}
