//! The on-disk cache of compiled programs.

mod codec;
pub(crate) mod store;

use std::path::PathBuf;

use store::Store;

const DEFAULT_MAX_BYTES: u64 = 1 << 30;

/// Where compiled programs are kept between runs.
///
/// An entry is used only while the source, the options, the target, the compiler and every file
/// that an include can resolve to are unchanged. Damage or an I/O error is a miss. Any number of
/// threads and processes may share a folder.
///
/// The default is `CUDA_SAFE_CACHE_DIR`, or else `cuda-safe` in the user's cache folder. Setting
/// `CUDA_SAFE_NO_CACHE=1` turns the default off.
///
/// Entries are code that runs on the GPU, so they are trusted as far as the program's own
/// executable is. On Unix they are written for the owner alone, and any that another user could
/// have written is ignored.
///
/// ```
/// use cuda_nvrtc::{Cache, Program};
///
/// # let folder = tempfile::tempdir()?;
/// # let folder = folder.path();
/// let program = Program::new("__global__ void k() {}").cache(Cache::at(folder));
/// assert!(!program.compile("sm_80")?.is_from_cache());
/// assert!(program.compile("sm_80")?.is_from_cache());
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug)]
pub struct Cache {
    folder: Option<PathBuf>,
    max_bytes: u64,
}

impl Cache {
    /// A cache in a subfolder of `folder`, which is created when first needed.
    pub fn at(folder: impl Into<PathBuf>) -> Self {
        Self { folder: Some(folder.into()), max_bytes: DEFAULT_MAX_BYTES }
    }

    /// No cache: nothing is read from disk or written to it.
    pub fn off() -> Self {
        Self { folder: None, max_bytes: 0 }
    }

    /// Bounds the size, which is 1 GiB by default. The least recently used entries go first.
    #[must_use]
    pub fn max_bytes(mut self, max_bytes: u64) -> Self {
        self.max_bytes = max_bytes;
        self
    }

    pub(crate) fn store(&self) -> Option<Store> {
        Some(Store { folder: self.folder.as_ref()?.join("nvrtc"), max_bytes: self.max_bytes })
    }
}

impl Default for Cache {
    fn default() -> Self {
        cuda_sys::cache_folder().map_or_else(Self::off, Self::at)
    }
}
