//! Asks Linux whether some program is still writing a file.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::mem::MaybeUninit;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use rustix::fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags};

/// A lease gives the exact answer, but only to a file's owner or to root. For other files, a write
/// that no close has followed counts instead.
#[derive(Default)]
pub struct Writers {
    events: Option<OwnedFd>,
    watched: BTreeMap<PathBuf, Watched>,
}

#[derive(Default)]
struct Watched {
    /// The folder's watch sees a new file from its first write. The file's own is for one that is
    /// mounted by itself, as into a container.
    folder: Option<(i32, OsString)>,
    file: Option<i32>,
    unclosed: bool,
}

impl Writers {
    /// To be called before the writes that should be noticed, and again when the file is replaced.
    pub fn follow(&mut self, path: &Path) {
        if lease_shows_writer(path).is_none() {
            self.listen(path);
        }
    }

    pub(super) fn listen(&mut self, path: &Path) {
        let open = || inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK).ok();
        self.events = self.events.take().or_else(open);
        let Some(events) = &self.events else { return };
        let flags = WatchFlags::MODIFY | WatchFlags::CLOSE_WRITE | WatchFlags::MOVED_TO;
        let watch = |path: &Path| inotify::add_watch(events, path, flags).ok();
        let real = path.canonicalize().unwrap_or_else(|_| path.into());
        let watched = self.watched.entry(path.into()).or_default();
        let folder = real.parent().and_then(watch).zip(real.file_name().map(Into::into));
        // A link that now leads elsewhere has left the old file's writer behind.
        watched.unclosed &= folder == watched.folder;
        (watched.folder, watched.file) = (folder, watch(&real));
    }

    /// Reads what has happened. To be called often, since the kernel's queue is bounded.
    pub fn catch_up(&mut self) {
        let Some(events) = &self.events else { return };
        let mut buffer = [MaybeUninit::uninit(); 4096];
        let mut reader = inotify::Reader::new(events, &mut buffer);
        while let Ok(event) = reader.next() {
            let name = event.file_name().map(|name| name.to_bytes());
            for Watched { folder, file, unclosed } in self.watched.values_mut() {
                let by_folder =
                    folder.as_ref().map(|(watch, name)| (*watch, Some(name.as_bytes())));
                if *file == Some(event.wd())
                    || by_folder == Some((event.wd(), name))
                    || event.events().contains(ReadFlags::QUEUE_OVERFLOW)
                {
                    *unclosed = event.events().contains(ReadFlags::MODIFY);
                }
            }
        }
    }

    pub fn is_open(&self, path: &Path) -> bool {
        lease_shows_writer(path).unwrap_or_else(|| self.is_unclosed(path))
    }

    pub(super) fn is_unclosed(&self, path: &Path) -> bool {
        self.watched.get(path).is_some_and(|watched| watched.unclosed)
    }
}

/// The kernel grants a read lease only if no process has the file open for writing.
fn lease_shows_writer(path: &Path) -> Option<bool> {
    const F_SETSIG: libc::c_int = 10;
    /// By statfs(2). These refuse a lease whenever they hold no delegation from their server.
    const NFS_AND_SMB: [u32; 3] = [0x6969, 0xff53_4d42, 0xfe53_4d42];

    if NFS_AND_SMB.contains(&(rustix::fs::statfs(path).ok()?.f_type as u32)) {
        return None;
    }
    let file =
        std::fs::File::options().read(true).custom_flags(libc::O_NONBLOCK).open(path).ok()?;
    // SAFETY: these commands take an integer, and `file` keeps the descriptor open.
    let control =
        |command, value: libc::c_int| unsafe { libc::fcntl(file.as_raw_fd(), command, value) };
    // A writer who comes while we hold the lease raises a signal. SIGIO would end the process;
    // SIGURG is ignored.
    if control(F_SETSIG, libc::SIGURG) != 0 {
        return None;
    }
    if control(libc::F_SETLEASE, libc::F_RDLCK) != 0 {
        let refusal = std::io::Error::last_os_error().kind();
        return (refusal == std::io::ErrorKind::WouldBlock).then_some(true);
    }
    control(libc::F_SETLEASE, libc::F_UNLCK);
    Some(false)
}
