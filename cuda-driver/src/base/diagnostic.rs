//! A compiler's messages, printed as rustc prints its own.

use std::fmt;
use std::path::Path;

/// How serious a [`Diagnostic`] is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Severity {
    /// The compile failed.
    Error,
    /// The compile went on.
    Warning,
    /// A remark, such as an optimization report.
    Note,
}

/// One message from the compiler. `Display` shows it with its source line.
// The fields are public only for `cuda-nvrtc`, which reads them from a log.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Diagnostic {
    #[doc(hidden)]
    pub severity: Severity,
    #[doc(hidden)]
    pub message: String,
    #[doc(hidden)]
    pub file: Option<String>,
    #[doc(hidden)]
    pub line: Option<u32>,
    #[doc(hidden)]
    pub column: Option<u32>,
    #[doc(hidden)]
    pub source_line: Option<String>,
    /// A long `source_line` is cut at the front. Subtract this from `column` for the place in it.
    #[doc(hidden)]
    pub skipped: u32,
    /// Lines of context and advice, each starting with `note:` or `help:`.
    #[doc(hidden)]
    pub notes: Vec<String>,
}

impl Diagnostic {
    /// How serious it is.
    pub fn severity(&self) -> Severity {
        self.severity
    }

    /// The compiler's words, without the location.
    pub fn message(&self) -> &str {
        &self.message
    }

    /// The absolute path of a file, or the name of in-memory text. The assembler names none.
    pub fn file(&self) -> Option<&Path> {
        self.file.as_deref().map(Path::new)
    }

    /// The line, counted from 1.
    pub fn line(&self) -> Option<u32> {
        self.line
    }

    /// The character within the line, counted from 1. NVRTC 11 gives none.
    pub fn column(&self) -> Option<u32> {
        self.column
    }
}

impl fmt::Display for Diagnostic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let label = match self.severity {
            Severity::Error => "error",
            Severity::Warning => "warning",
            Severity::Note => "note",
        };
        write!(f, "{label}: {}", self.message)?;
        let number = self.line.map(|line| line.to_string()).unwrap_or_default();
        let gutter = " ".repeat(number.len());
        if let Some(file) = self.file() {
            let here = std::env::current_dir().unwrap_or_default();
            let file = file.strip_prefix(here).unwrap_or(file).display();
            let column = self.column.map(|column| format!(":{column}")).unwrap_or_default();
            write!(f, "\n{gutter}--> {file}:{number}{column}")?;
        }
        if let Some(source) = &self.source_line {
            // A stray escape code must show, and must not reach the terminal.
            let widen =
                |text: &str| text.replace('\t', "    ").replace(char::is_control, "\u{fffd}");
            write!(f, "\n{gutter} |\n{number} | {}\n{gutter} |", widen(source.trim_end()))?;
            if let Some(column) = self.column {
                let before: String = source
                    .chars()
                    .take(column.saturating_sub(self.skipped).saturating_sub(1) as usize)
                    .collect();
                write!(f, " {}^", " ".repeat(widen(&before).chars().count()))?;
            }
        }
        self.notes.iter().try_for_each(|note| write!(f, "\n{gutter} = {note}"))
    }
}
