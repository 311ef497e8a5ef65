//! Hears of a worker's writes from the kernel, and enters them in its journal.
//!
//! A seccomp filter holds up each call in [`CALLS`] until the runner has answered. That sees C
//! libraries as well as Python. It is bookkeeping and no boundary: Landlock still judges the call.

use std::ffi::OsStr;
use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use libc::{c_long, seccomp_notif, seccomp_notif_resp};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use tokio::io::Interest;
use tokio_util::task::AbortOnDropHandle;

use super::journal::{Intent, Journal, Refusal, Spot};
use super::trail::Trail;
use crate::worker::reactor::register;

/// Writes come in bursts, so a thread stays this long for the next one.
const LINGER: Timespec = Timespec { tv_sec: 0, tv_nsec: 2_000_000 };

/// Which arguments of a call name a path: the folder that it starts from, if any, and the text.
#[derive(Clone, Copy)]
pub struct Named(Option<usize>, usize);

/// What a call does. A number is the position of its flags.
#[derive(Clone, Copy)]
pub enum Act {
    Open(Named, usize),
    Truncate(Named),
    Rename(Named, Named, Option<usize>),
    Link(Named, Named, Option<usize>),
    Remove(Named),
}

const fn at(folder: usize) -> Named {
    Named(Some(folder), folder + 1)
}

/// Every allowed call through which a file can come to be written or removed.
pub const CALLS: &[(c_long, Act)] = &[
    (libc::SYS_openat, Act::Open(at(0), 2)),
    (libc::SYS_truncate, Act::Truncate(Named(None, 0))),
    (libc::SYS_renameat, Act::Rename(at(0), at(2), None)),
    (libc::SYS_renameat2, Act::Rename(at(0), at(2), Some(4))),
    (libc::SYS_linkat, Act::Link(at(0), at(2), Some(4))),
    (libc::SYS_unlinkat, Act::Remove(at(0))),
    #[cfg(target_arch = "x86_64")]
    (libc::SYS_open, Act::Open(Named(None, 0), 1)),
    #[cfg(target_arch = "x86_64")]
    (libc::SYS_rename, Act::Rename(Named(None, 0), Named(None, 1), None)),
    #[cfg(target_arch = "x86_64")]
    (libc::SYS_link, Act::Link(Named(None, 0), Named(None, 1), None)),
    #[cfg(target_arch = "x86_64")]
    (libc::SYS_unlink, Act::Remove(Named(None, 0))),
    #[cfg(target_arch = "x86_64")]
    (libc::SYS_rmdir, Act::Remove(Named(None, 0))),
];

/// The kernel's reports on one worker.
pub struct Watch {
    pub listener: Arc<OwnedFd>,
    /// The worker's `/proc/PID/mem`, where the paths are.
    pub memory: File,
    /// The real path, in the worker's own view, of each read-write mount.
    pub tops: Vec<PathBuf>,
}

impl Watch {
    /// Answers the worker until the handle is dropped. No thread is used while it writes nothing.
    pub fn start(self, journal: Arc<Mutex<Journal>>) -> AbortOnDropHandle<Option<()>> {
        let watch = Arc::new(self);
        AbortOnDropHandle::new(tokio::spawn(async move {
            loop {
                // Registered only while idle, or each call would wake the serving thread too.
                let idle = register(watch.listener.clone(), Interest::READABLE).ok()?;
                if idle.readable().await.ok()?.ready().is_read_closed() {
                    return None;
                }
                drop(idle);
                let (watch, journal) = (watch.clone(), journal.clone());
                let burst = move || while watch.answer_next(&journal).is_some() {};
                tokio::task::spawn_blocking(burst).await.ok()?;
            }
        }))
    }

    fn answer_next(&self, journal: &Mutex<Journal>) -> Option<()> {
        let mut waiting = [PollFd::new(&self.listener, PollFlags::IN)];
        poll(&mut waiting, Some(&LINGER)).ok()?;
        waiting[0].revents().contains(PollFlags::IN).then_some(())?;
        let listener = self.listener.as_raw_fd();
        // SAFETY: the structure holds only numbers, and the kernel fills exactly one of it.
        let call = unsafe {
            let mut call: seccomp_notif = std::mem::zeroed();
            let received = libc::ioctl(listener, libc::SECCOMP_IOCTL_NOTIF_RECV, &raw mut call);
            (received == 0).then_some(call)?
        };
        let mut answer = seccomp_notif_resp { id: call.id, val: 0, error: 0, flags: 0 };
        match self.note(&call, &mut journal.lock().expect("not poisoned")) {
            Ok(()) => answer.flags = libc::SECCOMP_USER_NOTIF_FLAG_CONTINUE as u32,
            Err(error) => answer.error = -error.raw_os_error().unwrap_or(libc::EIO),
        }
        // SAFETY: the kernel reads one such structure. It fails only if the caller has died.
        unsafe { libc::ioctl(listener, libc::SECCOMP_IOCTL_NOTIF_SEND, &raw mut answer) };
        Some(())
    }

