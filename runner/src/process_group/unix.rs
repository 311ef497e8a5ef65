//! A process group, controlled by signals.

use std::io;
use std::sync::atomic::{AtomicI32, Ordering};

use rustix::process::{Pid, Signal, kill_process_group};
use tokio::process::{Child, Command};

/// Dropping it kills its processes.
pub struct ProcessGroup {
    /// Zero once the group is killed, since its number may then pass to another.
    leader: AtomicI32,
}

impl ProcessGroup {
    /// Starts `command` out of reach of the terminal's Ctrl-C, which is the runner's to handle.
    pub fn spawn(command: &mut Command) -> io::Result<(Child, Self)> {
        let child = command.process_group(0).spawn()?;
        let leader = AtomicI32::new(child.id().map_or(0, u32::cast_signed));
        Ok((child, Self { leader }))
    }

    pub fn kill(&self) {
        send(self.leader.swap(0, Ordering::Relaxed), Signal::KILL);
    }

    /// Stops its processes, or lets them go on.
    pub fn pause(&self, paused: bool) {
        send(self.leader.load(Ordering::Relaxed), if paused { Signal::STOP } else { Signal::CONT });
    }

    /// Sends what Ctrl-C would.
    pub fn interrupt(&self) -> bool {
        send(self.leader.load(Ordering::Relaxed), Signal::INT);
        true
    }
}

impl Drop for ProcessGroup {
    fn drop(&mut self) {
        self.kill();
    }
}

fn send(leader: i32, signal: Signal) {
    if let Some(group) = Pid::from_raw(leader) {
        let _ = kill_process_group(group, signal);
    }
}
