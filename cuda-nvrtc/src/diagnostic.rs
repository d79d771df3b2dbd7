//! The compiler's messages, parsed from its log and printed as rustc prints its own.

use std::fmt;
use std::path::Path;

/// A longer source line is cut, since each of many messages about it would repeat it.
const MAX_SHOWN_CHARS: usize = 200;

/// What ptxas says when it serializes `wgmma`, ignores `setmaxnreg` or meets a slow modifier.
const LOSSES: [&str; 2] = ["Performance Loss", "reduced performance"];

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
///
/// ```
/// use cuda_nvrtc::{Program, Severity};
///
/// let error = Program::new("__global__ void k() {\n  oops();\n}").compile("sm_80").unwrap_err();
/// let first = &error.diagnostics()[0];
/// assert_eq!((first.severity(), first.line()), (Severity::Error, Some(2)));
/// assert!(first.message().contains("oops"));
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Diagnostic {
    pub(crate) severity: Severity,
    pub(crate) message: String,
    pub(crate) file: Option<String>,
    pub(crate) line: Option<u32>,
    pub(crate) column: Option<u32>,
    pub(crate) source_line: Option<String>,
    /// How many characters further left the column is in `source_line`, which may be cut.
    pub(crate) skipped: u32,
    /// Lines of context and advice, each starting with `note:` or `help:`.
    pub(crate) notes: Vec<String>,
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

    /// Shows `line` in place of the compiler's echo, which is of rewritten text or absent.
    pub(crate) fn set_source_line(&mut self, line: &str) {
        if self.source_line.as_deref().map(str::trim_end) != Some(line.trim_end()) {
            self.column = None;
        }
        self.show_excerpt(line);
    }

    /// Shows the part of `line` around the column.
    pub(crate) fn show_excerpt(&mut self, line: &str) {
        let is_long = line.chars().nth(MAX_SHOWN_CHARS).is_some();
        let column = self.column.filter(|_| is_long).unwrap_or(0);
        let cut = column.saturating_sub(MAX_SHOWN_CHARS as u32 / 2);
        let mut rest = line.chars().skip(cut as usize);
        let shown: String = rest.by_ref().take(MAX_SHOWN_CHARS).collect();
        let ellipsis = |is_cut| if is_cut { "…" } else { "" };
        let (before, after) = (ellipsis(cut > 0), ellipsis(rest.next().is_some()));
        self.source_line = Some(format!("{before}{shown}{after}"));
        self.skipped = cut.saturating_sub(1);
    }
}

pub(crate) fn parse(log: &str) -> Vec<Diagnostic> {
    let mut diagnostics: Vec<Diagnostic> = Vec::new();
    let mut lines = log.lines().peekable();
    let mut in_message = false;
    while let Some(line) = lines.next() {
        let caret = lines.peek().filter(|next| next.trim() == "^").map(|next| next.len() - 1);
        let current = diagnostics.last_mut().filter(|_| in_message);
        match (caret, current) {
            (Some(caret), Some(current)) => {
                // Both lines are indented by two, and the caret counts bytes, except on Windows.
                let source = line.strip_prefix("  ").unwrap_or(line);
                let offset = caret.saturating_sub(2);
                let in_bytes = source.char_indices().take_while(|(at, _)| *at < offset).count();
                let before = if cfg!(windows) { offset } else { in_bytes };
                current.source_line = Some(source.into());
                current.column = u32::try_from(before + 1).ok();
                lines.next();
            }
            (_, Some(current)) if line.starts_with(' ') && !line.trim().is_empty() => {
                current.notes.push(format!("note: {}", line.trim()));
            }
            _ => match parse_heading(line) {
                Some(diagnostic) => {
                    diagnostics.push(diagnostic);
                    in_message = true;
                }
                None => in_message &= !line.trim().is_empty(),
            },
        }
    }
    diagnostics
}

fn parse_heading(line: &str) -> Option<Diagnostic> {
    // A path may itself hold "): ", so each is tried.
    let located = line.match_indices("): ").find_map(|(end, _)| {
        let (file, number) = line[..end].rsplit_once('(')?;
        let number = number.parse().ok()?;
        Some(Diagnostic {
            file: Some(file.into()),
            line: Some(number),
            ..parse_message(&line[end + 3..])?
        })
    });
    located.or_else(|| {
        let prefixes = ["nvrtc: ", "ptxas ", "At end of source: ", "Command-line "];
        let rest = prefixes.iter().find_map(|prefix| line.strip_prefix(prefix)).unwrap_or(line);
        // The assembler may give a line of the PTX, which the user has not seen.
        parse_message(rest).or_else(|| parse_message(rest.split_once("; ")?.1))
    })
}

fn parse_message(text: &str) -> Option<Diagnostic> {
    let (label, message) = text.split_once(": ")?;
    let (label, number) = label.split_once('#').unwrap_or((label, ""));
    let severity = match label.trim().to_ascii_lowercase().as_str() {
        "error" | "catastrophic error" | "internal error" | "fatal" => Severity::Error,
        "warning" => Severity::Warning,
        // ptxas labels these as mere information, though the kernel runs slower than written.
        "info" if LOSSES.iter().any(|loss| message.contains(loss)) => Severity::Warning,
        "remark" | "note" if !message.contains("-diag-suppress") => Severity::Note,
        _ => return None,
    };
    let silence = number.strip_suffix("-D").filter(|_| severity == Severity::Warning);
    let notes =
        silence.map(|number| format!("help: `#pragma nv_diag_suppress {number}` silences it"));
    Some(Diagnostic {
        severity,
        message: message.trim().into(),
        file: None,
        line: None,
        column: None,
        source_line: None,
        skipped: 0,
        notes: notes.into_iter().collect(),
    })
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
                let before: String =
                    source.chars().take((column - self.skipped) as usize - 1).collect();
                write!(f, " {}^", " ".repeat(widen(&before).chars().count()))?;
            }
        }
        self.notes.iter().try_for_each(|note| write!(f, "\n{gutter} = {note}"))
    }
}
