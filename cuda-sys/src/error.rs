//! Why a library could not be loaded.

use std::panic::AssertUnwindSafe;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{fmt, io};

use crate::Version;
use crate::search::Reason;

/// A place or a file that the search tried, and why it went on.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Attempt {
    place: String,
    reason: Reason,
    is_of_a_file: bool,
}

impl Attempt {
    pub(crate) fn of_place(place: &str, reason: &str) -> Self {
        Self { place: place.into(), reason: reason.into(), is_of_a_file: false }
    }

    pub(crate) fn of_file(file: &Path, reason: Reason) -> Self {
        Self { place: file.display().to_string(), reason, is_of_a_file: true }
    }

    pub(crate) fn is_of_a_file(&self) -> bool {
        self.is_of_a_file
    }

    /// A file, a folder or a variable.
    pub fn place(&self) -> &str {
        &self.place
    }

    /// Why it gave no library.
    pub fn reason(&self) -> &str {
        &self.reason.text
    }
}

impl fmt::Display for Attempt {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.place, self.reason())
    }
}

/// A line for each refused file, then one for each reason why places had no file.
pub(crate) fn digest(tried: &[Attempt]) -> Vec<String> {
    let (files, mut places): (Vec<_>, Vec<_>) = tried.iter().partition(|it| it.is_of_a_file);
    let mut lines: Vec<String> = files.iter().map(ToString::to_string).collect();
    places.sort_by_key(|attempt| attempt.reason());
    for group in places.chunk_by(|a, b| a.reason == b.reason) {
        let names: Vec<&str> = group.iter().map(|attempt| attempt.place()).collect();
        lines.push(format!("{}: {}", group[0].reason(), names.join(", ")));
    }
    lines
}

/// A library could not be loaded. The message says what was tried and what to do.
///
/// Its `source` is the [`io::Error`] of the first file that could not be read, if there was one.
#[derive(Clone)]
pub struct LoadError(Arc<Details>);

struct Details {
    summary: String,
    tried: Vec<Attempt>,
    /// A library that loads, but cannot work without another file.
    incomplete: Option<(PathBuf, Version)>,
    /// `io::Error` is not `UnwindSafe`, and `LoadError` must be. The wrapper is sound, since
    /// nothing changes the error.
    source: Option<AssertUnwindSafe<io::Error>>,
}

impl LoadError {
    pub(crate) fn new(
        summary: String,
        incomplete: Option<(PathBuf, Version)>,
        tried: Vec<Attempt>,
    ) -> Self {
        let code = tried.iter().find_map(|attempt| attempt.reason.os_error);
        let source = code.map(io::Error::from_raw_os_error).map(AssertUnwindSafe);
        Self(Arc::new(Details { summary, tried, incomplete, source }))
    }

    /// Each place that was tried, in order.
    pub fn tried(&self) -> &[Attempt] {
        &self.0.tried
    }

    pub(crate) fn incomplete_library(&self) -> Option<&(PathBuf, Version)> {
        self.0.incomplete.as_ref()
    }

    /// The message without the list of places.
    pub(crate) fn summary(&self) -> String {
        self.0.summary.clone()
    }
}

impl fmt::Display for LoadError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.summary)?;
        // With a single attempt, the summary has already named the file and the reason.
        if self.0.tried.len() > 1 {
            f.write_str("\nTried:")?;
            digest(&self.0.tried).iter().try_for_each(|line| write!(f, "\n  {line}"))?;
        }
        Ok(())
    }
}

impl fmt::Debug for LoadError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl std::error::Error for LoadError {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        Some(&self.0.source.as_ref()?.0)
    }
}
