//! The files that a request brings, which are put in the private working directory.

use std::collections::BTreeSet;
use std::io::{self, Read};
use std::path::{Component, Path, PathBuf};
use std::time::{Duration, SystemTime};

use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use cap_std::fs::{Dir, OpenOptions};
use serde::Deserialize;

const MAX_FILES: usize = 10_000;
const MAX_DEPTH: usize = 32;
const MAX_NAME_BYTES: usize = 255;

/// A file that code finds in its working directory. It comes back only if the code changes it.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(try_from = "Written")]
pub struct GivenFile {
    /// Relative to the working directory, with `/` between folders.
    pub path: String,
    /// What it holds.
    pub content: Content,
}

/// Where a given file's content is.
#[derive(Clone, Debug, PartialEq)]
pub enum Content {
    /// In the request.
    Data(Bytes),
    /// In a file of the host. Code gets a copy, which does not pass through the runner's memory.
    Host(PathBuf),
}

/// A file as JSON has it.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Written {
    path: String,
    data: Option<String>,
    text: Option<String>,
    host: Option<PathBuf>,
}

impl TryFrom<Written> for GivenFile {
    type Error = String;

    fn try_from(Written { path, data, text, host }: Written) -> Result<Self, String> {
        let content = match (data, text, host) {
            (Some(data), None, None) => match BASE64_STANDARD.decode(data) {
                Ok(data) => Ok(Content::Data(data.into())),
                Err(error) => Err(format!("is not base64: {error}")),
            },
            (None, Some(text), None) => Ok(Content::Data(text.into())),
            (None, None, Some(host)) => Ok(Content::Host(host)),
            _ => Err("needs one of `data`, `text` and `host`".into()),
        };
        Ok(Self { content: content.map_err(|why| refusal(&path, &why))?, path })
    }
}

impl GivenFile {
    /// The memory that it takes.
    pub(crate) fn bytes(&self) -> usize {
        self.path.len() + if let Content::Data(data) = &self.content { data.len() } else { 0 }
    }

    fn size(&self) -> Result<u64, String> {
        match &self.content {
            Content::Data(data) => Ok(data.len() as u64),
            Content::Host(host) => match host.metadata() {
                Ok(found) if found.is_file() => Ok(found.len()),
                Ok(_) => Err(format!("names {host:?}, which is not a regular file")),
                Err(error) => Err(format!("names {host:?}, which cannot be read: {error}")),
            },
        }
    }

    fn write(&self, folder: &Dir) -> io::Result<()> {
        let path = Path::new(&self.path);
        folder.create_dir_all(path.parent().unwrap_or(path))?;
        // A session may have one already, or a link or a pipe of that name.
        let _ = folder.remove_file(path);
        let mut file =
            folder.open_with(path, OpenOptions::new().write(true).create_new(true))?.into_std();
        match &self.content {
            Content::Data(data) => io::copy(&mut &data[..], &mut file)?,
            Content::Host(host) => {
                let source = std::fs::File::open(host)?;
                let size = source.metadata()?.len();
                io::copy(&mut source.take(size), &mut file)?
            }
        };
        backdate(&file)
    }
}

/// Refuses, by name, a file that could not be placed. `room` is for all of them. Blocks.
pub fn check(files: &[GivenFile], room: u64) -> Result<(), String> {
    if files.len() > MAX_FILES {
        return Err(format!("there are more than {MAX_FILES} files"));
    }
    let (mut paths, mut total) = (BTreeSet::new(), 0u64);
    for file in files {
        let refuse = |why: String| refusal(&file.path, &why);
        let path = normalise(&file.path).map_err(|why| refuse(why.into()))?;
        // In this order, what lies beneath a path comes right after it.
        let before = paths.range(..=path.clone()).next_back().filter(|it| path.starts_with(it));
        let after =
            paths.range(path.clone()..).next().filter(|it: &&PathBuf| it.starts_with(&path));
        if let Some(other) = before.or(after) {
            return Err(refuse(format!("collides with {other:?}")));
        }
        paths.insert(path);
        total = total.saturating_add(file.size().map_err(refuse)?);
        if total > room {
            return Err(refuse(format!("takes the files past scratch_bytes ({room})")));
        }
    }
    Ok(())
}

/// Blocks.
pub fn place(files: &[GivenFile], folder: &Dir) -> Result<(), String> {
    files.iter().try_for_each(|file| {
        let failed = |error| format!("the file {:?} cannot be put in place: {error}", file.path);
        file.write(folder).map_err(failed)
    })
}

fn refusal(path: &str, why: &str) -> String {
    format!("the file {:.300} {why}", format!("{path:?}"))
}

/// So that a change shows in a file's time, even one within the same tick of the clock.
fn backdate(file: &std::fs::File) -> io::Result<()> {
    file.set_modified(SystemTime::now() - Duration::from_secs(2))
}

pub(super) fn normalise(path: &str) -> Result<PathBuf, &'static str> {
    let mut normal = PathBuf::new();
    for part in Path::new(path).components() {
        match part {
            Component::Normal(name) if name.len() > MAX_NAME_BYTES => {
                return Err("has a name of more than 255 bytes");
            }
            Component::Normal(name) => normal.push(name),
            Component::CurDir => {}
            Component::ParentDir => return Err("climbs out of the working directory"),
            Component::RootDir | Component::Prefix(_) => return Err("has an absolute path"),
        }
    }
    match normal.iter().count() {
        _ if path.contains('\0') => Err("has a NUL in its path"),
        depth if depth == 0 || path.ends_with('/') || path.ends_with("/.") => Err("has no name"),
        ..=MAX_DEPTH => Ok(normal),
        _ => Err("is more than 32 folders deep"),
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, cases: 400, ..Default::default() })]

        #[test]
        fn files_that_pass_are_all_there_and_nothing_is_outside(
            paths in prop::collection::vec("/?(a|b|a-|\\.|\\.\\.)(/(a|b|\\.|\\.\\.)?){0,2}", 1..4),
        ) {
            let given = |(at, path): (usize, &String)| GivenFile { path: path.clone(), content: Content::Data(vec![at as u8].into()) };
            let files: Vec<_> = paths.iter().enumerate().map(given).collect();
            if check(&files, 100).is_ok() {
                let top = tempfile::tempdir().unwrap();
                let work = top.path().join("work");
                std::fs::create_dir(&work).unwrap();
                let folder = Dir::open_ambient_dir(&work, cap_std::ambient_authority()).unwrap();
                prop_assert_eq!(place(&files, &folder), Ok(()));
                for (at, path) in paths.iter().enumerate() {
                    prop_assert_eq!(std::fs::read(work.join(path)).unwrap(), [at as u8]);
                }
                prop_assert_eq!(top.path().read_dir().unwrap().count(), 1);
            }
        }
    }
}
