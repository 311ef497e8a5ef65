//! Child processes that get only their own environment and do not outlive their use.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::{ExitStatus, Stdio};

use anyhow::{Context, Result, ensure};
use tokio::io::AsyncReadExt;
use tokio::process::{Child, ChildStderr, ChildStdin, ChildStdout};

use super::secrets::Secrets;
use crate::config::{Config, Env};
use crate::process_group::ProcessGroup;

/// How much of the end of standard error a message quotes.
const QUOTED_BYTES: usize = 2000;
/// Shorter values, such as `LANG=C`, would mask ordinary words.
const SHORTEST_SECRET: usize = 8;

/// A program as it will be started.
pub struct Program {
    path: PathBuf,
    arguments: Vec<String>,
    variables: Vec<(String, OsString)>,
    folder: PathBuf,
    /// The values passed on from the runner's environment.
    pub secrets: Secrets,
}

/// A running program. Dropping it kills its whole process group.
pub struct Process {
    /// Dropped first, while the child still holds the group's number.
    group: ProcessGroup,
    child: Child,
}

/// A process's standard streams.
pub struct Pipes {
    pub stdin: ChildStdin,
    pub stdout: ChildStdout,
    pub stderr: ChildStderr,
}

/// Where a program starts: `given`, relative to the configuration's folder.
pub fn start_folder(config: &Config, given: &Option<PathBuf>) -> PathBuf {
    let base = config.file.as_deref().and_then(Path::parent).unwrap_or(Path::new(""));
    let folder = base.join(given.as_deref().unwrap_or(Path::new(".")));
    std::path::absolute(&folder).unwrap_or(folder)
}

impl Program {
    pub fn new(argv: &[String], env: &Env, folder: PathBuf) -> Result<Self> {
        let (name, arguments) = argv.split_first().context("`argv` must name a program")?;
        ensure!(folder.is_dir(), "the working directory {folder:?} is not a folder");
        let path = locate(name, &folder).with_context(|| {
            format!("{name:?} is no executable file, on PATH or relative to {folder:?}")
        })?;
        let from_host = |name: &str| Some((name.to_owned(), std::env::var_os(name)?));
        let mut secrets = Secrets::default();
        let mut variables: Vec<_> = env.pass.iter().filter_map(|name| from_host(name)).collect();
        for (_, value) in variables.iter().filter(|(_, value)| value.len() >= SHORTEST_SECRET) {
            secrets.add(&value.to_string_lossy());
        }
        // Few programs start on Windows without it.
        variables.extend(from_host("SYSTEMROOT").filter(|_| cfg!(windows)));
        variables.extend(env.set.iter().map(|(name, value)| (name.clone(), value.into())));
        Ok(Self { path, arguments: arguments.to_vec(), variables, folder, secrets })
    }

    /// The program, and the arguments that name files.
    pub fn files(argv: &[String], folder: &Path) -> Vec<PathBuf> {
        let program = argv.first().and_then(|name| locate(name, folder));
        let named = argv.iter().skip(1).map(|argument| folder.join(argument));
        program.into_iter().chain(named.filter(|path| path.is_file())).collect()
    }

    /// `told` are variables for this one process, which take the place of any configured ones.
    pub fn spawn(&self, told: Vec<(&str, String)>) -> Result<(Process, Pipes), String> {
        let mut command = tokio::process::Command::new(&self.path);
        command.args(&self.arguments).current_dir(&self.folder).kill_on_drop(true);
        command.env_clear().envs(self.variables.iter().map(|(name, value)| (name, value)));
        command.envs(told);
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        #[cfg(unix)]
        crate::descriptors::restore_limit(&mut command);
        #[cfg(target_os = "linux")]
        {
            use rustix::process::{Signal, set_parent_process_death_signal};
            // SAFETY: between fork and exec this makes one system call and allocates nothing.
            unsafe {
                command.pre_exec(|| Ok(set_parent_process_death_signal(Some(Signal::KILL))?));
            }
        }
        let started = ProcessGroup::spawn(&mut command);
        let (mut child, group) = started.map_err(|error| match error.kind() {
            std::io::ErrorKind::NotFound if self.path.is_file() => {
                "cannot start the program: its #! line names no interpreter, or ends in CRLF".into()
            }
            _ => format!("cannot start the program: {error}"),
        })?;
        let pipes = Pipes {
            stdin: child.stdin.take().expect("piped"),
            stdout: child.stdout.take().expect("piped"),
            stderr: child.stderr.take().expect("piped"),
        };
        Ok((Process { child, group }, pipes))
    }

    /// Reads standard error to its end, and returns the last of it, without credentials.
    pub async fn last_words(&self, mut stderr: ChildStderr) -> String {
        let margin = self.secrets.longest();
        let (mut tail, mut block, mut cut) = (Vec::new(), vec![0; 8192], false);
        while let Ok(read @ 1..) = stderr.read(&mut block).await {
            tail.extend(&block[..read]);
            if tail.len() > 2 * (QUOTED_BYTES + margin) {
                tail = self.secrets.mask_bytes(&tail);
                tail.drain(..tail.len().saturating_sub(QUOTED_BYTES + margin));
                cut = true;
            }
        }
        let text = String::from_utf8_lossy(&self.secrets.mask_bytes(&tail)).trim().to_owned();
        // A filter would not know the end of a secret that the cut has split.
        let whole = text.split_once('\n').map_or(&*text, |(_, lines)| lines);
        if cut { format!("...{whole}") } else { text }
    }
}

fn locate(name: &str, folder: &Path) -> Option<PathBuf> {
    which::which_in(name, std::env::var_os("PATH"), folder).ok()
}

impl Process {
    /// Waits for the program, then kills what it left running, which may hold its pipes open.
    pub async fn wait(&mut self) -> Result<ExitStatus, String> {
        let status = self.child.wait().await;
        self.kill();
        status.map_err(|error| format!("cannot wait for the program: {error}"))
    }

    pub fn kill(&mut self) {
        self.group.kill();
        let _ = self.child.start_kill();
    }
}

/// Adds what a program printed to standard error, if anything, to a message about it.
pub fn quoting(message: String, last_words: &str) -> String {
    if last_words.is_empty() { message } else { format!("{message}: {last_words}") }
}
