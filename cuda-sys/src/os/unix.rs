//! The loader of Linux and macOS.

use std::ffi::{CStr, OsStr, c_char, c_void};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use libc::{RTLD_LOCAL, RTLD_NOLOAD, RTLD_NOW};
pub(super) use libloading::os::unix::Library;

/// # Safety
///
/// The library's initialisers and finalisers are sound to run.
pub(super) unsafe fn open(path: &Path) -> Result<Library, libloading::Error> {
    // Some of NVIDIA's wheels have the current directory on their run path, so the loader could take
    // one of these system libraries from there. Loading the system's copies first prevents that.
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    for part in ["libpthread.so.0", "librt.so.1", "libdl.so.2", "libm.so.6"] {
        // SAFETY: these are the system's own.
        std::mem::forget(unsafe { Library::new(part) });
    }
    // With `RTLD_NOW`, a dependency that lacks a symbol is an error here, and not a crash later.
    // SAFETY: the caller's promise.
    unsafe { Library::open(Some(path), RTLD_NOW | RTLD_LOCAL) }
}

pub(super) fn already_open(name: &str) -> Option<Library> {
    // SAFETY: with `RTLD_NOLOAD` no initialiser runs.
    unsafe { Library::open(Some(name), RTLD_NOW | RTLD_NOLOAD) }.ok()
}

pub(super) fn file_at(address: *const c_void) -> Option<PathBuf> {
    // SAFETY: zeros are a valid `Dl_info`, and the name that it gets is null or a C string.
    unsafe {
        let mut info: libc::Dl_info = std::mem::zeroed();
        libc::dladdr(address, &mut info);
        path_from_c(info.dli_fname)
    }
}

#[cfg(target_os = "linux")]
pub(crate) fn is_privileged() -> bool {
    // SAFETY: the call has no preconditions.
    unsafe { libc::getauxval(libc::AT_SECURE) != 0 }
}

#[cfg(not(target_os = "linux"))]
pub(crate) fn is_privileged() -> bool {
    // SAFETY: the call has no preconditions.
    unsafe { libc::issetugid() != 0 }
}

#[cfg(target_os = "linux")]
pub(super) fn loaded() -> Vec<PathBuf> {
    use libc::{c_int, dl_iterate_phdr, dl_phdr_info};

    unsafe extern "C" fn visit(object: *mut dl_phdr_info, _: usize, paths: *mut c_void) -> c_int {
        // SAFETY: `paths` is the vector below, and the loader passes an object with a C string.
        unsafe { (*paths.cast::<Vec<PathBuf>>()).extend(path_from_c((*object).dlpi_name)) };
        0
    }
    let mut paths = Vec::<PathBuf>::new();
    // SAFETY: `visit` gets the type of data that it expects.
    unsafe { dl_iterate_phdr(Some(visit), (&raw mut paths).cast()) };
    paths
}

#[cfg(not(target_os = "linux"))]
pub(super) fn loaded() -> Vec<PathBuf> {
    Vec::new()
}

/// The folders that glibc searches on behalf of the executable, less the system's own.
#[cfg(all(target_os = "linux", target_env = "gnu"))]
pub(crate) fn run_path() -> Vec<PathBuf> {
    use libc::{RTLD_DI_SERINFO, RTLD_DI_SERINFOSIZE, dlinfo};

    /// `Dl_serinfo`, which `libc` lacks, is this header, then `count` entries, then their names.
    #[derive(Clone, Copy)]
    #[repr(C)]
    struct Header {
        size: usize,
        count: u32,
    }
    #[repr(C)]
    struct Entry {
        name: *const c_char,
        flags: u32,
    }

    let program = Library::this().into_raw();
    let mut header = Header { size: 0, count: 0 };
    // SAFETY: this request fills in the header alone.
    if unsafe { dlinfo(program, RTLD_DI_SERINFOSIZE, (&raw mut header).cast()) } != 0 {
        return Vec::new();
    }
    let mut buffer = vec![header; header.size / size_of::<Header>() + 1];
    let info = buffer.as_mut_ptr();
    // SAFETY: the buffer starts with the header, and has the size that the header asks for.
    if unsafe { dlinfo(program, RTLD_DI_SERINFO, info.cast()) } != 0 {
        return Vec::new();
    }
    // SAFETY: `dlinfo` wrote that many entries after the header, whose names are in the buffer.
    let entries =
        unsafe { std::slice::from_raw_parts(info.add(1).cast::<Entry>(), header.count as _) };
    // SAFETY: as above.
    let folders = entries.iter().filter_map(|entry| unsafe { path_from_c(entry.name) });

    // glibc's list also holds `LD_LIBRARY_PATH` and the system's folders. They are left out, since
    // the search has separate steps for them.
    let variable = std::env::var_os("LD_LIBRARY_PATH").unwrap_or_default();
    let from_variable: Vec<PathBuf> = std::env::split_paths(&variable).collect();
    let is_system = |folder: &Path| {
        let system = ["/lib", "/lib64", "/usr/lib", "/usr/lib64"].map(Path::new);
        let is_multiarch = folder.as_os_str().as_bytes().ends_with(b"-linux-gnu");
        system.contains(&folder.parent().filter(|_| is_multiarch).unwrap_or(folder))
    };
    folders.filter(|folder| !is_system(folder) && !from_variable.contains(folder)).collect()
}

#[cfg(not(all(target_os = "linux", target_env = "gnu")))]
pub(crate) fn run_path() -> Vec<PathBuf> {
    Vec::new()
}

/// # Safety
///
/// `name` is null or a C string.
unsafe fn path_from_c(name: *const c_char) -> Option<PathBuf> {
    // SAFETY: the caller's promise.
    (!name.is_null()).then(|| OsStr::from_bytes(unsafe { CStr::from_ptr(name) }.to_bytes()).into())
}
