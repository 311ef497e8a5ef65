//! The list of a call's files, which is bounded as it will be sent, and their content.

use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use cap_std::fs::OpenOptions;

use super::inspector::{Inspected, Inspector};
use super::place::Place;
use super::scratch::Scratch;
use super::tracker::{Change, Tracker};
use crate::config::Limits;
use crate::descriptors::patiently;
use crate::outcome::ReturnedFile;

const MAX_LISTED: usize = 10_000;
/// For the list as JSON, without the files' content.
const MAX_LIST_BYTES: usize = 1 << 20;
/// The keys, quotes and size of one entry.
const ENTRY_BYTES: usize = 56;

const LEFT_IN_MOUNT: &str = "a filter would change it, and it stays in its mount as it was written";

/// The files that a call made or changed, not yet read.
#[derive(Default)]
pub struct Changes {
    /// A limit on writing that the call passed.
    pub exceeded: Option<String>,
    list: List,
    /// Where the content of each listed file is, if it is to be returned.
    sources: Vec<Option<(Place, PathBuf)>>,
    origin: Option<Origin>,
}

/// Where the files are.
pub struct Origin {
    pub tracker: Arc<Tracker>,
    pub limits: Arc<Limits>,
    /// Keeps the private folder until it has been read.
    pub _scratch: Option<Arc<Scratch>>,
}

#[derive(Default)]
struct List {
    files: Vec<ReturnedFile>,
    bytes: usize,
    left_out: usize,
}

impl Changes {
    /// Lists what has changed. Blocks.
    pub(in crate::worker) fn find(origin: Origin, exceeded: Option<String>) -> Self {
        let (mut list, mut sources, mut total) = (List::default(), Vec::new(), 0);
        let Limits { file_bytes, total_file_bytes, .. } = *origin.limits;
        origin.tracker.changes(&mut |place, path, change| {
            if list.left_out > 0 {
                list.left_out += 1;
                return;
            }
            let mut file = entry(place.name(path), change);
            let bounds =
                [("file_bytes", 0, file_bytes), ("total_file_bytes", total, total_file_bytes)];
            let passed = bounds.iter().find(|(_, used, most)| file.size > most - used);
            if let Some((name, _, most)) = passed {
                file.omitted.get_or_insert_with(|| format!("over the limit {name} ({most})"));
            }
            let source = file.omitted.is_none().then(|| (place.clone(), path.to_owned()));
            total += if source.is_some() { file.size } else { 0 };
            if list.push(file) {
                sources.push(source);
            }
        });
        Self { exceeded, list, sources, origin: Some(origin) }
    }

    /// The memory that [`Self::collect`] will take, if the files go into the outcome.
    pub fn bytes(&self) -> usize {
        let returned = self.list.files.iter().filter(|file| file.omitted.is_none());
        self.list.bytes + returned.map(|file| file.size as usize).sum::<usize>()
    }

    /// Reads the files, or copies them to `folder`.
    pub async fn collect(
        self,
        folder: Option<PathBuf>,
        mut inspector: Option<Box<dyn Inspector>>,
    ) -> Vec<ReturnedFile> {
        if self.list.files.is_empty() {
            return Vec::new();
        }
        crate::offload::run(move || match folder.zip(self.origin.as_ref()) {
            Some((folder, origin)) => origin.save(&folder, &mut inspector),
            None => self.read(&mut inspector),
        })
        .await
    }

    fn read(mut self, inspector: &mut Option<Box<dyn Inspector>>) -> Vec<ReturnedFile> {
        for (file, source) in self.list.files.iter_mut().zip(self.sources) {
            inspector.iter_mut().for_each(|inspector| inspector.name(file));
            let Some((place, path)) = source.filter(|_| file.omitted.is_none()) else { continue };
            let data = inspected(&place, &path, file, inspector).and_then(|found| match found {
                Inspected::Replaced(data) => Ok(data),
                Inspected::Kept(mut from) => {
                    let mut data = Vec::with_capacity(file.size as usize);
                    from.read_to_end(&mut data).map(|_| data).map_err(unreadable)
                }
            });
            match data {
                Ok(data) => (file.size, file.data) = (data.len() as u64, Some(data)),
                Err(why) => file.omitted = Some(why),
            }
        }
        self.list.finish(None)
    }
}

