//! Passing a session's files from a worker that has run no code to another.

use std::io;
use std::path::Path;

use cap_std::fs::{Dir, Metadata};

use super::files::walk::{Found, walk};

/// Copies every file, with its time. Blocks.
pub fn copy_files(from: &Dir, to: &Dir) -> io::Result<()> {
    let copy = |path: &Path, metadata: Metadata| {
        to.create_dir_all(path.parent().unwrap_or(path))?;
        let mut copy = to.create(path)?.into_std();
        io::copy(&mut from.open(path)?.into_std(), &mut copy)?;
        copy.set_modified(metadata.modified()?.into_std())
    };
    let mut copied = Ok(());
    walk(from, &mut |path, found| {
        if copied.is_ok() {
            copied = match found {
                Found::File(metadata) => copy(path, metadata),
                Found::Link => Err(io::ErrorKind::Unsupported.into()),
                Found::Gap(error) => Err(error),
            };
        }
    });
    copied
}
