//! From a file to a checked [`Config`] whose paths are absolute.

use std::path::{Path, PathBuf, absolute};

use anyhow::{Context, Result};

use super::profile::ProfileKeys;
use super::{Config, Document};

impl Config {
    /// Reads and validates a configuration.
    ///
    /// Paths are relative to the file as it is named, not to where a link leads: Kubernetes keeps
    /// a ConfigMap's files behind links into a folder that each update removes. A pipe has no
    /// folder and cannot be read again, so its paths are relative to the working directory and
    /// [`Config::file`] stays empty.
    pub fn load(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let document = Document::read(path)?;
        let file = absolute(path)?;
        match file.parent() {
            Some(folder) if !is_stream(&file) => Self::parse(&document, Some(&file), folder),
            _ => Self::parse(&document, None, &absolute(".").context("no working directory")?),
        }
    }

    /// What the file alone said, without flags or an embedding program's changes.
    pub(crate) fn as_written(&self) -> Self {
        let parse = |file: &PathBuf| {
            let written = Self::parse(&Document::new(file, &self.text), Some(file), file.parent()?);
            match &self.profile {
                Some(name) => written.ok()?.with_profile(name).ok(),
                None => written.ok(),
            }
        };
        let written = self.file.as_ref().and_then(parse).unwrap_or_default();
        Self { file: self.file.clone(), text: self.text.clone(), ..written }
    }

    fn parse(document: &Document, file: Option<&Path>, folder: &Path) -> Result<Self> {
        let mut config: Self = document.parse()?;
        if !config.profiles.is_empty() {
            document.parse::<ProfileKeys>()?;
        }
        if let Some(file) = file {
            (config.file, config.text) = (Some(file.into()), document.text.clone());
        }
        config.settle_paths(folder);
        config.validate().map_err(|invalid| document.blame(&invalid))?;
        Ok(config)
    }

    /// Makes paths absolute, and an empty one absent.
    pub(super) fn settle_paths(&mut self, folder: &Path) {
        self.forget_empty_values();
        self.anchor_paths(folder);
    }

    fn forget_empty_values(&mut self) {
        let components = self.policies.values_mut().map(|policy| &mut policy.component);
        for path in components.chain([&mut self.python, &mut self.audit.path]) {
            path.take_if(|path| path.as_os_str().is_empty());
        }
        self.working_directory.take_if(|path| path.is_empty());
    }

    fn anchor_paths(&mut self, folder: &Path) {
        self.python.iter_mut().for_each(|python| anchor_program(python, folder));
        self.audit.path.iter_mut().for_each(|path| anchor(path, folder));
        if self.store.url.is_some() {
            self.store.folder = folder.into();
        }
        self.mounts.iter_mut().for_each(|mount| anchor(&mut mount.host, folder));
        self.http.token_files().for_each(|file| anchor(file, folder));
        let components = self.policies.values_mut().flat_map(|policy| &mut policy.component);
        components.for_each(|component| anchor(component, folder));
    }
}

fn is_stream(file: &Path) -> bool {
    let descriptors = ["/dev/stdin", "/dev/fd", "/proc/self/fd"];
    descriptors.iter().any(|name| file.starts_with(name)) || !file.is_file()
}

/// An empty path stays empty, for validation to refuse: joined, it would name the whole folder.
pub(super) fn anchor(path: &mut PathBuf, folder: &Path) {
    if !path.as_os_str().is_empty() {
        *path = folder.join(&path).components().collect();
    }
}

/// As in a shell, a bare name is left to be looked up on `PATH`.
pub(super) fn anchor_program(program: &mut PathBuf, folder: &Path) {
    if program.components().count() > 1 {
        anchor(program, folder);
    }
}
