//! cuBLAS's and cuBLASLt's own handles, and their workspace.

use std::ptr;

use cuda_driver::{Buffer, Result, Stream, Tracked};
use cuda_sys::Cublas;
use cuda_sys::cublas::cublasHandle_t;
use cuda_sys::cublaslt::cublasLtHandle_t;

use super::setup::Setup;
use crate::ffi::{call, log_failure};
use crate::view::Address;

/// What queued work needs alive. It is tracked as one, so a call declares one access for all of it,
/// and a graph keeps the handles together with the workspace that it was captured with.
pub(crate) struct Resources {
    library: &'static Cublas,
    pub(super) blas: cublasHandle_t,
    /// Null where there is no cuBLASLt that this crate can call.
    pub(crate) lt: cublasLtHandle_t,
    workspace: Option<Buffer<u8>>,
}

// SAFETY: cuBLAS lets any thread use a handle, and only the holder of `&mut Handle` changes one.
unsafe impl Send for Resources {}
// SAFETY: as above.
unsafe impl Sync for Resources {}

impl Resources {
    /// `stream` is not being captured, and is waited for.
    pub(super) fn new(setup: &Setup, stream: &Stream) -> Result<Tracked<Self>> {
        // SAFETY: only cuBLAS touches it, and cuBLAS reads only what it has written.
        let allocate = |bytes| unsafe { stream.alloc_uninit(bytes) };
        let workspace = setup.workspace_size.map(allocate).transpose()?;
        // Routines declare the whole and not this buffer, so nothing would make them wait for the
        // allocation.
        stream.synchronize()?;
        let (library, blas, lt) = (setup.library, ptr::null_mut(), ptr::null_mut());
        let mut resources = Self { library, blas, lt, workspace };
        let created = setup.context.with_current(|| resources.create_handles(setup.has_lt()));
        // Tracked even after a failure, since that puts off `cublasDestroy` until captures end.
        let resources = Tracked::scratch(&setup.context, resources);
        created?.map(|()| resources)
    }

    fn create_handles(&mut self, has_lt: bool) -> Result<()> {
        let (mut blas, mut lt) = (ptr::null_mut(), ptr::null_mut());
        // SAFETY: the output is valid.
        unsafe { call!(self.library.api(), cublasCreate_v2(&mut blas)) }?;
        self.blas = blas;
        if has_lt {
            // SAFETY: the output is valid.
            unsafe { call!(self.library.lt(), cublasLtCreate(&mut lt)) }?;
            self.lt = lt;
        }
        Ok(())
    }

    /// Its address and bytes. They are null and 0 where cuBLAS takes none.
    pub(crate) fn workspace(&self) -> (Address, usize) {
        self.workspace.as_ref().map_or((Address::NULL, 0), |it| (Address(it.as_raw()), it.len()))
    }
}

impl Drop for Resources {
    fn drop(&mut self) {
        if !self.lt.is_null() {
            // SAFETY: we own the handle. `Tracked` has waited for its work and set the context.
            log_failure(unsafe { call!(self.library.lt(), cublasLtDestroy(self.lt)) });
        }
        if !self.blas.is_null() {
            // SAFETY: as above.
            log_failure(unsafe { call!(self.library.api(), cublasDestroy_v2(self.blas)) });
        }
    }
}
