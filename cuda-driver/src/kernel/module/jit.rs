//! Handing images to the driver's loader and linker, and keeping their logs.

use std::ffi::{CStr, c_void};
use std::{fmt, ptr};

use cuda_sys::driver::{CUjit_option, CUjitInputType, CUlinkState, CUmodule};

use super::{Entry, cubin, ptx};
use crate::base::{Error, ErrorKind, Result, log_failure};
use crate::raw::{Primary, call};

const LOG_BYTES: usize = 16 << 10;

/// A copy of an image: aligned, as the driver reads a binary's headers in place, and terminated, as
/// it reads PTX as a C string.
pub(super) struct Image {
    words: Vec<u64>,
    len: usize,
    format: CUjitInputType,
}

impl Image {
    pub(super) fn new(bytes: &[u8]) -> Result<Self> {
        let (format, bytes) = match bytes {
            [0x7f, b'E', b'L', b'F', ..] => (CUjitInputType::CU_JIT_INPUT_CUBIN, bytes),
            [0x50, 0xed, 0x55, 0xba, ..] => (CUjitInputType::CU_JIT_INPUT_FATBINARY, bytes),
            _ if bytes.starts_with(b"!<arch>\n") => (CUjitInputType::CU_JIT_INPUT_LIBRARY, bytes),
            _ => (CUjitInputType::CU_JIT_INPUT_PTX, ptx_text(bytes)?.as_bytes()),
        };
        let mut words = vec![0; bytes.len() / 8 + 1];
        bytemuck::cast_slice_mut(&mut words)[..bytes.len()].copy_from_slice(bytes);
        Ok(Self { words, len: bytes.len(), format })
    }

    fn is_ptx(&self) -> bool {
        self.format == CUjitInputType::CU_JIT_INPUT_PTX
    }

    pub(super) fn ptx(&self) -> Option<&str> {
        self.is_ptx().then(|| str::from_utf8(self.bytes()).ok())?
    }

    fn bytes(&self) -> &[u8] {
        &bytemuck::cast_slice(&self.words)[..self.len]
    }

    /// Its kernels, if they can be read from it.
    pub(super) fn entries(&self) -> Option<Vec<Entry>> {
        match self.format {
            CUjitInputType::CU_JIT_INPUT_PTX => self.ptx().map(ptx::entries),
            CUjitInputType::CU_JIT_INPUT_CUBIN => cubin::entries(self.bytes()),
            // A library's kernels are not listed, so that it does not hide those of other images.
            CUjitInputType::CU_JIT_INPUT_LIBRARY => Some(Vec::new()),
            _ => None,
        }
    }

    fn as_ptr(&self) -> *const c_void {
        self.words.as_ptr().cast()
    }
}

fn bad_image(cause: fmt::Arguments<'_>) -> Error {
    Error::new(ErrorKind::InvalidImage, cause)
}

fn ptx_text(bytes: &[u8]) -> Result<&str> {
    let text = str::from_utf8(bytes).map_err(|error| {
        bad_image(format_args!("the image is no CUBIN, fat binary or UTF-8 PTX: {error}"))
    })?;
    let text = text.trim_start_matches('\u{feff}').trim_end_matches('\0');
    match text.find('\0') {
        // The driver would take it for the end.
        Some(offset) => Err(bad_image(format_args!("the PTX holds a NUL at byte {offset}"))),
        None if text.is_empty() => Err(bad_image(format_args!("the image is empty"))),
        None => Ok(text),
    }
}

/// The options that ask for an error log. A linker keeps pointers to all three vectors.
struct Log {
    text: Vec<u8>,
    options: Vec<CUjit_option>,
    values: Vec<*mut c_void>,
}

impl Log {
    const OPTION_COUNT: u32 = 2;

    fn new() -> Self {
        let mut text = vec![0_u8; LOG_BYTES + 1];
        let options = vec![
            CUjit_option::CU_JIT_ERROR_LOG_BUFFER,
            CUjit_option::CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES,
        ];
        let values = vec![text.as_mut_ptr().cast(), ptr::without_provenance_mut(LOG_BYTES)];
        Self { text, options, values }
    }

    fn explain(&self, task: &str, error: Error) -> Error {
        let log = CStr::from_bytes_until_nul(&self.text).unwrap_or_default().to_string_lossy();
        match log.trim() {
            "" => error.during(task),
            log => error.during(format_args!("{task} ({log})")).with_output(Vec::new(), log.into()),
        }
    }
}

/// # Safety
///
/// The image is well formed.
pub(super) unsafe fn load(primary: &Primary, image: &Image) -> Result<CUmodule> {
    if image.format == CUjitInputType::CU_JIT_INPUT_LIBRARY {
        return Err(bad_image(format_args!("the image is a static library, which must be linked")));
    }
    // SAFETY: promised by the caller.
    unsafe { load_from(primary, image.as_ptr()) }
}

/// # Safety
///
/// `image` points to a well-formed image.
unsafe fn load_from(primary: &Primary, image: *const c_void) -> Result<CUmodule> {
    let mut log = Log::new();
    let (options, values) = (log.options.as_mut_ptr(), log.values.as_mut_ptr());
    let mut module = ptr::null_mut();
    // SAFETY: the output and the log are valid, and the caller vouches for the image.
    unsafe {
        call!(primary, cuModuleLoadDataEx(&mut module, image, Log::OPTION_COUNT, options, values))
    }
    .map_err(|error| log.explain("cannot load the module", error))?;
    Ok(module)
}

/// # Safety
///
/// The images are well formed.
pub(super) unsafe fn link(primary: &Primary, images: &[Image]) -> Result<CUmodule> {
    let mut log = Log::new();
    let (options, values) = (log.options.as_mut_ptr(), log.values.as_mut_ptr());
    let mut state = ptr::null_mut();
    // SAFETY: the output is valid, and the log outlives the linker.
    unsafe { call!(primary, cuLinkCreate_v2(Log::OPTION_COUNT, options, values, &mut state)) }?;
    let linker = Linker { state, primary };
    let explain = |error: Error| log.explain("cannot link the module", error);
    for image in images {
        let size = image.len + usize::from(image.is_ptx());
        let (data, name) = (image.as_ptr().cast_mut(), c"unit".as_ptr());
        let (no_options, no_values) = (ptr::null_mut(), ptr::null_mut());
        // SAFETY: the image has this size, and the driver only reads it.
        unsafe {
            call!(
                primary,
                cuLinkAddData_v2(
                    linker.state,
                    image.format,
                    data,
                    size,
                    name,
                    0,
                    no_options,
                    no_values
                )
            )
        }
        .map_err(explain)?;
    }
    let (mut linked, mut size) = (ptr::null_mut(), 0);
    // SAFETY: the outputs are valid.
    unsafe { call!(primary, cuLinkComplete(linker.state, &mut linked, &mut size)) }
        .map_err(explain)?;
    // SAFETY: the linker made this image, and owns it until it drops.
    unsafe { load_from(primary, linked) }
}

struct Linker<'a> {
    state: CUlinkState,
    primary: &'a Primary,
}

impl Drop for Linker<'_> {
    fn drop(&mut self) {
        // SAFETY: we own the linker.
        log_failure("destroy a linker", unsafe { call!(self.primary, cuLinkDestroy(self.state)) });
    }
}
