//! What installed packages need from outside their own folders: the files that an installer has
//! linked into place, and the shared libraries that extension modules name by a path of their own.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::fs::File;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use object::elf::{DT_NEEDED, DT_RPATH, DT_RUNPATH, FileHeader64};
use object::read::elf::{Dyn, FileHeader};
use object::{Endianness, ReadCache};

use crate::worker::shim::{short_digest, write_whole};

/// Deeper than any package, and so an end to links that lead in a circle.
const MAX_DEPTH: usize = 32;

/// The paths that `libraries` lead to, apart from those beneath `shown`. `search` is the loader's
/// `LD_LIBRARY_PATH`. The answer is kept until a package is installed or removed.
pub fn find(libraries: &[PathBuf], shown: &[PathBuf], search: &OsStr) -> Vec<PathBuf> {
    let stamp =
        |path: &PathBuf| format!("{path:?} {:?}", path.metadata().and_then(|m| m.modified()).ok());
    let setting = format!("{} {shown:?} {search:?}", env!("CARGO_PKG_VERSION"));
    let key = short_digest(libraries.iter().map(stamp).chain([setting]));
    let kept_at = crate::folders::cache().map(|cache| cache.join(format!("linked/{key}.json")));
    let kept = kept_at.as_ref().ok().and_then(|path| std::fs::read(path).ok());
    if let Some(paths) = kept.and_then(|json| serde_json::from_slice(&json).ok()) {
        return paths;
    }
    let mut survey = Survey { shown, found: BTreeSet::new(), read: BTreeSet::new() };
    let search: Vec<_> = std::env::split_paths(search).collect();
    for top in libraries {
        survey.walk(top, Path::new(""), &search);
    }
    let paths = Vec::from_iter(survey.found);
    if let (Ok(path), Ok(json)) = (kept_at, serde_json::to_vec(&paths)) {
        // Failing that, the next start searches again.
        let _ = write_whole(&path, &json);
    }
    paths
}

struct Survey<'a> {
    shown: &'a [PathBuf],
    found: BTreeSet<PathBuf>,
    /// The shared objects that have been read.
    read: BTreeSet<PathBuf>,
}

impl Survey<'_> {
    fn walk(&mut self, top: &Path, folder: &Path, search: &[PathBuf]) {
        for entry in top.join(folder).read_dir().into_iter().flatten().flatten() {
            let (name, Ok(kind)) = (entry.file_name(), entry.file_type()) else { continue };
            // An installation's own `site-packages` is surveyed only if it is in use.
            if name == "__pycache__" || name == "site-packages" {
                continue;
            }
            let inner = folder.join(&name);
            if kind.is_symlink() {
                // A program or a library is no secret, and conda's PyTorch links to one in `bin`.
                let program = || needs(&entry.path()).map(|_| entry.path());
                let Some(part) = mirrored_package(&entry.path(), &inner).or_else(program) else {
                    continue;
                };
                self.add(part);
            }
            if kind.is_dir() || (kind.is_symlink() && entry.path().is_dir()) {
                if inner.iter().count() < MAX_DEPTH {
                    self.walk(top, &inner, search);
                }
            } else if name.as_bytes().ends_with(b".so") {
                self.follow_needs(&entry.path(), search);
            }
        }
    }

    /// Adds each library that the loader would find in the folders that `object` names, or in
    /// `inherited`. Only those files: a wheel often names folders of the machine that built it.
    fn follow_needs(&mut self, object: &Path, inherited: &[PathBuf]) {
        if !self.read.insert(object.into()) {
            return;
        }
        let Some((needed, mut folders)) = needs(object) else { return };
        folders.extend_from_slice(inherited);
        for name in needed {
            // Joining leaves a name that is a whole path as it is.
            let places = folders.iter().map(|folder| folder.join(&name)).chain([name.clone()]);
            let mut places = places.filter(|path| path.is_absolute());
            let is_library = |path: &PathBuf| self.read.contains(path) || needs(path).is_some();
            if let Some(library) = places.find(is_library) {
                self.follow_needs(&library, &folders);
                self.add(library);
            }
        }
    }

    fn add(&mut self, path: PathBuf) {
        let is_shown = |real: PathBuf| self.shown.iter().any(|folder| real.starts_with(folder));
        if !self.found.contains(&path) && !path.canonicalize().is_ok_and(is_shown) {
            self.found.insert(path);
        }
    }
}

/// The package that `link` is a part of, if it leads to the same `inner` path in another tree, as
/// the links of uv and Nix do. A link to anything else, such as a file of settings, opens nothing.
fn mirrored_package(link: &Path, inner: &Path) -> Option<PathBuf> {
    let target = link.parent()?.join(link.read_link().ok()?);
    let package = target.ancestors().nth(inner.iter().count() - 1)?;
    target.ends_with(inner).then(|| package.into())
}

/// The libraries that a shared object needs, and the folders where it says to look.
fn needs(object: &Path) -> Option<(Vec<PathBuf>, Vec<PathBuf>)> {
    let data = &ReadCache::new(File::open(object.is_file().then_some(object)?).ok()?);
    let header = FileHeader64::<Endianness>::parse(data).ok()?;
    let endian = header.endian().ok()?;
    let sections = header.sections(endian, data).ok()?;
    let (entries, names) = sections.dynamic(endian, data).ok()??;
    let names = sections.strings(endian, data, names).ok()?;
    let origin = object.parent()?.to_str()?;
    let (mut needed, mut folders) = (Vec::new(), Vec::new());
    for entry in entries {
        let text = || std::str::from_utf8(entry.string(endian, names).ok()?).ok();
        match entry.tag(endian) {
            DT_NEEDED => needed.extend(text().map(PathBuf::from)),
            DT_RPATH | DT_RUNPATH => {
                let listed = text()?.replace("${ORIGIN}", origin).replace("$ORIGIN", origin);
                folders.extend(std::env::split_paths(&listed));
            }
            _ => {}
        }
    }
    Some((needed, folders))
}
