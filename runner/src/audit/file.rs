//! Whole lines appended to a file that other processes share, rotate and fill.

use std::collections::{HashMap, VecDeque};
use std::fs::{self, File, OpenOptions, TryLockError};
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::record::TOOLS_REACH_BYTES;
use crate::stamp::Identity;

/// Another runner holds the lock for microseconds; one that holds it this long is stuck.
const LOCK_PATIENCE: Duration = Duration::from_secs(2);

/// Enough of a preface's start to hold its digest.
const HEAD_BYTES: usize = 128;

/// A line that must stand in the same file as those that refer to it, and not far before them.
pub(super) type Preface = Arc<[u8]>;

pub(super) struct LogFile {
    path: PathBuf,
    sync: bool,
    file: File,
    identity: Identity,
    /// The length after our last write. At any other length, the last line may be torn.
    end: u64,
    /// The disk has set blocks aside up to this offset.
    reserved: u64,
    /// Records of runs that ended while the file could not be written. No run starts until these
    /// are out, so there are never more than were under way.
    backlog: VecDeque<(Vec<u8>, Option<Preface>)>,
    /// By its head, where each preface within reach was written.
    prefaces: HashMap<Vec<u8>, Range<u64>>,
    stuck: bool,
}

impl LogFile {
    pub(super) fn open(path: PathBuf, sync: bool) -> io::Result<Self> {
        let (file, identity) = open_private(&path)?;
        let (backlog, prefaces) = Default::default();
        Ok(Self {
            path,
            sync,
            file,
            identity,
            end: 0,
            reserved: 0,
            backlog,
            prefaces,
            stuck: false,
        })
    }

    /// Makes sure that `bytes` more could be written.
    pub(super) fn make_room(&mut self, bytes: u64) -> io::Result<()> {
        self.write_backlog()?;
        let length = self.follow_rotation()?;
        check_size_limit(length + bytes)?;
        if length + bytes > self.reserved {
            reserve(&self.file, length, bytes)?;
            self.reserved = (length + bytes).next_multiple_of(512);
        }
        Ok(())
    }

    /// Writes a line now or not at all.
    pub(super) fn append(&mut self, line: &[u8], preface: Option<&Preface>) -> io::Result<()> {
        self.follow_rotation()?;
        self.lock()?;
        let introduced = preface.map_or(Ok(()), |preface| self.introduce(preface));
        let written = introduced.and_then(|()| self.append_locked(line));
        // A written line must not be reported as lost, or it would be written again.
        let _ = self.file.unlock();
        written
    }

    /// Writes a line now, or as soon as the file can be written again.
    pub(super) fn append_or_keep(
        &mut self,
        line: Vec<u8>,
        preface: Option<Preface>,
    ) -> io::Result<()> {
        self.backlog.push_back((line, preface));
        self.write_backlog()
    }

    fn write_backlog(&mut self) -> io::Result<()> {
        while let Some(kept) = self.backlog.pop_front() {
            self.append(&kept.0, kept.1.as_ref()).inspect_err(|_| self.backlog.push_front(kept))?;
        }
        Ok(())
    }

    /// Opens the path again if it names another file now, and returns that file's length.
    fn follow_rotation(&mut self) -> io::Result<u64> {
        let length = match fs::metadata(&self.path) {
            Ok(found) if Identity::of(&found) == self.identity => found.len(),
            _ => {
                (self.file, self.identity) = open_private(&self.path)?;
                (self.end, self.reserved) = (0, 0);
                self.file.metadata()?.len()
            }
        };
        if length < self.end {
            // Truncation also gives the reserved blocks back.
            (self.end, self.reserved) = (0, 0);
        }
        Ok(length)
    }

    fn lock(&mut self) -> io::Result<()> {
        let start = Instant::now();
        loop {
            match self.file.try_lock() {
                Ok(()) => break,
                Err(TryLockError::Error(error)) => return Err(error),
                Err(TryLockError::WouldBlock) if self.stuck || start.elapsed() > LOCK_PATIENCE => {
                    self.stuck = true;
                    return Err(io::Error::other("another process keeps it locked"));
                }
                Err(TryLockError::WouldBlock) => std::thread::sleep(Duration::from_micros(50)),
            }
        }
        self.stuck = false;
        Ok(())
    }

