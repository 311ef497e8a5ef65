//! matplotlib's font list. A worker that runs only the code below builds it, so that no run can
//! change what a later one loads; each run then gets a copy.

use std::path::{Path, PathBuf};

use anyhow::{Result, bail};

use super::launcher::{Launcher, Spare};
use super::warmth::Rehearsal;
use crate::json::Json;
use crate::worker::protocol::FromWorker;
use crate::worker::setup::interpreter::FONT_FOLDERS;
use crate::worker::shim::{short_digest, write_whole};

const BUILD: &str = "\
import os, matplotlib, matplotlib.font_manager as fonts
name = f'fontlist-v{fonts.FontManager.__version__}.json'
with open(os.path.join(matplotlib.get_cachedir(), name)) as file:
    result = [name, file.read()]
";

/// The list's file name and content, as a JSON pair.
pub async fn list(launcher: &Launcher) -> Result<Json> {
    let path = cached_at(launcher)?;
    if let Some(list) = std::fs::read(&path).ok().and_then(|bytes| Json::parse(&bytes).ok()) {
        return Ok(list);
    }
    let list = build(launcher).await?;
    write_whole(&path, list.as_str().as_bytes())?;
    Ok(list)
}

/// Installing a package or a font changes its folder's time, and so this name.
fn cached_at(launcher: &Launcher) -> Result<PathBuf> {
    let libraries = launcher.interpreter.libraries.iter().map(PathBuf::as_path);
    let fonts =
        FONT_FOLDERS.iter().flat_map(|folder| Path::new(folder).read_dir()).flatten().flatten();
    let stamp =
        |path: &Path| format!("{path:?} {:?}", path.metadata().and_then(|m| m.modified()).ok());
    let stamps = libraries.map(stamp).chain(fonts.map(|entry| stamp(&entry.path())));
    let key = short_digest(stamps.chain([format!("{:?}", launcher.confinement.tier)]));
    Ok(crate::folders::cache()?.join(format!("fonts/{key}.json")))
}

#[cfg_attr(not(target_os = "linux"), allow(irrefutable_let_patterns))]
async fn build(launcher: &Launcher) -> Result<Json> {
    let Spare::Ready(mut worker) = launcher.launch(Rehearsal::None, false).await? else {
        bail!("the worker was not confined");
    };
    let built = worker.run_trusted(BUILD).await;
    worker.destroy().await;
    match built? {
        FromWorker::Done(Some(list)) => Ok(list),
        other => bail!("the worker answered {other:?}"),
    }
}
