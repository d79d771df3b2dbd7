//! The system loader.

#[cfg_attr(unix, path = "unix.rs")]
#[cfg_attr(windows, path = "windows.rs")]
mod native;

use std::error::Error;
use std::ffi::{CStr, c_void};
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};

pub(crate) use native::{is_privileged, run_path};

use crate::search::{Reason, real_path};

/// The files that we opened and have not kept.
///
/// A library that we opened and refused may stay mapped after it is closed. The search prefers
/// libraries that are in the process already, so it must be able to leave these out.
fn on_trial() -> MutexGuard<'static, Vec<PathBuf>> {
    static ON_TRIAL: Mutex<Vec<PathBuf>> = Mutex::new(Vec::new());
    ON_TRIAL.lock().unwrap_or_else(PoisonError::into_inner)
}

/// An open shared library. Dropping it closes it, so one that is put to use is [kept](Self::keep).
pub(crate) struct Library(native::Library, PathBuf);

impl Library {
    /// Opens the file with every symbol bound, or says why not in words that follow its name.
    ///
    /// # Safety
    ///
    /// The library's initialisers and finalisers are sound to run.
    pub(crate) unsafe fn open(path: &Path) -> Result<Self, Reason> {
        let mut opened = on_trial();
        if !native::loaded().iter().chain(opened.iter()).any(|known| known == path) {
            opened.push(path.into());
        }
        drop(opened);
        // SAFETY: the caller's promise.
        unsafe { native::open(path) }
            .map(|library| Self(library, path.into()))
            .map_err(|error| format!("does not load: {}", error.source().unwrap_or(&error)).into())
    }

    /// The library that is loaded already and that `name` would open. Runs no new code.
    pub(crate) fn already_open(name: &str) -> Option<Self> {
        Some(Self(native::already_open(name)?, name.into()))
    }

    /// The address of a symbol, or null.
    pub(crate) fn address(&self, name: &CStr) -> *const c_void {
        // SAFETY: the symbol is read as a bare address, which any symbol is.
        unsafe { self.0.get::<*const c_void>(name) }.map_or(std::ptr::null(), |symbol| *symbol)
    }

    /// The file that provides a symbol: on Unix, that may be one of the library's dependencies.
    pub(crate) fn provider_of(&self, name: &CStr) -> Option<PathBuf> {
        let address = self.address(name);
        if address.is_null() { None } else { native::file_at(address) }
    }

    /// Leaves it loaded for the rest of the process.
    pub(crate) fn keep(self) {
        on_trial().retain(|path| *path != self.1);
        std::mem::forget(self.0);
    }
}

/// The files of the libraries in the process, less those that we only tried.
pub(crate) fn in_use() -> Vec<PathBuf> {
    let opened = on_trial();
    native::loaded().into_iter().filter(|path| !opened.contains(path)).collect()
}

/// Whether two paths lead to one file.
pub(crate) fn same_file(a: &Path, b: &Path) -> bool {
    real_path(a) == real_path(b)
}

/// The folder above the program's `bin`, unless anyone may add files to it, as to `/tmp`.
pub(crate) fn prefix() -> Option<PathBuf> {
    let program = std::env::current_exe().ok()?;
    let bin = program.parent().filter(|it| it.ends_with("bin") || it.ends_with("Scripts"))?;
    #[cfg(unix)]
    if std::os::unix::fs::MetadataExt::mode(&bin.parent()?.metadata().ok()?) & 0o002 != 0 {
        return None;
    }
    Some(bin.parent()?.into())
}
