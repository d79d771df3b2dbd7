//! The crate's one error type.

use std::fmt;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use cuda_driver::ErrorKind as Common;

use crate::base::dependency::Dependency;
use crate::{Diagnostic, Severity};

/// The result of compiling or loading a program.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// The broad cause of an [`Error`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// NVRTC is missing, incomplete, or failed for a reason other than the source.
    Unavailable,
    /// A source file cannot be read, or is not UTF-8 text.
    Source,
    /// An option, define, header name or name expression is malformed or refused.
    InvalidArgument,
    /// This NVRTC cannot compile for the architecture or the device.
    Architecture,
    /// The compiler rejected the source. See [`Error::diagnostics`].
    Compilation,
    /// The name does not pick out one kernel that can be loaded.
    KernelName,
    /// The Rust signature differs from the kernel's C++ declaration.
    Signature,
    /// The driver failed. See [`Error::driver_error`].
    Driver,
    /// The bytes are not a whole [`Bundle`](crate::Bundle) that this release can read.
    Bundle,
}

/// Why a program could not be compiled or loaded. Printing it gives the cause and the fix.
///
/// Its `source` is the [`std::io::Error`] behind it, if there is one.
#[doc(alias = "nvrtcResult")]
#[derive(Clone)]
pub struct Error(Box<Details>);

#[derive(Clone)]
struct Details {
    kind: ErrorKind,
    common_kind: Common,
    message: String,
    diagnostics: Vec<Diagnostic>,
    log: String,
    dependencies: Option<Vec<Dependency>>,
    /// An I/O error, or the error of a lower layer. Those are not all `UnwindSafe`, and `Error`
    /// must be. The wrapper is sound, since nothing changes the cause.
    cause: Option<Arc<AssertUnwindSafe<Box<dyn std::error::Error + Send + Sync>>>>,
}

impl Error {
    pub(crate) fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        let common_kind = match kind {
            ErrorKind::Unavailable => Common::Unavailable,
            ErrorKind::Architecture => Common::Unsupported,
            ErrorKind::KernelName => Common::NotFound,
            ErrorKind::Signature => Common::Signature,
            ErrorKind::Bundle => Common::InvalidImage,
            _ => Common::InvalidArgument,
        };
        let (message, diagnostics, log) = (message.into(), Vec::new(), String::new());
        let (dependencies, cause) = (None, None);
        Self(Box::new(Details {
            kind,
            common_kind,
            message,
            diagnostics,
            log,
            dependencies,
            cause,
        }))
    }

    /// NVRTC could not do its work, through no fault of the source.
    pub(crate) fn unavailable(common_kind: Common, message: impl fmt::Display) -> Self {
        let error = Self::new(ErrorKind::Unavailable, message.to_string());
        Self(Box::new(Details { common_kind, ..*error.0 }))
    }

    pub(crate) fn caused_by(
        mut self,
        cause: impl std::error::Error + Send + Sync + 'static,
    ) -> Self {
        self.0.cause = Some(Arc::new(AssertUnwindSafe(Box::new(cause))));
        self
    }

    pub(crate) fn invalid_argument(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::InvalidArgument, message)
    }

    pub(crate) fn with_message(mut self, message: String) -> Self {
        self.0.message = message;
        self
    }

    pub(crate) fn with_output(mut self, diagnostics: Vec<Diagnostic>, log: String) -> Self {
        self.0.diagnostics = diagnostics;
        self.0.log = log;
        self
    }

    /// For a source that the compiler rejected: the files that decided that, if all are known.
    pub(crate) fn dependencies(&mut self) -> &mut Option<Vec<Dependency>> {
        &mut self.0.dependencies
    }

    /// The broad cause.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// The cause in the terms that every layer shares, which `cuda_safe::Error::kind` lists.
    pub fn common_kind(&self) -> cuda_driver::ErrorKind {
        self.0.common_kind
    }

    /// The compiler's errors and warnings. Empty if the compiler did not run.
    pub fn diagnostics(&self) -> &[Diagnostic] {
        &self.0.diagnostics
    }

    /// The compiler's log as it printed it. Empty if the compiler did not run.
    pub fn log(&self) -> &str {
        &self.0.log
    }

    /// The driver's error, if the kind is [`ErrorKind::Driver`]. If it refused both the CUBIN and
    /// the PTX, this is the PTX's error, and the message has both.
    pub fn driver_error(&self) -> Option<&cuda_driver::Error> {
        self.0.cause.as_ref()?.downcast_ref()
    }

    /// Whether every later call on the context fails too. Only a new process recovers.
    pub fn is_fatal(&self) -> bool {
        self.driver_error().is_some_and(cuda_driver::Error::is_fatal)
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.message)?;
        const MAX_SHOWN: usize = 25;
        // A flood of warnings must not bury the error.
        let all = &self.0.diagnostics;
        let is_shown = |d: &&Diagnostic| all.len() <= MAX_SHOWN || d.severity == Severity::Error;
        let shown: Vec<_> = all.iter().filter(is_shown).take(MAX_SHOWN).collect();
        shown.iter().try_for_each(|diagnostic| write!(f, "\n\n{diagnostic}"))?;
        match all.len() - shown.len() {
            0 => Ok(()),
            hidden => write!(f, "\n\n{hidden} more messages are in `Error::diagnostics`."),
        }
    }
}

// `main` prints its error with `Debug`.
impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl std::error::Error for Error {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        // A lower layer's message is this one's, so to list that error too would print it twice.
        let cause = &*self.0.cause.as_ref()?.0;
        if cause.is::<std::io::Error>() { Some(cause) } else { cause.source() }
    }
}

impl From<cuda_driver::Error> for Error {
    fn from(driver_error: cuda_driver::Error) -> Self {
        let mut error = Self::new(ErrorKind::Driver, driver_error.to_string());
        error.0.common_kind = driver_error.kind();
        error.caused_by(driver_error)
    }
}
