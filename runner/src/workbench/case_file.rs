//! Finds case files, and reads one of any length in constant memory.

use std::fs::File;
use std::io::{BufRead, BufReader, Read};
use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result, ensure};
use serde::Deserialize;

use super::case::{Case, Tool};
use super::folder::files_under;
use crate::config::Document;

/// A file is parsed in pieces of about this size, each cut just before a `[[case]]` line.
const PIECE_BYTES: usize = 32 << 10;
const MAX_PIECE_BYTES: usize = 16 << 20;

/// A folder's `cases.toml`, and the `.toml` files in its `cases` folder.
pub fn case_files(folder: &Path) -> Result<Vec<PathBuf>> {
    let mut files = Vec::from_iter(Some(folder.join("cases.toml")).filter(|file| file.exists()));
    if folder.join("cases").is_dir() {
        files.extend(files_under(&folder.join("cases"))?);
    }
    files.retain(|file| file.extension().is_some_and(|end| end.eq_ignore_ascii_case("toml")));
    Ok(files)
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Piece {
    settings: Option<toml::Table>,
    tools: Option<Vec<Tool>>,
    #[serde(default)]
    case: Vec<Case>,
}

/// The cases of one file, each with the file's defaults filled in.
pub(super) struct CaseFile {
    path: PathBuf,
    reader: BufReader<File>,
    /// Read and not yet parsed, after `lines_before` lines that were.
    text: String,
    lines_before: usize,
    parsed: std::vec::IntoIter<Case>,
    taken: usize,
    settings: Option<toml::Table>,
    tools: Option<Vec<Tool>>,
}

impl CaseFile {
    pub fn open(path: &Path) -> Result<Self> {
        let file = File::open(path).with_context(|| format!("cannot read {}", path.display()))?;
        Ok(Self {
            path: path.into(),
            reader: BufReader::new(file),
            text: String::new(),
            lines_before: 0,
            parsed: Default::default(),
            taken: 0,
            settings: None,
            tools: None,
        })
    }

    pub fn next_case(&mut self) -> Result<Option<Case>> {
        if self.parsed.len() == 0 {
            let is_first = self.lines_before == 0;
            let Piece { settings, tools, case } = self.next_piece()?;
            if is_first {
                (self.settings, self.tools) = (settings, tools);
            } else {
                ensure!(
                    settings.is_none() && tools.is_none(),
                    "{}: the file's own `settings` and `tools` must come before its first case",
                    self.path.display()
                );
            }
            self.parsed = case.into_iter();
        }
        let Some(mut case) = self.parsed.next() else { return Ok(None) };
        self.taken += 1;
        let place = || format!("{}, case {} ({:?})", self.path.display(), self.taken, case.name);
        case.check().with_context(place)?;
        case.settings = case.settings.or_else(|| self.settings.clone());
        case.tools = case.tools.or_else(|| self.tools.clone());
        Ok(Some(case))
    }

    fn next_piece(&mut self) -> Result<Piece> {
        let mut wanted = PIECE_BYTES;
        loop {
            let (cut, at_end) = self.read_to_header(wanted)?;
            let piece = &self.text[..cut];
            match Document::new(&self.path, piece).parse::<Piece>() {
                Ok(parsed) if at_end || !parsed.case.is_empty() => {
                    self.lines_before += piece.lines().count();
                    self.text.drain(..cut);
                    return Ok(parsed);
                }
                // Parsed again at its place in the file, so that the error names the right line.
                Err(_) if at_end || piece.parse::<toml::Table>().is_ok() => {
                    let placed = "\n".repeat(self.lines_before) + piece;
                    return Document::new(&self.path, &placed).parse();
                }
                // The cut may have fallen inside a string of several lines.
                _ => wanted = cut * 2,
            }
        }
    }

    /// Reads at least `wanted` bytes, and then up to a header or the end. Says where, and which.
    fn read_to_header(&mut self, wanted: usize) -> Result<(usize, bool)> {
        loop {
            let start = self.text.len();
            let read = (&mut self.reader).take(MAX_PIECE_BYTES as u64).read_line(&mut self.text);
            let read = read.with_context(|| format!("cannot read {}", self.path.display()))?;
            let is_header = start >= wanted && self.text[start..].trim().starts_with("[[case]]");
            if read == 0 || is_header {
                return Ok((start, !is_header));
            }
            ensure!(
                self.text.len() < MAX_PIECE_BYTES,
                "{}: no valid TOML ends within 16 MiB of line {}",
                self.path.display(),
                self.lines_before + 1
            );
        }
    }
}
