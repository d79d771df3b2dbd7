//! The loader of Windows.

use std::ffi::{OsString, c_void};
use std::os::windows::ffi::OsStringExt;
use std::path::{Path, PathBuf};
use std::ptr::null_mut;

pub(super) use libloading::os::windows::Library;
use windows_sys::Win32::Foundation::HMODULE;
use windows_sys::Win32::System::LibraryLoader::{
    GET_MODULE_HANDLE_EX_FLAG_FROM_ADDRESS, GET_MODULE_HANDLE_EX_FLAG_UNCHANGED_REFCOUNT,
    GetModuleFileNameW, GetModuleHandleExW, LOAD_LIBRARY_SEARCH_DEFAULT_DIRS,
    LOAD_LIBRARY_SEARCH_DLL_LOAD_DIR,
};
use windows_sys::Win32::System::ProcessStatus::K32EnumProcessModules;
use windows_sys::Win32::System::Threading::GetCurrentProcess;

/// # Safety
///
/// The library's initialisers and finalisers are sound to run.
pub(super) unsafe fn open(path: &Path) -> Result<Library, libloading::Error> {
    // Dependencies come from beside it, and never from the current directory.
    let flags = LOAD_LIBRARY_SEARCH_DLL_LOAD_DIR | LOAD_LIBRARY_SEARCH_DEFAULT_DIRS;
    // SAFETY: the caller's promise.
    unsafe { Library::load_with_flags(path, flags) }
}

pub(super) fn already_open(name: &str) -> Option<Library> {
    Library::open_already_loaded(name).ok()
}

pub(super) fn file_at(address: *const c_void) -> Option<PathBuf> {
    let flags =
        GET_MODULE_HANDLE_EX_FLAG_FROM_ADDRESS | GET_MODULE_HANDLE_EX_FLAG_UNCHANGED_REFCOUNT;
    let mut module = null_mut();
    // SAFETY: `address` is only compared, and `module` is writable.
    let found = unsafe { GetModuleHandleExW(flags, address.cast(), &mut module) };
    if found == 0 { None } else { file_of(module, &mut name_buffer()) }
}

pub(crate) fn is_privileged() -> bool {
    false
}

pub(super) fn loaded() -> Vec<PathBuf> {
    let mut modules: Vec<HMODULE> = Vec::new();
    let mut needed = 0;
    loop {
        let size = size_of_val(modules.as_slice()) as u32;
        // SAFETY: `modules` has `size` bytes, and `needed` is writable.
        let listed = unsafe {
            K32EnumProcessModules(GetCurrentProcess(), modules.as_mut_ptr(), size, &mut needed)
        };
        modules.resize(needed as usize / size_of::<HMODULE>(), null_mut());
        if listed == 0 || needed <= size {
            break;
        }
    }
    let mut buffer = name_buffer();
    modules.into_iter().filter_map(|module| file_of(module, &mut buffer)).collect()
}

/// The folder of the executable.
pub(crate) fn run_path() -> Vec<PathBuf> {
    std::env::current_exe().iter().filter_map(|program| Some(program.parent()?.into())).collect()
}

/// Holds the longest path that Windows allows.
fn name_buffer() -> Vec<u16> {
    vec![0; 1 << 15]
}

fn file_of(module: HMODULE, buffer: &mut [u16]) -> Option<PathBuf> {
    // SAFETY: the buffer has that capacity, and a stale handle only makes the call fail.
    let length = unsafe { GetModuleFileNameW(module, buffer.as_mut_ptr(), buffer.len() as u32) };
    (length != 0).then(|| OsString::from_wide(&buffer[..length as usize]).into())
}
