//! cuBLAS, with its cuBLASLt.

use std::ffi::CStr;
use std::path::{Path, PathBuf};

use super::{Slot, open};
use crate::cublas::{self, libraryPropertyType};
use crate::os::{self, Library};
use crate::search::{Candidate, Host, LibraryFile, Name, Rank, Refusal};
use crate::{Component, LoadError, Version, cublaslt};

pub(super) static CUBLAS: Slot<Cublas> = Slot::new(Component::Cublas, load);

const LT_SYMBOL: &CStr = c"cublasLtCreate";

/// The [cuBLAS](https://docs.nvidia.com/cuda/cublas/index.html) of this process, with the cuBLASLt
/// of the same install. It loads with no driver.
///
/// ```
/// let cublas = cuda_sys::Cublas::get()?;
/// let has_workspace = cublas.api().cublasSetWorkspace_v2.is_present();
/// println!("cuBLAS {}, workspace: {has_workspace}", cublas.version());
/// # Ok::<(), cuda_sys::LoadError>(())
/// ```
#[derive(Debug)]
pub struct Cublas {
    api: cublas::Api,
    lt: cublaslt::Api,
    lt_path: Option<PathBuf>,
    path: Option<PathBuf>,
}

impl Cublas {
    /// The cuBLAS in use, which the first call searches for. It neither panics nor prints.
    pub fn get() -> Result<&'static Self, LoadError> {
        CUBLAS.get()
    }

    /// Uses the file at `path` as cuBLAS. Fails if another is already in use.
    ///
    /// # Safety
    ///
    /// The file and the cuBLASLt beside it are NVIDIA's or behave as they do. Their initialisers
    /// run.
    pub unsafe fn open(path: impl AsRef<Path>) -> Result<&'static Self, LoadError> {
        // SAFETY: the caller's promise.
        unsafe { CUBLAS.open(path.as_ref()) }
    }

    /// Uses these tables as cuBLAS and cuBLASLt. Fails if others are already in use.
    ///
    /// # Safety
    ///
    /// Their functions behave as those of NVIDIA's libraries do.
    pub unsafe fn install(api: cublas::Api, lt: cublaslt::Api) -> Result<&'static Self, LoadError> {
        CUBLAS.install(Self { api, lt, lt_path: None, path: None })
    }

    /// Its functions.
    #[inline]
    pub fn api(&self) -> &cublas::Api {
        &self.api
    }

    /// The functions of its cuBLASLt, all of which are missing if it has none.
    #[inline]
    pub fn lt(&self) -> &cublaslt::Api {
        &self.lt
    }

    /// Its file, unless it came from [`install`](Self::install).
    pub fn path(&self) -> Option<&Path> {
        self.path.as_deref()
    }

    /// The file of the cuBLASLt that it runs on, where that is known.
    pub fn lt_path(&self) -> Option<&Path> {
        self.lt_path.as_deref()
    }

    /// Its own version, which is not the toolkit's: CUDA 11.0.3 has cuBLAS 11.2.
    #[doc(alias = "cublasGetProperty")]
    pub fn version(&self) -> Version {
        let property = |kind| {
            let mut value = 0;
            if let Ok(get) = self.api.cublasGetProperty.get() {
                // SAFETY: the pointer is valid.
                unsafe { get(kind, &mut value) };
            }
            value
        };
        let major = property(libraryPropertyType::MAJOR_VERSION);
        Version::from_c(major, property(libraryPropertyType::MINOR_VERSION))
    }
}

/// # Safety
///
/// As for [`Open`](super::Open).
unsafe fn load(host: &Host, candidate: &Candidate) -> Result<Cublas, Refusal> {
    // cuBLAS asks the loader for cuBLASLt by name, and the loader prefers any on LD_LIBRARY_PATH to
    // the one beside it. So load the one beside it first. A cuBLAS that is in the process already
    // has its cuBLASLt, and needs none.
    let has_lt = candidate.rank == Rank::Loaded && cfg!(unix);
    let own_lt = if has_lt { None } else { own_lt(host, &candidate.file) };
    // SAFETY: the caller's promise.
    let preloaded = own_lt.as_ref().map(|lt| unsafe { open_lt(host, lt) }).transpose()?;
    // SAFETY: the caller's promise.
    let library = unsafe { open::checked(candidate) }?;

    // On Unix, a lookup in cuBLAS also finds the symbols of the cuBLASLt that it runs on. A
    // stand-in such as the simulator exports both sets itself.
    let bound_lt = library.provider_of(LT_SYMBOL);
    let lt_library = preloaded.as_ref().filter(|_| bound_lt.is_none()).unwrap_or(&library);
    // SAFETY: the caller's promise, and both libraries are kept below.
    let (api, lt) = unsafe {
        let api = cublas::Api::load(|name| library.address(name));
        (api, cublaslt::Api::load(|name| lt_library.address(name)))
    };
    preloaded.into_iter().chain([library]).for_each(Library::keep);
    let lt_path = bound_lt.or(own_lt.map(|lt| lt.path));
    Ok(Cublas { api, lt, lt_path, path: Some(candidate.file.path.clone()) })
}

/// The cuBLASLt beside `cublas` that has the same version in its name, or else the same major
/// version.
fn own_lt(host: &Host, cublas: &LibraryFile) -> Option<LibraryFile> {
    let files = cublas.siblings(Name { os: host.os, stem: "cublasLt" });
    let same_version = files.iter().find(|lt| lt.version == cublas.version);
    let same_major = || files.iter().find(|lt| lt.version.first() == cublas.version.first());
    same_version.or_else(same_major).cloned()
}

/// Opens `own`, unless the process has another file of that name, which cuBLAS would get instead.
///
/// # Safety
///
/// The file is NVIDIA's or behaves as it does.
unsafe fn open_lt(host: &Host, own: &LibraryFile) -> Result<Library, Refusal> {
    let soname = own.version.first().map(|major| format!("libcublasLt.so.{major}"));
    let first = soname.and_then(|name| Library::already_open(&name)?.provider_of(LT_SYMBOL));
    if let Some(first) = first.filter(|first| !os::same_file(first, &own.path)) {
        let (first, own) = (first.display(), own.path.display());
        return Err(Refusal::Conflict {
            reason: format!("would run on {first}, which the process has loaded, not on {own}"),
            remedy: "Set CUDA_SAFE_CUBLAS to the cuBLAS beside the loaded file.".into(),
        });
    }
    // SAFETY: the caller's promise.
    Ok(unsafe { open::dependency(host, &own.path) }?)
}
