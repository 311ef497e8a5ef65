//! The configured mounts, checked so that none is missing, ambiguous or a way into the runner.

use std::collections::BTreeSet;
use std::path::{Component, Path, PathBuf};
use std::sync::{Arc, Mutex};

use anyhow::{Context, Result, bail, ensure};
use cap_std::fs::Dir;

use super::landmark::Landmark;
use super::overlay;
use super::scratch::{Scratch, ScratchRoot};
use super::trail::{Seen, Trail, overlap};
use crate::config::{self, Access, Config};

/// The private working directory, where there is a private root.
pub const OUTPUT: &str = "/output";

const MAX_MOUNTS: usize = 256;
/// Through these the kernel shows processes and devices.
const KERNEL_FOLDERS: [&str; 2] = ["/proc", "/sys"];

/// One checked mount.
pub struct Mount {
    /// Its real location.
    pub host: PathBuf,
    /// Where a private root shows it, normalised.
    pub path: String,
    pub writable: bool,
    pub is_folder: bool,
    pub write_limit: Option<u64>,
    /// The mount itself, or for a file the folder that holds it. Only if writable.
    pub folder: Option<Arc<Dir>>,
    pub landmark: Landmark,
    /// For an overlay that a worker has been given, the folder that holds its copy.
    _copy: Option<Scratch>,
    given: config::Mount,
    /// The host path as it was given, made absolute, and the way from there to `host`.
    named: (PathBuf, Trail),
}

/// Mounts that a worker gets in place of those that its pool was configured with.
#[derive(Clone, Debug, PartialEq)]
pub struct View {
    pub mounts: Vec<config::Mount>,
    pub working_directory: Option<String>,
}

impl View {
    pub fn of(config: &Config) -> Self {
        Self { mounts: config.mounts.clone(), working_directory: config.working_directory.clone() }
    }
}

/// All mounts as they were when checked, and the working directory if it is in one.
#[derive(Default)]
pub struct Mounts {
    pub all: Vec<Mount>,
    working: Option<(usize, PathBuf)>,
    given_working: Option<String>,
    /// Every path that has been protected, and what it is. A later check protects them again, also
    /// from other mounts.
    protected: Arc<Mutex<BTreeSet<(&'static str, PathBuf)>>>,
}

impl Mounts {
    pub fn check(given: &[config::Mount], working_directory: Option<&str>) -> Result<Self> {
        ensure!(given.len() <= MAX_MOUNTS, "there are more than {MAX_MOUNTS} mounts");
        let mut all: Vec<Mount> = Vec::new();
        for given in given {
            let mount = Mount::check(given)
                .with_context(|| format!("mount {:?} ({:?})", given.path, given.host))?;
            if let Some(other) = all.iter().find(|other| other.clashes(&mount)) {
                bail!("{mount} overlaps {other}");
            }
            all.push(mount);
        }
        let given_working = working_directory.map(Into::into);
        let mut mounts = Self { all, given_working, ..Self::default() };
        mounts.working = match working_directory {
            Some(path) if path != OUTPUT => Some(
                mounts.folder_at(path).with_context(|| format!("working_directory {path:?}"))?,
            ),
            _ => mounts.folder_at(OUTPUT).ok(),
        };
        Ok(mounts)
    }

    /// A mount whose host path no longer leads to what was checked.
    pub fn replaced(&self) -> Option<&Mount> {
        self.all.iter().find(|mount| !mount.is_current())
    }

    /// The same mounts as they are now, if they still pass every check.
    pub fn check_again(&self) -> Result<Self> {
        let mounts = self.all.iter().map(|mount| mount.given.clone()).collect();
        self.check_other(&View { mounts, working_directory: self.given_working.clone() })
    }

    /// Other mounts, if they pass every check that these did. Blocks.
    pub fn check_other(&self, view: &View) -> Result<Self> {
        let mounts = Self::check(&view.mounts, view.working_directory.as_deref())?;
        if mounts.all.iter().any(|mount| mount.writable) {
            let protected = self.protected.lock().expect("not poisoned").clone();
            let seen = &mut Seen::default();
            protected
                .iter()
                .try_for_each(|(what, path)| mounts.refuse_to_cover(what, path, seen))?;
        }
        Ok(Self { protected: self.protected.clone(), ..mounts })
    }

    pub fn has_overlays(&self) -> bool {
        self.all.iter().any(Mount::is_overlay)
    }

    /// Replaces each overlay with a copy that one worker may write up to `most` bytes to. Blocks.
    pub fn copy_overlays(&mut self, root: &Arc<ScratchRoot>, most: u64) -> Result<()> {
        for mount in self.all.iter_mut().filter(|mount| mount.is_overlay()) {
            let copy = root.scratch()?;
            let host = copy.work().join(mount.host.file_name().unwrap_or("copy".as_ref()));
            overlay::copy(&mount.host, &host, most).with_context(|| mount.to_string())?;
            let write_limit_bytes = Some(mount.write_limit.unwrap_or(most));
            let (path, access) = (mount.path.clone(), Access::ReadWrite);
            let copied = Mount::check(&config::Mount { host, path, access, write_limit_bytes })?;
            *mount = Mount { _copy: Some(copy), given: mount.given.clone(), ..copied };
        }
        Ok(())
    }

