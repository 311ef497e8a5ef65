//! A request as the store keeps it, with all that it takes to run its code again. This blocks.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf, absolute};
use std::time::SystemTime;

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};

use crate::config::Mount;
use crate::engine::request::Request;
use crate::json::Json;
use crate::tools::ToolSpec;
use crate::worker::{Content, GivenFile};

/// The journal's first part, as JSON. The content of its files follows, a part for each,
/// and then that of its checkpoint.
#[derive(Clone, Serialize, Deserialize)]
pub struct Origin {
    code: String,
    tools: Vec<ToolSpec>,
    inputs: BTreeMap<String, Json>,
    mounts: Vec<Mount>,
    files: Vec<KeptFile>,
    session: Option<String>,
    checkpoint: Option<(usize, Json)>,
    end_session: bool,
    questions_expire: bool,
    profile: Option<String>,
    labels: BTreeMap<String, String>,
    timeout_seconds: Option<f64>,
    output_folder: Option<PathBuf>,
    /// For all that the code takes for random.
    pub seed: String,
}

#[derive(Clone, Serialize, Deserialize)]
struct KeptFile {
    path: String,
    /// Present if its content is not stored.
    host: Option<(PathBuf, Option<Version>)>,
}

/// A session as it was before the run.
pub struct Checkpoint {
    /// The calls that it had run.
    pub runs: usize,
    pub header: Json,
    pub data: Vec<u8>,
}

/// A host file's size and time.
pub type Version = (u64, SystemTime);

/// The version of each of the request's files that is on the host.
pub fn versions(request: &Request) -> Vec<Option<Version>> {
    let of = |file: &GivenFile| match &file.content {
        Content::Host(host) => version(host),
        Content::Data(_) => None,
    };
    request.files.iter().map(of).collect()
}

fn version(host: &Path) -> Option<Version> {
    let found = host.metadata().ok()?;
    Some((found.len(), found.modified().ok()?))
}

impl Origin {
    /// The first parts of a journal. A host file is copied if it fits in `room`, and is still as
    /// `given` says that the code got it.
    pub fn parts(
        request: &Request,
        profile: Option<String>,
        seed: String,
        checkpoint: Option<Checkpoint>,
        given: &[Option<Version>],
        mut room: usize,
    ) -> Result<Vec<Vec<u8>>> {
        let (mut parts, mut files) = (vec![Vec::new()], Vec::new());
        for (file, given) in request.files.iter().zip(given) {
            let mut kept = KeptFile { path: file.path.clone(), host: None };
            match &file.content {
                Content::Data(data) => parts.push(data.to_vec()),
                Content::Host(host) => {
                    let fits = given.is_some_and(|(size, _)| size <= room as u64);
                    let data = fits.then(|| std::fs::read(host).ok()).flatten();
                    match data.filter(|_| version(host) == *given) {
                        Some(data) => room = room.saturating_sub(parts.push_mut(data).len()),
                        None => kept.host = Some((absolute(host)?, *given)),
                    }
                }
            }
            files.push(kept);
        }
        let checkpoint = checkpoint.map(|Checkpoint { runs, header, data }| {
            parts.push(data);
            (runs, header)
        });
        // A session's mounts come back with its checkpoint.
        let mounts = request.mounts.iter().filter(|_| request.session.is_none());
        let mount = |it: &Mount| Ok(Mount { host: absolute(&it.host)?, ..it.clone() });
        parts[0] = serde_json::to_vec(&Self {
            code: request.code.clone(),
            tools: request.own_tools().into(),
            inputs: request.inputs.clone(),
            checkpoint,
            mounts: mounts.map(mount).collect::<Result<_>>()?,
            files,
            session: request.session.clone(),
            end_session: request.end_session,
            questions_expire: request.questions_expire,
            labels: request.labels.clone(),
            timeout_seconds: request.timeout_seconds,
            output_folder: request.output_folder.as_deref().map(absolute).transpose()?,
            profile,
            seed,
        })?;
        Ok(parts)
    }

    /// Takes its own parts off the start of a journal.
    pub fn read(
        parts: &mut impl Iterator<Item = Vec<u8>>,
    ) -> Result<(Self, Request, Option<Checkpoint>)> {
        let origin: Self = serde_json::from_slice(&parts.next().context("it is empty")?)?;
        let Self { code, tools, inputs, mounts, files, session, profile, labels, .. } =
            origin.clone();
        let file = |KeptFile { path, host }| {
            let content = match host {
                Some((host, _)) => Content::Host(host),
                None => Content::Data(parts.next().context("a file is missing")?.into()),
            };
            Ok(GivenFile { path, content })
        };
        let request = Request {
            files: files.into_iter().map(file).collect::<Result<_>>()?,
            end_session: origin.end_session,
            questions_expire: origin.questions_expire,
            timeout_seconds: origin.timeout_seconds,
            output_folder: origin.output_folder.clone(),
            pause: true,
            code,
            tools,
            inputs,
            mounts,
            session,
            profile,
            labels,
            ..Request::default()
        };
        let checkpoint = origin
            .checkpoint
            .clone()
            .and_then(|(runs, header)| Some(Checkpoint { runs, header, data: parts.next()? }));
        Ok((origin, request, checkpoint))
    }

    /// Fails if a file whose content is not stored is no longer what the code got.
    pub fn check_files(&self) -> Result<()> {
        for KeptFile { path, host } in &self.files {
            ensure!(
                host.as_ref()
                    .is_none_or(|(host, given)| given.is_some() && version(host) == *given),
                "its file {path:?} could not be stored, and has changed or gone since"
            );
        }
        Ok(())
    }
}
