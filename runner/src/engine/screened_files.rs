//! Takes the names and the text of a run's files through its filters. All of this blocks.

use std::io::{Cursor, Read};
use std::path::{Component, Path};
use std::time::{Duration, Instant};

use rustc_hash::FxHashMap;

use super::screening::{Screening, WITHHELD};
use crate::outcome::ReturnedFile;
use crate::policy::{Body, Content, ContentKind, MAX_CONTENT_BYTES};
use crate::worker::{Inspected, Inspector};

/// A file is binary if this much of its start holds a NUL and is not UTF-8.
const SAMPLE_BYTES: u64 = 8 << 10;

pub struct ScreenedFiles {
    screening: Screening,
    /// Code can write any number of files, and a slow filter takes its time over each.
    patience: Duration,
    deadline: Instant,
    /// The names given so far, each with the last number that told another apart from it.
    names: FxHashMap<String, usize>,
}

impl ScreenedFiles {
    pub fn new(screening: Screening, patience: Duration) -> Self {
        let (deadline, names) = (Instant::now() + patience, FxHashMap::default());
        Self { screening, patience, deadline, names }
    }

    fn is_enforced(&self) -> bool {
        self.screening.screen.guards_outcome()
    }

    /// Whether there is still time to filter. Without it, an enforced filter lets nothing pass.
    fn has_time(&self) -> Result<bool, String> {
        let seconds = self.patience.as_secs_f64();
        match Instant::now() < self.deadline {
            false if self.is_enforced() => {
                Err(format!("the filters took over timeout_seconds ({seconds}) on the run's files"))
            }
            in_time => Ok(in_time),
        }
    }

    fn filtered_name(&self, path: &str) -> Result<String, String> {
        if !self.has_time()? {
            return Ok(path.into());
        }
        let new = self.screening.text(ContentKind::FileName, path.into()).map_err(by_filter)?;
        // The file may be saved under it.
        let within = new.strip_prefix('/').filter(|_| path.starts_with('/')).unwrap_or(&new);
        let is_plain = Path::new(within).components().all(|it| matches!(it, Component::Normal(_)));
        match new == path || (is_plain && !within.is_empty()) {
            true => Ok(new),
            false => Err("a filter gave it a name that is not a path within its folder".into()),
        }
    }

    /// `name`, with a number before its extension if an earlier file has it.
    fn unique(&mut self, name: String) -> String {
        let last = name.rfind('/').map_or(0, |slash| slash + 1);
        let dot = name.rfind('.').filter(|dot| *dot > last).unwrap_or(name.len());
        let mut free = name.clone();
        while self.names.contains_key(&free) {
            let number = self.names.entry(name.clone()).or_insert(1);
            *number += 1;
            free = format!("{}-{number}{}", &name[..dot], &name[dot..]);
        }
        self.names.insert(free.clone(), 1);
        free
    }
}

impl Inspector for ScreenedFiles {
    fn name(&mut self, file: &mut ReturnedFile) {
        let name = self.filtered_name(&file.path).unwrap_or_else(|why| {
            file.omitted = Some(why);
            WITHHELD.into()
        });
        file.path = if self.is_enforced() { self.unique(name) } else { name };
    }

    fn content(
        &mut self,
        file: &ReturnedFile,
        mut from: Box<dyn Read>,
    ) -> Result<Inspected, String> {
        let mut data = Vec::new();
        let mut read = |data: &mut Vec<u8>, most: u64| {
            (&mut from).take(most).read_to_end(data).map_err(|e| format!("it cannot be read: {e}"))
        };
        read(&mut data, SAMPLE_BYTES)?;
        let is_too_long = file.size > MAX_CONTENT_BYTES as u64;
        if is_binary(&data) || !self.has_time()? || (is_too_long && !self.is_enforced()) {
            return Ok(Inspected::Kept(Box::new(Cursor::new(data).chain(from))));
        }
        if is_too_long {
            let most = MAX_CONTENT_BYTES >> 20;
            return Err(format!("a filter cannot be shown a text of more than {most} MiB"));
        }
        data.reserve_exact((file.size as usize).saturating_sub(data.len()));
        read(&mut data, u64::MAX)?;
        let exact = str::from_utf8(&data).ok();
        let body =
            Body::Text(exact.map_or_else(|| String::from_utf8_lossy(&data).into(), Into::into));
        let (kind, name) = (ContentKind::File, Some(file.path.clone()));
        match self.screening.treat(Content { kind, name, arguments: None, body }) {
            Err(why) => Err(by_filter(why)),
            Ok(None) => Ok(Inspected::Kept(Box::new(Cursor::new(data)))),
            Ok(Some(new)) if exact.is_some() => Ok(Inspected::Replaced(new.as_str().into())),
            Ok(Some(_)) => Err("a filter would change it, which needs it to be UTF-8".into()),
        }
    }
}

fn by_filter(why: String) -> String {
    format!("a filter {why}")
}

fn is_binary(start: &[u8]) -> bool {
    start.contains(&0) && str::from_utf8(start).is_err_and(|error| error.error_len().is_some())
}
