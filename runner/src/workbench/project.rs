//! A folder that holds one policy: its source, its cases and its component.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};

use super::case_file::case_files;
use super::folder::{KIT_FOLDER, files_under, write};
use super::{build, kit};
use crate::config::PolicyConfig;
use crate::policy::{BUILTIN_NAMES, Component};

/// What `build` makes, in the project's folder.
pub const COMPONENT_FILE: &str = "policy.wasm";

/// What a policy is written in.
#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
pub enum Language {
    /// Built with Cargo; decides in microseconds
    Rust,
    /// Built with componentize-py; decides in milliseconds
    Python,
}

/// A policy's folder.
pub struct Project {
    folder: PathBuf,
    name: String,
    language: Option<Language>,
}

impl Project {
    /// Writes a working policy with cases, in a folder that is new or empty.
    pub fn create(folder: &Path, language: Language) -> Result<Self> {
        let files = match language {
            Language::Rust => kit::RUST_PROJECT,
            Language::Python => kit::PYTHON_PROJECT,
        };
        fs::create_dir_all(folder)
            .with_context(|| format!("cannot create {}", folder.display()))?;
        let mut entries = fs::read_dir(folder)?;
        ensure!(
            entries.all(|entry| entry.is_ok_and(|entry| entry.file_name() == ".git")),
            "{} is not empty; name a new folder",
            folder.display()
        );
        let project = Self { language: Some(language), ..Self::open(folder)? };
        for (path, text) in files {
            write(&folder.join(path), &text.replace("@name@", &project.name))?;
        }
        project.write_sdk(language)?;
        Ok(project)
    }

    /// Looks at an existing folder.
    pub fn open(folder: &Path) -> Result<Self> {
        let real = folder.canonicalize();
        let real = real.with_context(|| format!("cannot open {}", folder.display()))?;
        ensure!(real.is_dir(), "{} is not a folder", folder.display());
        let marks = [("Cargo.toml", Language::Rust), ("policy.py", Language::Python)];
        let mark = marks.into_iter().find(|(file, _)| folder.join(file).exists());
        let name = package_name(&real.file_name().unwrap_or_default().to_string_lossy());
        Ok(Self { folder: folder.into(), name, language: mark.map(|(_, language)| language) })
    }

    /// The folder's name, made fit for a package and a configuration key.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Builds the component, and puts it in place atomically once it is known to load.
    pub fn build(&self) -> Result<Component> {
        let (candidate, component) = self.build_candidate()?;
        let path = self.folder.join(COMPONENT_FILE);
        fs::rename(candidate, &path).with_context(|| format!("cannot write {}", path.display()))?;
        Ok(component)
    }

    /// Whether there is source that [`COMPONENT_FILE`] was not built from.
    pub fn is_stale(&self) -> Result<bool> {
        if self.language.is_none() || self.is_builtin() {
            return Ok(false);
        }
        let modified = |path: &Path| fs::metadata(path).and_then(|found| found.modified()).ok();
        let built = modified(&self.folder.join(COMPONENT_FILE));
        let cases = case_files(&self.folder)?;
        let is_source = |path: &PathBuf| {
            let is_product = path.extension().is_some_and(|end| end == "wasm" || end == "xml");
            !is_product && !cases.contains(path)
        };
        let sources = files_under(&self.folder)?.into_iter().filter(is_source);
        Ok(sources.map(|path| modified(&path)).any(|changed| changed > built))
    }

    /// The component of today's source, if the folder holds a policy. A stale one is built aside:
    /// a server may be watching [`COMPONENT_FILE`], and testing must not put anything live.
    pub fn component(&self) -> Result<Option<Component>> {
        let path = self.folder.join(COMPONENT_FILE);
        if self.is_builtin() {
            Component::load(&self.name, &PolicyConfig::default()).map(Some)
        } else if self.is_stale()? {
            Ok(Some(self.build_candidate()?.1))
        } else {
            path.exists().then(|| self.load(path)).transpose()
        }
    }

    /// Loads a component under this project's name.
    pub fn load(&self, path: PathBuf) -> Result<Component> {
        let config = PolicyConfig { component: Some(path), ..PolicyConfig::default() };
        Component::load(&self.name, &config).with_context(|| format!("policy `{}`", self.name))
    }

    /// Whether this is a built-in's source in codeward's own repository.
    fn is_builtin(&self) -> bool {
        BUILTIN_NAMES.contains(&&*self.name) && self.folder.join("../sdk/src/glue.rs").exists()
    }

    fn build_candidate(&self) -> Result<(PathBuf, Component)> {
        let Some(language) = self.language else {
            bail!(
                "{} holds no policy: it has neither Cargo.toml nor policy.py; \
                 `codeward policy new` starts one",
                self.folder.display()
            );
        };
        ensure!(!self.is_builtin(), "built-in policies are built by scripts/build-policies");
        self.write_sdk(language)?;
        let candidate = std::path::absolute(self.folder.join(KIT_FOLDER).join("candidate.wasm"))?;
        match language {
            Language::Rust => build::rust(&self.folder, &candidate)?,
            Language::Python => build::python(&self.folder, &candidate)?,
        }
        Ok((candidate.clone(), self.load(candidate)?))
    }

    fn write_sdk(&self, language: Language) -> Result<()> {
        let files = match language {
            Language::Rust => kit::RUST_SDK,
            Language::Python => kit::PYTHON_SDK,
        };
        let folder = self.folder.join(KIT_FOLDER);
        files.iter().try_for_each(|(path, text)| write(&folder.join(path), text))
    }
}

fn package_name(folder: &str) -> String {
    let words = folder.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
    let name = words.filter(|word| !word.is_empty()).collect::<Vec<_>>().join("-").to_lowercase();
    match name.chars().next() {
        None => "policy".into(),
        Some('a'..='z') => name,
        Some(_) => format!("policy-{name}"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_folder_name_gives_a_package_name() {
        let names = ["Team Rules", "règles", "2027", "\"", "no_sleep"].map(package_name);
        assert_eq!(names, ["team-rules", "r-gles", "policy-2027", "policy", "no_sleep"]);
    }

    #[test]
    fn the_binary_carries_every_file_of_both_sdks() {
        let root = Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap();
        let folders = ["wit", "policies/sdk", "policies/sdk-python"];
        for file in folders.iter().flat_map(|folder| files_under(&root.join(folder)).unwrap()) {
            let mut carried = kit::RUST_SDK.iter().chain(kit::PYTHON_SDK);
            assert!(carried.any(|(path, _)| root.join(path) == file), "{file:?} is not in kit.rs");
        }
    }
}
