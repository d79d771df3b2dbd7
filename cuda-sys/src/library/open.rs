//! Opens any library, as its entry in `component.rs` describes it.

use std::ffi::{CStr, CString, c_int, c_void};
use std::mem::transmute;
use std::path::Path;

use crate::component::VersionCall;
use crate::os::Library;
use crate::search::{self, Candidate, Host, Name, Rank, Reason, Refusal};
use crate::{Component, Version};

/// Opens a candidate, and makes sure by one of its symbols that it is the library.
///
/// # Safety
///
/// As for [`Open`](super::Open).
pub(super) unsafe fn checked(candidate: &Candidate) -> Result<Library, Reason> {
    // SAFETY: the caller's promise.
    let library = unsafe { Library::open(&candidate.file.path) }?;
    let symbol = candidate.component.row().symbol;
    if address(candidate, &library, symbol).is_null() {
        return Err(format!("is some other library: it has no {}", symbol.to_string_lossy()).into());
    }
    Ok(library)
}

/// The address of the function that the candidate's header calls `name`, or null.
pub(super) fn address(candidate: &Candidate, library: &Library, name: &CStr) -> *const c_void {
    let address = library.address(name);
    if !address.is_null() || candidate.component != Component::NvJitLink {
        return address;
    }
    // The first nvJitLinks export only versioned names. Their header's plain names are inline
    // functions that forward to those, so the two have one ABI.
    let versioned = CString::new([b"__", name.to_bytes(), b"_12_0"].concat());
    versioned.map_or(address, |name| library.address(&name))
}

/// Opens a file that a candidate needs. The error completes a sentence about the candidate.
///
/// # Safety
///
/// The file is NVIDIA's or behaves as it does.
pub(super) unsafe fn dependency(host: &Host, path: &Path) -> Result<Library, Reason> {
    // SAFETY: the caller's promise.
    (search::inspect(host, path).and_then(|()| unsafe { Library::open(path) }))
        .map_err(|reason| reason.after(format_args!("needs {}, which", path.display())))
}

/// Loads a library that has no function table, keeps it loaded, and returns its version.
///
/// The library asks the system loader for its siblings by name, and the loader may find those of
/// another install, or none. But it reuses a library of that name that is loaded already, so the
/// right siblings are loaded first.
///
/// # Safety
///
/// As for [`Open`](super::Open).
pub(super) unsafe fn with_siblings(
    host: &Host,
    candidate: &Candidate,
) -> Result<Option<Version>, Refusal> {
    let (row, name) = (candidate.component.row(), |stem| Name { os: host.os, stem });
    let is_missing = |stem| candidate.file.siblings(name(stem)).is_empty();
    if let Some(core) = row.core.first().filter(|_| row.core.iter().copied().all(is_missing)) {
        return Err(Reason::from(format!("has no {} beside it", name(core).pattern())).into());
    }
    let (mut libraries, mut foreign) = (Vec::new(), String::new());
    let siblings = if candidate.rank == Rank::Loaded { &[] } else { row.siblings };
    for name in siblings.iter().copied().map(name) {
        let Some(own) = search::in_same_install(&candidate.file, name) else { continue };
        let is_same_major = |version: Vec<u32>| version.first() == own.version.first();
        match host.loaded.iter().find(|path| name.version_of(path).is_some_and(is_same_major)) {
            // The loader takes the first library of a name, so a second copy would not be used.
            // If the candidate then fails to load, the first is the likely cause.
            Some(first) => foreign += &format!("; it would run on {}", first.display()),
            // SAFETY: the caller's promise.
            None => libraries.push(unsafe { dependency(host, &own.path) }?),
        }
    }
    // SAFETY: the caller's promise.
    let library = unsafe { checked(candidate) }.map_err(|it| Reason::from(it.text + &foreign))?;
    // SAFETY: the caller's promise.
    let version = unsafe { version(candidate, &library) };
    libraries.into_iter().chain([library]).for_each(Library::keep);
    Ok(version)
}

/// The version that the candidate's `library` tells, if it does.
///
/// # Safety
///
/// The library is NVIDIA's or behaves as it does.
pub(super) unsafe fn version(candidate: &Candidate, library: &Library) -> Option<Version> {
    type Encoded = unsafe extern "C" fn(*mut c_int) -> c_int;
    type Pair = unsafe extern "C" fn(*mut c_int, *mut c_int) -> c_int;
    type Property = unsafe extern "C" fn(c_int, *mut c_int) -> c_int;

    let (symbol, call) = candidate.component.row().version;
    let address = Some(library.address(symbol)).filter(|address| !address.is_null())?;
    let (mut major, mut minor) = (0, 0);
    // SAFETY: the row gives the function's type, and the pointers are valid.
    let status = unsafe {
        match call {
            VersionCall::Encoded => {
                let status = transmute::<*const c_void, Encoded>(address)(&mut major);
                return (status == 0).then(|| Version::decode(major));
            }
            VersionCall::Nccl => {
                let status = transmute::<*const c_void, Encoded>(address)(&mut major);
                return (status == 0).then(|| Version::decode_nccl(major));
            }
            VersionCall::Pair => transmute::<*const c_void, Pair>(address)(&mut major, &mut minor),
            VersionCall::Property => {
                let get = transmute::<*const c_void, Property>(address);
                get(0, &mut major) | get(1, &mut minor)
            }
        }
    };
    (status == 0).then(|| Version::from_c(major, minor))
}
