//! Results as JUnit XML, for CI systems.

use std::fs::File;
use std::io::{self, BufWriter, Seek, Write};
use std::path::Path;

use super::harness::CaseResult;
use crate::text::visible;

/// A report under way. The totals come first in the file, so cases wait on disk, not in memory.
pub struct Junit {
    cases: BufWriter<File>,
    tests: u64,
    failures: u64,
    seconds: f64,
}

impl Junit {
    /// An empty report.
    pub fn new() -> io::Result<Self> {
        Ok(Self {
            cases: BufWriter::new(tempfile::tempfile()?),
            tests: 0,
            failures: 0,
            seconds: 0.0,
        })
    }

    /// Adds a case of `file`.
    pub fn add(&mut self, file: &str, result: &CaseResult) -> io::Result<()> {
        let (file, name, time) =
            (escaped(file), escaped(&result.name), result.elapsed.as_secs_f64());
        self.tests += 1;
        self.seconds += time;
        write!(self.cases, r#"    <testcase classname="{file}" name="{name}" time="{time:.6}""#)?;
        if result.passed() {
            return writeln!(self.cases, "/>");
        }
        self.failures += 1;
        let account = escaped(&result.account());
        let message = account.lines().next().unwrap_or_default();
        writeln!(self.cases, r#"><failure message="{message}">{account}</failure></testcase>"#)
    }

    /// Writes the report, as one suite of this name.
    pub fn save(self, suite: &str, path: &Path) -> io::Result<()> {
        let Self { cases, tests, failures, seconds } = self;
        let mut cases = cases.into_inner()?;
        cases.rewind()?;
        let totals =
            format!(r#"tests="{tests}" failures="{failures}" errors="0" time="{seconds:.6}""#);
        let mut out = File::create(path)?;
        writeln!(out, "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<testsuites {totals}>")?;
        writeln!(out, r#"  <testsuite name="{}" {totals}>"#, escaped(suite))?;
        io::copy(&mut cases, &mut out)?;
        writeln!(out, "  </testsuite>\n</testsuites>")
    }
}

/// XML cannot hold control characters or the two non-characters, even as references.
fn escaped(text: &str) -> String {
    let text = visible(text).replace(['\u{fffe}', '\u{ffff}'], "\u{fffd}");
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;").replace('"', "&quot;")
}
