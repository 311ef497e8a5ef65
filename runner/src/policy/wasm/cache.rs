//! Compiled components on disk. They are native code, so the folder is private to the user.
//!
//! The cache is only ever a saving: whatever goes wrong with it, the component is compiled.

use std::fs::{self, File};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use wasmtime::Engine;

const MAX_BYTES: u64 = 512 << 20;
const MAX_FILES: usize = 256;
/// An entry's time of last use is kept this exactly, so that most reads write nothing.
const TOUCH_AFTER: Duration = Duration::from_secs(3600);

/// The place of one component, as compiled by one kind of engine.
pub struct Entry {
    folder: PathBuf,
    name: String,
}

impl Entry {
    pub fn new(engine: &Engine, sha256: &str) -> Option<Self> {
        let mut compiler = DefaultHasher::new();
        engine.precompile_compatibility_hash().hash(&mut compiler);
        let folder = crate::folders::cache().ok()?.join("policies");
        Some(Self { folder, name: format!("{sha256}-{:016x}", compiler.finish()) })
    }

    /// What was stored, unless it is missing or damaged.
    pub fn read(&self) -> Option<Vec<u8>> {
        let mut file = File::open(self.folder.join(&self.name)).ok()?;
        let mut bytes = Vec::new();
        file.read_to_end(&mut bytes).ok()?;
        let (artifact, sum) = bytes.split_last_chunk()?;
        if *sum != self.checksum(artifact) {
            return None;
        }
        let age = file.metadata().ok()?.modified().ok()?.elapsed();
        if age.is_ok_and(|age| age > TOUCH_AFTER) {
            _ = file.set_modified(SystemTime::now());
        }
        bytes.truncate(artifact.len());
        Some(bytes)
    }

    /// Stores atomically, and then removes the entries that were used longest ago.
    pub fn write(&self, artifact: &[u8]) -> io::Result<()> {
        fs::create_dir_all(&self.folder)?;
        let mut file = tempfile::NamedTempFile::new_in(&self.folder)?;
        file.write_all(artifact)?;
        file.write_all(&self.checksum(artifact))?;
        file.persist(self.folder.join(&self.name))?;
        evict(&self.folder, MAX_FILES, MAX_BYTES)
    }

    /// Guards against accidents, a file under another's name among them; the folder's mode guards
    /// against other users.
    fn checksum(&self, artifact: &[u8]) -> [u8; 4] {
        let mut sum = crc32fast::Hasher::new();
        sum.update(self.name.as_bytes());
        sum.update(artifact);
        sum.finalize().to_le_bytes()
    }
}

fn evict(folder: &Path, max_files: usize, max_bytes: u64) -> io::Result<()> {
    let described = fs::read_dir(folder)?.filter_map(|entry| {
        let entry = entry.ok()?;
        let metadata = entry.metadata().ok()?;
        Some((metadata.modified().ok()?, metadata.len(), entry.path()))
    });
    let mut files: Vec<_> = described.collect();
    files.sort_unstable();
    let mut bytes = 0;
    for (newer, (_, size, path)) in files.iter().rev().enumerate() {
        bytes += size;
        if newer >= max_files || (newer > 0 && bytes > max_bytes) {
            _ = fs::remove_file(path);
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_damaged_or_misplaced_entry_is_a_miss() {
        let folder = tempfile::tempdir().unwrap();
        let entry = |name: &str| Entry { folder: folder.path().into(), name: name.into() };
        entry("a").write(b"native code").unwrap();
        assert_eq!(entry("a").read().unwrap(), b"native code");

        let path = folder.path().join("a");
        let whole = fs::read(&path).unwrap();
        fs::write(folder.path().join("b"), &whole).unwrap();
        assert_eq!(entry("b").read(), None);
        for at in 0..whole.len() {
            let mut flipped = whole.clone();
            flipped[at] ^= 1;
            for damaged in [&flipped, &whole[..at]] {
                fs::write(&path, damaged).unwrap();
                assert_eq!(entry("a").read(), None);
            }
        }
    }

    #[test]
    fn eviction_keeps_the_newest_within_both_limits() {
        let folder = tempfile::tempdir().unwrap();
        for age in 0..5 {
            let mut file = File::create(folder.path().join(age.to_string())).unwrap();
            file.write_all(&[0; 10]).unwrap();
            file.set_modified(SystemTime::now() - Duration::from_secs(age * 60)).unwrap();
        }
        let left = |max_files, max_bytes| {
            evict(folder.path(), max_files, max_bytes).unwrap();
            (0..5).filter(|age| folder.path().join(age.to_string()).exists()).collect::<Vec<_>>()
        };
        assert_eq!(left(4, 1000), [0, 1, 2, 3]);
        assert_eq!(left(4, 25), [0, 1]);
        assert_eq!(left(4, 5), [0]);
    }
}
