//! What a request brings beside its code: files, inputs and mounts.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::profile::Profile;
use super::request::{Request, RunError};
use crate::config::Mount;
use crate::json::Json;
use crate::tools::{Toolbox, identifier, is_provided};
use crate::worker::{Mounts, View, check_files};

/// Variables by name.
pub type Inputs = BTreeMap<String, Json>;

/// A model is told of this many files, and as many inputs, by name.
const NAMED: usize = 30;

/// What code finds when it starts, without the content.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Inventory {
    pub files: Names,
    pub inputs: Names,
    /// Beside the profile's.
    pub mounts: Vec<Mount>,
}

/// The first of some names, and how many more there are.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Names {
    first: Vec<String>,
    more: usize,
}

impl Inventory {
    /// With what `request` brings as well.
    pub fn with(mut self, request: &Request) -> Self {
        self.files.extend(request.files.iter().map(|file| format!("{:?}", file.path)));
        self.inputs.extend(request.inputs.keys().map(|name| format!("`{name}`")));
        self.mounts.extend(request.mounts.iter().cloned());
        self
    }
}

impl Names {
    fn extend(&mut self, mut names: impl Iterator<Item = String>) {
        self.first.extend(names.by_ref().take(NAMED - self.first.len()));
        self.more += names.count();
    }

    /// For a sentence, unless there are none.
    pub fn listed(&self) -> Option<String> {
        let more = if self.more > 0 { format!(" and {} more", self.more) } else { String::new() };
        (!self.first.is_empty()).then(|| self.first.join(", ") + &more)
    }
}

/// The mounts of a run or a session that `adds` some, if they are not simply those of its pool.
pub fn view(profile: &Profile, adds: &[Mount]) -> Option<View> {
    if adds.is_empty() && profile.own_mounts.is_none() {
        return None;
    }
    let mut view = View::of(&profile.rulebook.config);
    view.mounts.extend(adds.iter().cloned());
    Some(view)
}

/// All the mounts of a run or a session that `adds` some, if they pass every check. Blocks.
pub fn mounts(profile: &Profile, adds: &[Mount]) -> Result<Arc<Mounts>, RunError> {
    let mounts = match adds {
        [] => Ok(profile.mounts()),
        _ => profile.workers.pool.check_mounts(view(profile, adds).as_ref()),
    };
    mounts.map_err(|error| RunError::Invalid(format!("{error:#}")))
}

/// Refuses, by name, a file or an input that could not be given to a worker. Blocks.
pub fn check(
    profile: &Profile,
    toolbox: &Toolbox,
    request: &Request,
    mounts: &Mounts,
) -> Result<(), RunError> {
    let limits = &profile.limits;
    if let Some(folder) = mounts.working_directory(true).filter(|_| !request.files.is_empty()) {
        return Err(RunError::Invalid(format!(
            "`files` go in the private working directory, but here that is the mount at {folder:?}"
        )));
    }
    check_files(&request.files, limits.scratch_bytes).map_err(RunError::Invalid)?;
    check_inputs(&request.inputs, toolbox, limits.result_bytes)
}

/// Refuses an input that code could not name, or that would take a tool's place.
pub fn check_inputs(inputs: &Inputs, toolbox: &Toolbox, most: usize) -> Result<(), RunError> {
    let mut bytes = 0;
    for (name, value) in inputs {
        bytes += name.len() + value.as_str().len();
        let problem = if bytes > most {
            format!("takes the inputs past result_bytes ({most})")
        } else if identifier(name).is_none() {
            "has a name that no variable can have".into()
        } else if toolbox.is_function(name) {
            "would hide the tool of that name".into()
        } else if is_provided(name) {
            "would hide a name that the runner provides".into()
        } else if let Err(error) = value.clone().unambiguous() {
            format!("is not valid: {error}")
        } else {
            continue;
        };
        return Err(RunError::Invalid(format!("the input {:.100} {problem}", format!("{name:?}"))));
    }
    Ok(())
}
