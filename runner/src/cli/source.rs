//! Code named on the command line.

use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result};
use codeward::analysis::MAX_SOURCE_BYTES;

/// Code, and what to call it in a report.
pub struct Source {
    pub name: String,
    pub code: String,
}

impl Source {
    pub fn given(code: String) -> Self {
        Self { name: "<code>".into(), code }
    }

    /// A file, or standard input for `-`.
    pub fn read(path: &Path) -> Result<Self> {
        let (name, reader): (String, Box<dyn Read>) = match path.to_str() {
            Some("-") => ("<stdin>".into(), Box::new(std::io::stdin())),
            _ => {
                let file =
                    std::fs::File::open(path).with_context(|| format!("cannot read {path:?}"))?;
                (path.display().to_string(), Box::new(file))
            }
        };
        let mut bytes = Vec::new();
        let most = MAX_SOURCE_BYTES as u64 + 1;
        reader
            .take(most)
            .read_to_end(&mut bytes)
            .with_context(|| format!("cannot read {name:?}"))?;
        // Code past the limit is refused for its size, wherever it was cut.
        let code = match bytes.len() > MAX_SOURCE_BYTES {
            true => String::from_utf8_lossy(&bytes).into_owned(),
            false => String::from_utf8(bytes)
                .with_context(|| format!("{name:?} is not UTF-8; save it as UTF-8"))?,
        };
        Ok(Self { name, code })
    }
}