    /// Writes a preface unless it is within reach. It looks in the file, which another process may
    /// have truncated and filled again.
    fn introduce(&mut self, preface: &[u8]) -> io::Result<()> {
        let head = &preface[..preface.len().min(HEAD_BYTES)];
        let length = self.file.seek(SeekFrom::End(0))?;
        let is_near = |at: &Range<u64>| (at.end..at.end + TOOLS_REACH_BYTES).contains(&length);
        if let Some(at) = self.prefaces.get(head).filter(|at| is_near(at)) {
            let mut found = vec![0; head.len()];
            self.file.seek(SeekFrom::Start(at.start))?;
            self.file.read_exact(&mut found)?;
            if found == head {
                return Ok(());
            }
        }
        self.prefaces.retain(|_, at| is_near(at));
        self.append_locked(preface)?;
        self.prefaces.insert(head.into(), self.end - preface.len() as u64..self.end);
        Ok(())
    }

    fn append_locked(&mut self, line: &[u8]) -> io::Result<()> {
        let mut length = self.file.seek(SeekFrom::End(0))?;
        check_size_limit(length + line.len() as u64 + 1)?;
        if length != self.end && length > 0 && self.last_byte()? != b'\n' {
            // A writer died in mid-line. What it left stays, but must not swallow this record.
            self.file.write_all(b"\n")?;
            length += 1;
        }
        let written = self.file.write_all(line);
        let written = written.and_then(|()| if self.sync { self.file.sync_data() } else { Ok(()) });
        match written {
            Ok(()) => self.end = length + line.len() as u64,
            Err(_) => {
                // If this fails too, the next writer ends the torn line.
                self.file.set_len(length).ok();
                (self.end, self.reserved) = (0, 0);
            }
        }
        written
    }

    fn last_byte(&mut self) -> io::Result<u8> {
        let mut byte = [0];
        self.file.seek(SeekFrom::End(-1))?;
        self.file.read_exact(&mut byte)?;
        Ok(byte[0])
    }
}

impl Drop for LogFile {
    fn drop(&mut self) {
        if let Err(error) = self.write_backlog() {
            let records = self.backlog.len();
            tracing::error!(%error, records, "the audit log never took its last records");
        }
    }
}

fn open_private(path: &Path) -> io::Result<(File, Identity)> {
    // A pipe could stall every run, and a device keeps nothing.
    if fs::metadata(path).is_ok_and(|found| !found.is_file()) {
        return Err(io::Error::other("it is not a regular file"));
    }
    let mut options = OpenOptions::new();
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
    let file = options.read(true).append(true).create(true).open(path)?;
    let found = file.metadata()?;
    #[cfg(unix)]
    {
        use std::os::unix::fs::PermissionsExt;
        // Access for a group alone was somebody's choice; access for everyone is a careless umask.
        if found.permissions().mode() & 0o007 != 0 {
            file.set_permissions(fs::Permissions::from_mode(0o600))?;
        }
    }
    Ok((file, Identity::of(&found)))
}

/// Past `ulimit -f`, a write ends the process with a signal instead of failing.
#[cfg(unix)]
fn check_size_limit(length: u64) -> io::Result<()> {
    match rustix::process::getrlimit(rustix::process::Resource::Fsize).current {
        Some(limit) if length > limit => Err(io::ErrorKind::FileTooLarge.into()),
        _ => Ok(()),
    }
}

/// Sets blocks aside past the end, or where the file system cannot, sees that it has them free.
#[cfg(unix)]
fn reserve(file: &File, _offset: u64, bytes: u64) -> io::Result<()> {
    #[cfg(target_os = "linux")]
    match rustix::fs::fallocate(file, rustix::fs::FallocateFlags::KEEP_SIZE, _offset, bytes) {
        Err(rustix::io::Errno::OPNOTSUPP | rustix::io::Errno::NOSYS | rustix::io::Errno::INTR) => {}
        reserved => return Ok(reserved?),
    }
    let disk = rustix::fs::fstatvfs(file)?;
    match disk.f_blocks == 0 || disk.f_bavail.saturating_mul(disk.f_frsize) >= bytes {
        true => Ok(()),
        false => Err(io::ErrorKind::StorageFull.into()),
    }
}

#[cfg(not(unix))]
fn check_size_limit(_length: u64) -> io::Result<()> {
    Ok(())
}

/// Here a full disk shows at the first failed write, whose backlog then refuses further runs.
#[cfg(not(unix))]
fn reserve(_file: &File, _offset: u64, _bytes: u64) -> io::Result<()> {
    Ok(())
}

