//! Drives the toolchains. A missing one is answered with the command that installs it.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, bail, ensure};
use serde::Deserialize;

use super::folder::{KIT_FOLDER, write};
use crate::config::Document;

const TARGET: &str = "wasm32-wasip2";
const INTERFACES: [&str; 3] = ["validator", "approver", "filter"];
const INSTALL_RUST: &str = if cfg!(windows) {
    "winget install Rustlang.Rustup; rustup target add wasm32-wasip2"
} else {
    "curl --proto '=https' --tlsv1.2 -sSf https://sh.rustup.rs | sh -s -- -y -t wasm32-wasip2"
};
const INSTALL_COMPONENTIZE: &str = "python3 -m pip install componentize-py==0.25.1";

pub fn rust(folder: &Path, output: &Path) -> Result<()> {
    let mut rustc = Command::new("rustc");
    rustc.args(["--print", "target-libdir", "--target", TARGET]);
    let libraries = run(rustc, folder, INSTALL_RUST)?;
    ensure!(
        Path::new(libraries.trim_end()).is_dir(),
        "Rust's {TARGET} target is not installed. Install it with:\n    rustup target add {TARGET}"
    );

    let _turn = claim_target_folder(folder)?;
    let mut cargo = Command::new("cargo");
    cargo.args(["build", "--release", "--lib", "--target", TARGET]);
    cargo.arg("--message-format=json-render-diagnostics");
    #[derive(Deserialize)]
    struct Artifact {
        filenames: Vec<PathBuf>,
    }
    let messages = run(cargo, folder, INSTALL_RUST)?;
    let artifacts = messages.lines().filter_map(|line| serde_json::from_str::<Artifact>(line).ok());
    let mut files = artifacts.flat_map(|artifact| artifact.filenames);
    let built = files.rfind(|file| file.extension().is_some_and(|end| end == "wasm"));
    let built =
        built.context("no component was made; Cargo.toml needs crate-type = [\"cdylib\"]")?;
    // Not `fs::copy`, which on some systems keeps the old time, by which staleness is judged.
    fs::write(output, fs::read(built)?)
        .with_context(|| format!("cannot write {}", output.display()))
}

/// Cargo knows a workspace's crates by name and relative path, and judges them fresh by time. So in
/// a shared target folder it would take another project's policy, or its copy of the SDK, for ours.
/// This removes what was built of those, and keeps other policy builds out until the returned file
/// is closed. Crates from a registry stay shared.
fn claim_target_folder(folder: &Path) -> Result<Option<File>> {
    #[derive(Deserialize)]
    struct Workspace {
        packages: Vec<Package>,
        workspace_root: PathBuf,
        target_directory: PathBuf,
        build_directory: Option<PathBuf>,
    }
    let mut cargo = Command::new("cargo");
    cargo.args(["metadata", "--no-deps", "--format-version", "1"]);
    let workspace: Workspace = serde_json::from_str(&run(cargo, folder, INSTALL_RUST)?)?;
    let built = workspace.build_directory.as_ref().unwrap_or(&workspace.target_directory);
    let own = workspace.workspace_root.join("target");
    if std::env::var_os("CARGO_TARGET_DIR").is_none()
        && [built, &workspace.target_directory] == [&own; 2]
    {
        return Ok(None);
    }
    let mut cargo = Command::new("cargo");
    cargo.args(["clean", "--quiet", "--release", "--target", TARGET]);
    cargo.args(workspace.packages.iter().flat_map(|package| ["--package", &package.name]));
    let lock = built.join("codeward.lock");
    let turn = fs::create_dir_all(built).and_then(|()| File::create(&lock));
    let turn = turn.and_then(|file| file.lock().map(|()| file));
    let turn = turn.with_context(|| format!("cannot lock {}", lock.display()))?;
    run(cargo, folder, INSTALL_RUST)?;
    Ok(Some(turn))
}

#[derive(Deserialize)]
struct PyProject {
    project: Package,
    tool: Tools,
}

#[derive(Deserialize)]
struct Package {
    name: String,
    version: String,
}

#[derive(Deserialize)]
struct Tools {
    codeward: Exports,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Exports {
    exports: BTreeSet<String>,
}

pub fn python(folder: &Path, output: &Path) -> Result<()> {
    let PyProject { project, tool } = Document::read(&folder.join("pyproject.toml"))?.parse()?;
    let exports = tool.codeward.exports;
    ensure!(
        !exports.is_empty() && exports.iter().all(|name| INTERFACES.contains(&name.as_str())),
        "`exports` in pyproject.toml needs one or more of {INTERFACES:?}"
    );
    let lines: String = exports.iter().map(|name| format!("    export {name};\n")).collect();
    let wit = Path::new(KIT_FOLDER).join("wit");
    let world = format!("world project {{\n    export setup;\n{lines}}}\n");
    write(&folder.join(&wit).join("project.wit"), &world)?;
    // These JSON values are Python literals too.
    let arguments = serde_json::json!([project.name, project.version, exports]);
    let entry = format!(
        "import policy\nfrom codeward_sdk._glue import bind\n\n\
         Setup = Validator = Approver = Filter = bind(policy, *{arguments})\n"
    );
    let sdk = Path::new(KIT_FOLDER).join("policies/sdk-python");
    write(&folder.join(&sdk).join("codeward_entry.py"), &entry)?;

    // Beside this program is where pip puts it, in a virtual environment that is not activated.
    let beside = std::env::current_exe()?.with_file_name("componentize-py");
    let mut command = Command::new(which::which(beside).unwrap_or("componentize-py".into()));
    command.args(["--quiet", "--world", "project", "--wit-path"]).arg(wit);
    command
        .args(["componentize", "codeward_entry", "--python-path", ".", "--python-path"])
        .arg(sdk);
    command.arg("--output").arg(output);
    run(command, folder, INSTALL_COMPONENTIZE).map(drop)
}

/// Returns the standard output. Progress and errors go to the author's terminal.
fn run(mut command: Command, folder: &Path, install: &str) -> Result<String> {
    let program = command.get_program().to_string_lossy().into_owned();
    let ended = command.current_dir(folder).stdin(Stdio::null()).stderr(Stdio::inherit()).output();
    let ended = match ended {
        Err(error) if error.kind() == ErrorKind::NotFound => {
            bail!("`{program}` is not installed. Install it with:\n    {install}")
        }
        ended => ended.with_context(|| format!("cannot run `{program}`"))?,
    };
    ensure!(
        ended.status.success(),
        "the policy did not build: `{program}` ended with {}",
        ended.status
    );
    Ok(String::from_utf8_lossy(&ended.stdout).into_owned())
}
