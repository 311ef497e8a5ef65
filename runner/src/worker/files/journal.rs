//! The paths in read-write mounts that one worker set out to write, each with its earlier state.
//! Only these are looked at afterwards, so a mount's other files cost a run nothing.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use cap_fs_ext::{DirExt, MetadataExt};
use cap_std::fs::OpenOptions;

use super::backup::{Backup, Backups};
use super::place::{Inode, Place, Stamp};
use super::walk::{Found, walk};

/// The memory that one journal may take, counting [`ENTRY_BYTES`] beside each path.
const MAX_BYTES: usize = 16 << 20;
const ENTRY_BYTES: usize = 160;

/// What code is about to do to a file.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub enum Intent {
    /// Add to its end.
    Append,
    /// Change it in place, or give it another name.
    Edit,
    /// Discard its content.
    Replace,
}

/// A place's index, and a path in it.
pub type Spot = (usize, PathBuf);

/// Why a call may not go ahead.
pub enum Refusal {
    /// Its effect on a mount with a write limit could not be followed.
    Untracked,
    /// It would move a symbolic link, which could then point elsewhere.
    MovesLink,
}

/// What one call of one worker has written to.
pub struct Journal {
    places: Arc<[Place]>,
    entries: BTreeMap<Spot, Entry>,
    bytes: usize,
    /// The places in which some paths went unrecorded.
    pub incomplete: HashSet<usize>,
    /// How much of each earlier file was not written by this call.
    inherited: HashMap<Inode, u64>,
    backups: Backups,
    backup_room: u64,
    /// The worker has had its last call, and may write nothing more.
    pub is_closed: bool,
}

struct Entry {
    before: Option<Stamp>,
    intent: Intent,
    backup: Option<Backup>,
}

impl Journal {
    /// Each call may copy `backup_room` bytes of the files that it changes.
    pub fn new(places: Arc<[Place]>, backup_room: u64) -> Self {
        Self {
            places,
            entries: BTreeMap::new(),
            bytes: 0,
            incomplete: HashSet::new(),
            inherited: HashMap::new(),
            backups: Backups::new(backup_room),
            backup_room,
            is_closed: false,
        }
    }

    pub fn is_empty(&self) -> bool {
        self.entries.is_empty() && self.incomplete.is_empty()
    }

    /// Whether code has set out to write in the place with this index.
    pub fn touches(&self, index: usize) -> bool {
        self.incomplete.contains(&index) || self.entries.keys().any(|spot| spot.0 == index)
    }

    /// Records a file before code writes to it.
    pub fn note(&mut self, spot: &Spot, intent: Intent) -> Result<(), Refusal> {
        if !self.entries.contains_key(spot) && !self.make_room(spot) {
            return self.lose_track(spot.0);
        }
        let (place, path) = (&self.places[spot.0], &spot.1);
        let now = place.file(path).as_ref().map(Stamp::of);
        let entry = self.entries.entry(spot.clone()).or_insert_with(|| {
            if let Some(now) = now {
                self.inherited.entry(now.inode).or_insert(now.size);
            }
            Entry { before: now, intent: Intent::Append, backup: None }
        });
        if let Some(now) = now.filter(|_| intent == Intent::Replace) {
            self.inherited.insert(now.inode, 0);
        }
        // What is only added to needs no copy: its length is enough.
        if entry.intent == Intent::Append && intent > Intent::Append {
            entry.intent = Intent::Edit;
            let before = entry.before.filter(|_| place.write_limit.is_some());
            entry.backup = before.and_then(|before| self.backups.save(place, path, before.size));
        }
        Ok(())
    }

    /// Records a file, or all files of a folder, before code moves it to `to`.
    pub fn note_move(&mut self, from: &Spot, to: Option<&Spot>) -> Result<(), Refusal> {
        let place = &self.places[from.0];
        let Ok(folder) = place.at(&from.1, |folder, name| folder.open_dir_nofollow(name)) else {
            return self.note_new_name(from, to);
        };
        // The kernel moves no folder out of a mount.
        let Some(to) = to else { return Ok(()) };
        let stays_beside = from.0 == to.0 && from.1.parent() == to.1.parent();
        let mut noted = Ok(());
        walk(&folder, &mut |path, found| {
            if noted.is_ok() {
                noted = match found {
                    Found::File(_) => [from, to].iter().try_for_each(|(index, top)| {
                        self.note(&(*index, top.join(path)), Intent::Edit)
                    }),
                    Found::Gap(_) if stays_beside => self.lose_track(to.0),
                    Found::Link if stays_beside => Ok(()),
                    Found::Link | Found::Gap(_) => Err(Refusal::MovesLink),
                };
            }
        });
        noted
    }

    /// Notes that a file is about to have the name `to` as well, or instead. Landlock, where there
    /// is any, refuses that for a symbolic link too.
    pub fn note_new_name(&mut self, from: &Spot, to: Option<&Spot>) -> Result<(), Refusal> {
        let found = self.places[from.0].at(&from.1, |folder, name| folder.symlink_metadata(name));
        if to.is_some() && found.is_ok_and(|found| found.is_symlink()) {
            return Err(Refusal::MovesLink);
        }
        self.note(from, Intent::Edit)
    }

