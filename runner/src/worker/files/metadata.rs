//! Changes modes and times for a worker under Landlock alone, within what it may write.

use std::os::fd::{AsRawFd, OwnedFd};
use std::path::{Path, PathBuf};

use rustix::fs::{self, AtFlags, CWD, FileType, Mode, OFlags, ResolveFlags, Timespec, Timestamps};
use rustix::io::{Errno, Result};

use super::mounts::Mounts;
use super::scratch::Scratch;
use crate::descriptors::patiently;
use crate::worker::protocol::Service;

const NANOSECONDS: i64 = 1_000_000_000;

/// Returns an error number, or 0. Blocks.
pub fn change_metadata(
    pid: Option<u32>,
    scratch: Option<&Scratch>,
    mounts: &Mounts,
    request: Service,
) -> i32 {
    let Service::Metadata { descriptor, path, mode, times } = request else {
        return libc::EINVAL;
    };
    let changed = named(pid, descriptor, path)
        .map_err(std::io::Error::from)
        .and_then(|path| patiently(|| Ok(open_if_writable(scratch, mounts, &path)?)))
        .and_then(|file| Ok(apply(&file, mode, times)?));
    changed.err().map_or(0, |error| error.raw_os_error().unwrap_or(libc::EIO))
}

fn named(pid: Option<u32>, descriptor: Option<u32>, path: Option<PathBuf>) -> Result<PathBuf> {
    let Some(descriptor) = descriptor else { return path.ok_or(Errno::INVAL) };
    let pid = pid.ok_or(Errno::BADF)?;
    let mut base =
        std::fs::read_link(format!("/proc/{pid}/fd/{descriptor}")).or(Err(Errno::BADF))?;
    base.extend(path);
    Ok(base)
}

/// The name is only a claim: the kernel resolves it beneath a writable place, through no link.
fn open_if_writable(scratch: Option<&Scratch>, mounts: &Mounts, path: &Path) -> Result<OwnedFd> {
    let own = scratch.iter().flat_map(|scratch| [scratch.work(), scratch.tmp()]);
    let mounted = mounts.all.iter().filter(|mount| mount.writable).map(|mount| mount.host.clone());
    let place = own.chain(mounted).find(|place| path.starts_with(place)).ok_or(Errno::PERM)?;
    let flags = OFlags::PATH | OFlags::CLOEXEC;
    let top = fs::openat2(CWD, &place, flags, Mode::empty(), ResolveFlags::NO_SYMLINKS)?;
    match path.strip_prefix(&place).or(Err(Errno::PERM))? {
        beneath if beneath.as_os_str().is_empty() => Ok(top),
        beneath => {
            let within = ResolveFlags::BENEATH | ResolveFlags::NO_SYMLINKS;
            fs::openat2(&top, beneath, flags, Mode::empty(), within)
        }
    }
}

fn apply(file: &OwnedFd, mode: Option<u32>, times: Option<[i64; 2]>) -> Result<()> {
    let found = fs::fstat(file)?;
    let is_folder = FileType::from_raw_mode(found.st_mode).is_dir();
    let raises_privilege = mode.is_some_and(|mode| mode & 0o6000 != 0) && !is_folder;
    // A runner that is root could do more than its worker.
    if found.st_uid != rustix::process::geteuid().as_raw() || raises_privilege {
        return Err(Errno::PERM);
    }
    let opened = format!("/proc/self/fd/{}", file.as_raw_fd());
    if let Some(mode) = mode {
        fs::chmod(&opened, Mode::from_raw_mode(mode))?;
    }
    if let Some([last_access, last_modification]) = times.map(|times| times.map(timespec)) {
        fs::utimensat(
            CWD,
            &opened,
            &Timestamps { last_access, last_modification },
            AtFlags::empty(),
        )?;
    }
    Ok(())
}

fn timespec(nanoseconds: i64) -> Timespec {
    Timespec {
        tv_sec: nanoseconds.div_euclid(NANOSECONDS),
        tv_nsec: nanoseconds.rem_euclid(NANOSECONDS),
    }
}