    /// An error is the one that the call fails with.
    fn note(&self, call: &seccomp_notif, journal: &mut Journal) -> io::Result<()> {
        let act = CALLS.iter().find(|(number, _)| *number == c_long::from(call.data.nr));
        let Some((_, act)) = act.filter(|_| !journal.is_closed) else {
            return Err(io::Error::from_raw_os_error(libc::EPERM));
        };
        let has =
            |at: Option<usize>, flag| at.is_some_and(|at| call.data.args[at] as i32 & flag != 0);
        let spot = |named, follow| self.locate(call, named, follow);
        let note = |journal: &mut Journal, spot: Option<Spot>, intent| {
            spot.map_or(Ok(()), |spot| journal.note(&spot, intent))
        };
        let noted = match *act {
            Act::Open(path, flags) => {
                let intent = match () {
                    () if has(Some(flags), libc::O_TRUNC) => Intent::Replace,
                    () if has(Some(flags), libc::O_APPEND) => Intent::Append,
                    () => Intent::Edit,
                };
                note(journal, spot(path, true)?, intent)
            }
            Act::Truncate(path) => note(journal, spot(path, true)?, Intent::Edit),
            Act::Remove(path) => note(journal, spot(path, false)?, Intent::Replace),
            Act::Link(from, to, flags) => {
                let from = spot(from, has(flags, libc::AT_SYMLINK_FOLLOW))?;
                let to = spot(to, false)?;
                let linked = from.map_or(Ok(()), |from| journal.note_new_name(&from, to.as_ref()));
                linked.and_then(|()| note(journal, to, Intent::Edit))
            }
            Act::Rename(from, to, flags) => {
                let (from, to) = (spot(from, false)?, spot(to, false)?);
                let moved = from.as_ref().map_or(Ok(()), |at| journal.note_move(at, to.as_ref()));
                moved.and_then(|()| match to {
                    Some(to) if has(flags, libc::RENAME_EXCHANGE as i32) => {
                        journal.note_move(&to, from.as_ref())
                    }
                    to => note(journal, to, Intent::Replace),
                })
            }
        };
        noted.map_err(|refusal| {
            io::Error::from_raw_os_error(match refusal {
                Refusal::Untracked => libc::EDQUOT,
                Refusal::MovesLink => libc::EACCES,
            })
        })
    }

    /// Where a call's path leads, if that is in a read-write mount.
    fn locate(&self, call: &seccomp_notif, named: Named, follow: bool) -> io::Result<Option<Spot>> {
        let Named(folder, text) = named;
        let mut path = self.read_path(call.data.args[text])?;
        let process = PathBuf::from(format!("/proc/{}", call.pid));
        if path.is_relative() {
            let start = match folder.map(|at| call.data.args[at] as i32) {
                None | Some(libc::AT_FDCWD) => process.join("cwd").read_link()?,
                Some(descriptor) => process.join(format!("fd/{descriptor}")).read_link()?,
            };
            path = start.join(path);
        }
        let last = path.file_name().filter(|_| !follow);
        let above = last.and(path.parent()).unwrap_or(&path);
        let mut too_long = None;
        let mut real = Trail::by(above, &mut |step| {
            if step == Path::new("/proc/self") || step == Path::new("/proc/thread-self") {
                return Some(process.clone());
            }
            match process.join("root").join(step.strip_prefix("/").ok()?).read_link() {
                Err(error) if error.raw_os_error() == Some(libc::ENAMETOOLONG) => {
                    too_long = Some(error);
                    None
                }
                target => target.ok(),
            }
        })
        .end;
        real.extend(last);
        let within = |(index, top)| Some((index, real.strip_prefix(top).ok()?.to_owned()));
        too_long.map_or_else(|| Ok(self.tops.iter().enumerate().find_map(within)), Err)
    }

    fn read_path(&self, address: u64) -> io::Result<PathBuf> {
        let mut text = [0; libc::PATH_MAX as usize];
        let read = self.memory.read_at(&mut text, address);
        let read = read.map_err(|_| io::Error::from_raw_os_error(libc::EFAULT))?;
        match memchr::memchr(0, &text[..read]) {
            Some(end) => Ok(OsStr::from_bytes(&text[..end]).into()),
            None => Err(io::Error::from_raw_os_error(libc::ENAMETOOLONG)),
        }
    }
}