impl Origin {
    /// Saves every private file, even one that the list has no room for. A mount's files are on
    /// the host already.
    fn save(&self, folder: &Path, inspector: &mut Option<Box<dyn Inspector>>) -> Vec<ReturnedFile> {
        let (mut list, mut room) = (List::default(), self.limits.scratch_bytes);
        let mut unsaved = 0;
        self.tracker.changes(&mut |place, path, change| {
            let mut file = entry(place.name(path), change);
            inspector.iter_mut().for_each(|inspector| inspector.name(&mut file));
            if file.omitted.is_none() {
                let saved = match (&place.host, room.checked_sub(file.size)) {
                    (Some(host), _) => may_point_to(place, path, &file, inspector)
                        .map(|()| host.iter().chain(path).collect()),
                    // Holes and hard links let files claim far more than they took.
                    (None, None) => {
                        Err(format!("over the limit scratch_bytes ({})", self.limits.scratch_bytes))
                    }
                    (None, Some(left)) => {
                        room = left;
                        inspected(place, path, &file, inspector).and_then(|found| {
                            let wanted = folder.join(file.path.trim_start_matches('/'));
                            let saved = match found {
                                Inspected::Kept(from) => copy(from, &wanted),
                                Inspected::Replaced(data) => {
                                    file.size = data.len() as u64;
                                    copy(&data[..], &wanted)
                                }
                            };
                            saved.map_err(|error| format!("it cannot be saved: {error}"))
                        })
                    }
                };
                file.omitted = saved.as_ref().err().cloned();
                // JSON can hold no other path.
                file.host = saved.ok().map(|host| host.to_string_lossy().into_owned().into());
            }
            let is_saved = file.host.is_some();
            unsaved += usize::from(!list.push(file) && !is_saved);
        });
        list.finish(Some(unsaved))
    }
}

impl List {
    /// Whether there was room for it.
    fn push(&mut self, file: ReturnedFile) -> bool {
        let escaped = |text: &str| serde_json::to_string(text).map_or(0, |json| json.len());
        let host = file.host.as_deref().and_then(Path::to_str);
        let texts = [Some(&*file.path), Some(&*file.media_type), file.omitted.as_deref(), host];
        let bytes =
            self.bytes + ENTRY_BYTES + texts.into_iter().flatten().map(escaped).sum::<usize>();
        let fits = self.left_out == 0 && self.files.len() < MAX_LISTED && bytes <= MAX_LIST_BYTES;
        if fits {
            self.bytes = bytes;
            self.files.push(file);
        } else {
            self.left_out += 1;
        }
        fits
    }

    /// Ends the list with a count of what it left out. `unsaved` counts those among them that could
    /// not be saved either, if files were being saved.
    fn finish(mut self, unsaved: Option<usize>) -> Vec<ReturnedFile> {
        if self.left_out > 0 {
            let mut reason = format!(
                "{} more files, past the {MAX_LISTED} files or {MAX_LIST_BYTES} bytes of names \
                 that a run lists",
                self.left_out
            );
            match unsaved {
                Some(0) => reason += "; all of them were saved",
                Some(count) => reason += &format!("; {count} of them were not saved"),
                None => {}
            }
            self.files.push(entry(".".into(), Change::Omitted(0, reason)));
        }
        self.files
    }
}

fn entry(path: String, change: Change) -> ReturnedFile {
    let (size, omitted) = match change {
        Change::Written(size) => (size, None),
        Change::Omitted(size, reason) => (size, Some(reason)),
    };
    let media_type = mime_guess::from_path(&path).first_raw().unwrap_or("application/octet-stream");
    ReturnedFile { path, media_type: media_type.into(), size, data: None, host: None, omitted }
}

fn inspected(
    place: &Place,
    path: &Path,
    file: &ReturnedFile,
    inspector: &mut Option<Box<dyn Inspector>>,
) -> Result<Inspected, String> {
    let opened = place.open(path, OpenOptions::new().read(true)).map_err(unreadable)?;
    let from = Box::new(opened.into_std().take(file.size));
    match inspector {
        Some(inspector) => inspector.content(file, from),
        None => Ok(Inspected::Kept(from)),
    }
}

/// The caller is told where a mount's file is only if that shows nothing that the inspector hides.
fn may_point_to(
    place: &Place,
    path: &Path,
    file: &ReturnedFile,
    inspector: &mut Option<Box<dyn Inspector>>,
) -> Result<(), String> {
    let is_kept = inspector.is_none()
        || (file.path == place.name(path)
            && matches!(inspected(place, path, file, inspector)?, Inspected::Kept(_)));
    if is_kept { Ok(()) } else { Err(LEFT_IN_MOUNT.into()) }
}

fn unreadable(error: io::Error) -> String {
    format!("it cannot be read: {error}")
}

/// Writes a new file at `wanted`, or with a number added if that name is taken. Returns its path.
fn copy(mut content: impl Read, wanted: &Path) -> io::Result<PathBuf> {
    std::fs::create_dir_all(wanted.parent().unwrap_or(wanted))?;
    let numbered = (2..1000).map(|number| {
        let mut name = wanted.file_stem().unwrap_or_default().to_owned();
        name.push(format!("-{number}"));
        name.extend(wanted.extension().iter().flat_map(|ending| [".".as_ref(), *ending]));
        wanted.with_file_name(name)
    });
    for target in [wanted.to_owned()].into_iter().chain(numbered) {
        match patiently(|| std::fs::File::create_new(&target)) {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {}
            file => return io::copy(&mut content, &mut file?).map(|_| target),
        }
    }
    Err(io::ErrorKind::AlreadyExists.into())
}
