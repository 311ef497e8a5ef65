//! Puts a run's files in a folder that did not exist before, so nothing is overwritten.

use std::io::{ErrorKind, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use codeward::outcome::ReturnedFile;

use super::report::note;

const FOLDER: &str = "codeward-output";

pub fn save(files: &[ReturnedFile]) -> Result<()> {
    let mut folder = None;
    for file in files {
        let ReturnedFile { path, size, data, omitted, .. } = file;
        match data {
            // It is in a read-write mount, and so on the host already.
            _ if path.starts_with('/') && *size + u64::from(data.is_some()) > 0 => {
                note(&format!("wrote {path} ({size} bytes)"));
            }
            Some(data) => {
                let target = match &folder {
                    Some(folder) => folder,
                    None => folder.insert(new_folder()?),
                };
                let target = Path::new(target).join(path);
                match write(&target, data) {
                    Ok(()) => note(&format!("saved {} ({size} bytes)", target.display())),
                    Err(error) => note(&format!("not saved: {}: {error}", target.display())),
                }
            }
            None => note(&format!("not saved: {path}: {}", omitted.as_deref().unwrap_or_default())),
        }
    }
    Ok(())
}

fn write(target: &Path, data: &[u8]) -> std::io::Result<()> {
    std::fs::create_dir_all(target.parent().unwrap_or(target))?;
    std::fs::File::create_new(target)?.write_all(data)
}

/// In the working directory, or in the temporary one if that cannot be written.
fn new_folder() -> Result<PathBuf> {
    for name in [FOLDER.into()].into_iter().chain((2..10_000).map(|n| format!("{FOLDER}-{n}"))) {
        match std::fs::create_dir(&name) {
            Ok(()) => return Ok(name.into()),
            Err(error) if error.kind() == ErrorKind::AlreadyExists => {}
            Err(_) => break,
        }
    }
    let folder = tempfile::Builder::new().prefix(FOLDER).tempdir();
    Ok(folder.context("there is nowhere to save the run's files")?.keep())
}