#[cfg(all(test, unix))]
mod tests {
    use std::os::unix::fs::PermissionsExt;

    use super::*;

    fn scratch() -> (tempfile::TempDir, PathBuf) {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("audit.jsonl");
        (folder, path)
    }

    #[test]
    fn a_torn_line_does_not_swallow_the_next() {
        let (_folder, path) = scratch();
        fs::write(&path, "whole\nto").unwrap();
        LogFile::open(path.clone(), true).unwrap().append(b"next\n", None).unwrap();
        assert_eq!(fs::read_to_string(path).unwrap(), "whole\nto\nnext\n");
    }

    #[test]
    fn rotation_by_renaming_or_truncating_is_followed() {
        let (folder, path) = scratch();
        let mut log = LogFile::open(path.clone(), false).unwrap();
        log.append(b"one\n", None).unwrap();
        fs::rename(&path, folder.path().join("old")).unwrap();
        log.append(b"two\n", None).unwrap();
        assert_eq!(fs::read_to_string(folder.path().join("old")).unwrap(), "one\n");
        assert_eq!(fs::read_to_string(&path).unwrap(), "two\n");
        fs::write(&path, "").unwrap();
        log.append(b"three\n", None).unwrap();
        assert_eq!(fs::read_to_string(&path).unwrap(), "three\n");
    }

    #[test]
    fn a_preface_is_written_once_in_each_file_and_again_when_out_of_reach() {
        let (_folder, path) = scratch();
        let mut log = LogFile::open(path.clone(), false).unwrap();
        let preface = Preface::from(&b"tools\n"[..]);
        let mut twice_after = |change: &dyn Fn()| {
            change();
            (0..2).for_each(|_| log.append(b"run\n", Some(&preface)).unwrap());
            fs::read_to_string(&path).unwrap()
        };
        assert_eq!(twice_after(&|| ()), "tools\nrun\nrun\n");
        assert_eq!(twice_after(&|| fs::remove_file(&path).unwrap()), "tools\nrun\nrun\n");
        // Truncated, and grown again by another writer.
        let others = "another runner's line\n";
        let text = twice_after(&|| fs::write(&path, others).unwrap());
        assert_eq!(text, format!("{others}tools\nrun\nrun\n"));
        let file = File::options().write(true).open(&path).unwrap();
        let text = twice_after(&|| file.set_len(2 * TOOLS_REACH_BYTES).unwrap());
        assert!(text.ends_with("\0\ntools\nrun\nrun\n"));
    }

    #[test]
    fn a_record_that_cannot_be_written_is_kept_and_stops_further_runs() {
        let (_folder, path) = scratch();
        let mut log = LogFile::open(path.clone(), false).unwrap();
        fs::remove_file(&path).unwrap();
        fs::create_dir(&path).unwrap();
        assert!(log.append_or_keep(b"kept\n".to_vec(), None).is_err());
        assert!(log.make_room(1).is_err());
        fs::remove_dir(&path).unwrap();
        log.make_room(1).unwrap();
        assert_eq!(fs::read_to_string(path).unwrap(), "kept\n");
    }

    #[test]
    fn the_file_is_private_unless_a_group_was_chosen() {
        for (before, after) in [(None, 0o600), (Some(0o644), 0o600), (Some(0o640), 0o640)] {
            let (_folder, path) = scratch();
            if let Some(mode) = before {
                File::create(&path)
                    .unwrap()
                    .set_permissions(PermissionsExt::from_mode(mode))
                    .unwrap();
            }
            LogFile::open(path.clone(), false).unwrap();
            assert_eq!(fs::metadata(path).unwrap().permissions().mode() & 0o777, after);
        }
    }

    #[test]
    fn writers_do_not_mix_their_lines() {
        let (_folder, path) = scratch();
        let line = |letter: &str| format!("{}\n", letter.repeat(20_000));
        std::thread::scope(|scope| {
            for letter in ["a", "b", "c"] {
                let mut log = LogFile::open(path.clone(), false).unwrap();
                scope.spawn(move || {
                    (0..100).for_each(|_| log.append(line(letter).as_bytes(), None).unwrap())
                });
            }
        });
        let text = fs::read_to_string(path).unwrap();
        assert_eq!(text.lines().count(), 300);
        assert!(text.split_inclusive('\n').all(|written| written == line(&written[..1])));
    }
}
