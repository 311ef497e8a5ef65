//! Noticing that a package or a font was installed, upgraded or removed.

use std::path::{Path, PathBuf};
use std::time::SystemTime;

use super::packages::Packages;
use crate::stamp::Stamp;
use crate::worker::setup::interpreter::{FONT_FOLDERS, Interpreter};

/// What a template's imports rest on. An installer changes the time of the folder that it installs
/// in, whichever dependency it touches. A copy over the old files changes a package's own.
#[derive(PartialEq)]
pub struct Stamps {
    folders: Vec<Option<SystemTime>>,
    packages: Vec<Stamp>,
}

impl Stamps {
    /// `None` if one of `packages` is not installed.
    pub fn of(packages: Packages, interpreter: &Interpreter) -> Option<Self> {
        let folders = interpreter.search_path.iter().map(PathBuf::as_path);
        let first_file = |name: &str| {
            folders.clone().find_map(|folder| Stamp::of(&folder.join(name).join("__init__.py")))
        };
        let tops = packages.names().filter(|name| !name.contains('.'));
        let packages = tops.map(first_file).collect::<Option<_>>()?;
        let changed = |folder: &Path| folder.metadata().and_then(|it| it.modified()).ok();
        let folders = folders.chain(FONT_FOLDERS.map(Path::new)).map(changed).collect();
        Some(Self { folders, packages })
    }
}