    /// Refuses a read-write mount through which code could change what the runner loads, runs or
    /// records by `config`.
    pub fn protect_configured(&self, config: &Config) -> Result<()> {
        let components = config.policies.values().filter_map(|policy| policy.component.clone());
        let programs = crate::tools::configured::ConfiguredTools::programs(config);
        let named = (config.file.iter().map(|path| ("the configuration", path.clone())))
            .chain(config.audit.path.iter().map(|path| ("the audit log", path.clone())))
            .chain(crate::store::sensitive_paths(config).into_iter().map(|it| ("the store", it)))
            .chain(components.map(|path| ("a policy", path)))
            .chain(programs.into_iter().map(|path| ("a tool's program", path)));
        named.into_iter().try_for_each(|(what, path)| self.protect(what, &path))
    }

    /// Refuses a read-write mount through which code could change `path`.
    pub fn protect(&self, what: &'static str, path: &Path) -> Result<()> {
        self.refuse_to_cover(what, path, &mut Seen::default())?;
        self.protected.lock().expect("not poisoned").insert((what, path.into()));
        Ok(())
    }

    fn refuse_to_cover(&self, what: &str, path: &Path, seen: &mut Seen) -> Result<()> {
        let mut writable = self.all.iter().filter(|mount| mount.writable).peekable();
        let Some(trail) = writable.peek().map(|_| Trail::with(path, seen)) else { return Ok(()) };
        match writable.find(|mount| trail.touches(&mount.host)) {
            Some(mount) => bail!("the read-write {mount} would let code change {what}, {path:?}"),
            None => Ok(()),
        }
    }

    /// The working directory as code names it, unless it is the private one.
    pub fn working_directory(&self, private_root: bool) -> Option<PathBuf> {
        let (index, beneath) = self.working.as_ref()?;
        Some(self.all[*index].seen_at(private_root).join(beneath).components().collect())
    }

    fn folder_at(&self, path: &str) -> Result<(usize, PathBuf)> {
        let path = PathBuf::from(normalise(path)?);
        let within = |(index, mount): (usize, &Mount)| {
            Some((index, path.strip_prefix(&mount.path).ok()?.to_owned()))
        };
        let (index, beneath) =
            self.all.iter().enumerate().find_map(within).context("it is not a mount's path")?;
        ensure!(self.all[index].host.join(&beneath).is_dir(), "it is not a folder");
        Ok((index, beneath))
    }
}

impl Mount {
    fn check(given: &config::Mount) -> Result<Self> {
        let path = normalise(&given.path)?;
        let named = Trail::of(&given.host);
        let host = named.end.clone();
        let found = given.host.metadata().context("the host path cannot be used")?;
        ensure!(found.is_dir() || found.is_file(), "the host path is not a file or a folder");
        if let Some(folder) = KERNEL_FOLDERS.iter().find(|at| overlap(&host, at.as_ref())) {
            bail!("it would show {folder}, and with it the host's processes");
        }
        ensure!(host != Path::new("/dev"), "it would show the host's devices");
        let reserved = ["/", "/tmp"].contains(&&*path)
            || path.strip_prefix(OUTPUT).is_some_and(|rest| rest.starts_with('/'))
            || (path == OUTPUT && !found.is_dir());
        ensure!(!reserved, "that path is taken by the run's own folders; try one like /input");
        let writable = given.access == Access::ReadWrite;
        ensure!(
            given.access != Access::ReadOnly || given.write_limit_bytes.is_none(),
            "write_limit_bytes needs access = \"read-write\" or \"overlay\""
        );
        let folder = if found.is_dir() { &host } else { host.parent().unwrap_or(&host) };
        let open = || Dir::open_ambient_dir(folder, cap_std::ambient_authority()).map(Arc::new);
        let folder = writable.then(open).transpose()?;
        Ok(Self {
            landmark: Landmark::of(&host)?,
            host,
            path,
            writable,
            is_folder: found.is_dir(),
            write_limit: given.write_limit_bytes,
            folder,
            _copy: None,
            given: given.clone(),
            named: (std::path::absolute(&given.host)?, named),
        })
    }

    /// The path by which code reaches it. A host path keeps its links, so that it stays right when
    /// one of them is swapped.
    pub fn seen_at(&self, private_root: bool) -> &Path {
        let (named, trail) = &self.named;
        if private_root || trail.links.is_empty() { self.real_path(private_root) } else { named }
    }

    pub fn is_overlay(&self) -> bool {
        self.given.access == Access::Overlay
    }

    /// Where it is in a worker's view, with no link on the way.
    pub fn real_path(&self, private_root: bool) -> &Path {
        if private_root { self.path.as_ref() } else { &self.host }
    }

    fn is_current(&self) -> bool {
        self.landmark.is_at(&self.host, false)
            && (self.named.0 == self.host || self.landmark.is_at(&self.named.0, true))
    }

    fn clashes(&self, other: &Self) -> bool {
        let redirects = |one: &Self, other: &Self| one.writable && other.named.1.touches(&one.host);
        overlap(self.path.as_ref(), other.path.as_ref())
            || overlap(&self.host, &other.host)
            || redirects(self, other)
            || redirects(other, self)
    }
}

impl std::fmt::Display for Mount {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(f, "mount {:?} ({:?})", self.path, self.host)
    }
}

fn normalise(path: &str) -> Result<String> {
    ensure!(path.starts_with('/'), "the path must start with /");
    ensure!(!path.contains('\0'), "the path holds a NUL");
    let mut normal = String::new();
    for part in Path::new(path).components() {
        match part {
            Component::Normal(name) => normal += &format!("/{}", name.to_string_lossy()),
            Component::ParentDir => bail!("the path holds `..`"),
            _ => {}
        }
    }
    Ok(if normal.is_empty() { "/".into() } else { normal })
}
