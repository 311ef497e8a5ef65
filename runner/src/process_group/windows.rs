//! A job object. Windows ends its processes when the last handle to it closes, so they end with
//! the runner however that ends.

use std::io;
use std::os::windows::io::{AsRawHandle, HandleOrNull, OwnedHandle};
use std::ptr::{null, null_mut};
use std::sync::Mutex;

use tokio::process::{Child, Command};
use windows_sys::Win32::Foundation::{HANDLE, NTSTATUS};
use windows_sys::Win32::System::JobObjects::{
    AssignProcessToJobObject, CreateJobObjectW, IsProcessInJob,
    JOB_OBJECT_LIMIT_DIE_ON_UNHANDLED_EXCEPTION, JOB_OBJECT_LIMIT_JOB_MEMORY,
    JOB_OBJECT_LIMIT_KILL_ON_JOB_CLOSE, JOBOBJECT_EXTENDED_LIMIT_INFORMATION,
    JobObjectBasicProcessIdList, JobObjectExtendedLimitInformation, QueryInformationJobObject,
    SetInformationJobObject, TerminateJobObject,
};
use windows_sys::Win32::System::Threading::{
    CREATE_NO_WINDOW, CREATE_SUSPENDED, OpenProcess, PROCESS_QUERY_INFORMATION,
    PROCESS_SUSPEND_RESUME,
};

// Win32 can only stop one thread at a time. Every NT since XP has these, which take a process.
#[link(name = "ntdll", kind = "raw-dylib")]
unsafe extern "system" {
    fn NtSuspendProcess(process: HANDLE) -> NTSTATUS;
    fn NtResumeProcess(process: HANDLE) -> NTSTATUS;
}

/// Dropping it kills its processes.
pub struct ProcessGroup {
    job: OwnedHandle,
    /// Windows counts suspensions, so each of these is to be resumed exactly once.
    suspended: Mutex<Vec<OwnedHandle>>,
}

/// `JOBOBJECT_BASIC_PROCESS_ID_LIST`, with room for its list.
#[repr(C)]
struct Members {
    assigned: u32,
    listed: u32,
    ids: [usize; 256],
}

impl ProcessGroup {
    /// Starts `command` out of reach of the console's Ctrl-C, which is the runner's to handle.
    pub fn spawn(command: &mut Command) -> io::Result<(Child, Self)> {
        // SAFETY: both arguments are optional, and the result is a new handle or null.
        let job = unsafe { HandleOrNull::from_raw_handle(CreateJobObjectW(null(), null())) };
        let job = job.try_into().map_err(|_| io::Error::last_os_error())?;
        let group = Self { job, suspended: Mutex::default() };
        group.set_limits(None)?;
        // It joins before it runs, as a virtual environment's `python.exe` starts a child at once.
        let child = command
            .creation_flags(CREATE_SUSPENDED | CREATE_NO_WINDOW)
            .kill_on_drop(true)
            .spawn()?;
        let process = child.raw_handle().expect("not waited for");
        // SAFETY: `group` and `child` keep both handles open.
        check(unsafe { AssignProcessToJobObject(group.job.as_raw_handle(), process) })?;
        // SAFETY: as above.
        match unsafe { NtResumeProcess(process) } {
            0.. => Ok((child, group)),
            status => Err(io::Error::other(format!("cannot resume it: status {status:#x}"))),
        }
    }

    pub fn kill(&self) {
        // SAFETY: the handle is open.
        unsafe { TerminateJobObject(self.job.as_raw_handle(), 1) };
    }

    /// Stops its processes, or lets them go on.
    pub fn pause(&self, paused: bool) {
        let mut suspended = self.suspended.lock().expect("not poisoned");
        if !paused {
            for process in suspended.drain(..) {
                // SAFETY: the handle is open.
                unsafe { NtResumeProcess(process.as_raw_handle()) };
            }
        } else if suspended.is_empty() {
            *suspended = self.members();
            // SAFETY: the handle is open.
            suspended.retain(|process| unsafe { NtSuspendProcess(process.as_raw_handle()) } >= 0);
        }
    }

    /// Does nothing: Ctrl-C reaches only processes that share the sender's console.
    pub fn interrupt(&self) -> bool {
        false
    }

    /// Lets its processes together commit `bytes` more than they have needed so far.
    pub fn limit_memory(&self, bytes: u64) -> io::Result<()> {
        let mut found = JOBOBJECT_EXTENDED_LIMIT_INFORMATION::default();
        // SAFETY: that class of information fills this structure.
        unsafe { self.query(JobObjectExtendedLimitInformation, &mut found) }?;
        let bytes = usize::try_from(bytes).unwrap_or(usize::MAX);
        self.set_limits(Some(bytes.saturating_add(found.PeakJobMemoryUsed)))
    }

    fn set_limits(&self, memory: Option<usize>) -> io::Result<()> {
        let mut limits = JOBOBJECT_EXTENDED_LIMIT_INFORMATION::default();
        // Without the second flag, a crash would wait on a dialog box.
        limits.BasicLimitInformation.LimitFlags = JOB_OBJECT_LIMIT_KILL_ON_JOB_CLOSE
            | JOB_OBJECT_LIMIT_DIE_ON_UNHANDLED_EXCEPTION
            | memory.map_or(0, |_| JOB_OBJECT_LIMIT_JOB_MEMORY);
        limits.JobMemoryLimit = memory.unwrap_or(0);
        let (job, class) = (self.job.as_raw_handle(), JobObjectExtendedLimitInformation);
        let size = size_of_val(&limits) as u32;
        // SAFETY: the handle is open, and the structure is the one for that class.
        check(unsafe { SetInformationJobObject(job, class, (&raw const limits).cast(), size) })
    }

    fn members(&self) -> Vec<OwnedHandle> {
        let mut members = Members { assigned: 0, listed: 0, ids: [0; _] };
        // SAFETY: that class of information fills this structure, as far as it has room.
        let _ = unsafe { self.query(JobObjectBasicProcessIdList, &mut members) };
        let ids = members.ids.iter().take(members.listed as usize);
        ids.filter_map(|id| self.open_member(*id as u32)).collect()
    }

    /// `None` if the process has ended, even if another has its number now.
    fn open_member(&self, id: u32) -> Option<OwnedHandle> {
        let access = PROCESS_SUSPEND_RESUME | PROCESS_QUERY_INFORMATION;
        // SAFETY: the result is a new handle or null.
        let process = unsafe { HandleOrNull::from_raw_handle(OpenProcess(access, 0, id)) };
        let (process, mut is_member) = (OwnedHandle::try_from(process).ok()?, 0);
        // SAFETY: both handles are open.
        unsafe {
            IsProcessInJob(process.as_raw_handle(), self.job.as_raw_handle(), &mut is_member)
        };
        (is_member != 0).then_some(process)
    }

    /// # Safety
    /// `T` must be the structure that Windows documents for `class`.
    unsafe fn query<T>(&self, class: i32, found: &mut T) -> io::Result<()> {
        let (job, size) = (self.job.as_raw_handle(), size_of::<T>() as u32);
        let found = std::ptr::from_mut(found).cast();
        // SAFETY: the handle is open, and no more than `size` bytes are written.
        check(unsafe { QueryInformationJobObject(job, class, found, size, null_mut()) })
    }
}

fn check(succeeded: i32) -> io::Result<()> {
    if succeeded == 0 { Err(io::Error::last_os_error()) } else { Ok(()) }
}