    /// Visits each file of a place that is not as it was, in order of name.
    pub fn changes(&self, index: usize, visit: &mut dyn FnMut(&Path, Stamp)) {
        for (path, entry) in self.entries_of(index) {
            let now = self.places[index].file(path).as_ref().map(Stamp::of);
            if let Some(now) = now.filter(|_| now != entry.before) {
                visit(path, now);
            }
        }
    }

    /// The bytes that the call has put into a place and that are still there.
    pub fn written(&self, index: usize) -> u64 {
        let (mut counted, mut bytes) = (HashSet::new(), 0u64);
        self.changes(index, &mut |_, now| {
            if counted.insert(now.inode) {
                let inherited = self.inherited.get(&now.inode).copied().unwrap_or(0);
                bytes = bytes.saturating_add(now.size.saturating_sub(inherited));
            }
        });
        bytes
    }

    /// Puts a place's files back as they were. Returns how many earlier files it could not; those
    /// are left as the code left them, under whatever name.
    pub fn undo(&self, index: usize) -> usize {
        let place = &self.places[index];
        let inode_at = |path| place.file(path).map(|now| Stamp::of(&now).inode);
        let earlier = || {
            self.entries_of(index).filter_map(|(path, entry)| Some((path, entry, entry.before?)))
        };
        let mut irreplaceable: HashSet<Inode> = earlier()
            .filter(|(_, entry, _)| entry.backup.is_none() && entry.intent > Intent::Append)
            .map(|(_, _, before)| before.inode)
            .collect();
        let mut left = 0;
        for (path, entry, before) in earlier() {
            let now = place.file(path).as_ref().map(Stamp::of);
            if now == Some(before) {
                continue;
            }
            let is_occupied = now.is_some_and(|now| irreplaceable.contains(&now.inode));
            let restored = match &entry.backup {
                _ if is_occupied => false,
                Some(backup) => backup.restore(place, path, &before).is_ok(),
                None => entry.intent == Intent::Append && cut_back(place, path, &before).is_ok(),
            };
            if !restored {
                irreplaceable.insert(before.inode);
                left += 1;
            }
        }
        for (path, _) in self.entries_of(index).filter(|(_, entry)| entry.before.is_none()) {
            if inode_at(path).is_some_and(|inode| !irreplaceable.contains(&inode)) {
                left += usize::from(place.at(path, |at, name| at.remove_file(name)).is_err());
            }
        }
        left
    }

    /// Starts a session's next call. It can still write, without another word, to the files that
    /// the worker has `open` and to those that have a second name.
    pub fn renew(&mut self, open: &HashSet<Inode>) {
        let last = std::mem::replace(self, Self::new(self.places.clone(), self.backup_room));
        for (spot, entry) in last.entries {
            let found = self.places[spot.0].file(&spot.1);
            if found.is_some_and(|now| now.nlink() > 1 || open.contains(&Stamp::of(&now).inode)) {
                // They all fitted before.
                let _ = self.note(&spot, entry.intent);
            }
        }
    }

    fn entries_of(&self, index: usize) -> impl Iterator<Item = (&Path, &Entry)> {
        let range = (index, PathBuf::new())..(index + 1, PathBuf::new());
        self.entries.range(range).map(|((_, path), entry)| (path.as_path(), entry))
    }

    /// Forgets temporary files that came and went, once there is no other room for `spot`.
    fn make_room(&mut self, spot: &Spot) -> bool {
        let cost = |(_, path): &Spot| path.as_os_str().len() + ENTRY_BYTES;
        if self.bytes + cost(spot) > MAX_BYTES && self.incomplete.is_empty() {
            let places = &self.places;
            self.entries.retain(|(index, path), entry| {
                entry.before.is_some() || places[*index].file(path).is_some()
            });
            let kept: usize = self.entries.keys().map(cost).sum();
            // Or a journal that is nearly full would be searched again for each file.
            self.bytes = if kept > MAX_BYTES / 8 * 7 { MAX_BYTES } else { kept };
        }
        self.bytes += cost(spot);
        self.bytes <= MAX_BYTES
    }

    fn lose_track(&mut self, index: usize) -> Result<(), Refusal> {
        self.incomplete.insert(index);
        self.places[index].write_limit.map_or(Ok(()), |_| Err(Refusal::Untracked))
    }
}

/// Takes off what was added to a file's end.
fn cut_back(place: &Place, path: &Path, before: &Stamp) -> io::Result<()> {
    let file = place.open(path, OpenOptions::new().write(true))?;
    match Stamp::of(&file.metadata()?) {
        now if now.inode == before.inode && now.size >= before.size => file.set_len(before.size),
        _ => Err(io::Error::other("it was not only added to")),
    }
}
