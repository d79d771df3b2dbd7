//! The handle: cuBLAS's and cuBLASLt's own, their workspace, and what they are set to.

use std::ptr;
use std::sync::Arc;

use cuda_driver::{Access, Buffer, Context, Enqueue, Tracked};
use cuda_sys::cublas::{Api, cublasHandle_t, cublasPointerMode_t};
use cuda_sys::cublaslt::cublasLtHandle_t;
use cuda_sys::driver::{CUresult, CUstream, CUstreamCaptureStatus};
use cuda_sys::{Cublas, Driver};

use crate::Result;
use crate::errata::{Defect, Errata, Release};
use crate::error::{call, unsupported};
use crate::lt::Epilogue;
use crate::precision::{Precision, math_mode};
use crate::view::Address;

/// The part of a [`Blas`](crate::Blas) that makes the calls.
pub(crate) struct Handle {
    /// What queued work needs alive: the libraries' handles and the workspace. They are tracked as
    /// one, so a call declares one access for both, and a graph keeps the pair that it captured.
    pub(crate) resources: Tracked<(Arc<Owner>, Option<Buffer<u8>>)>,
    // The next four repeat what is in `resources`, which an access borrows for the whole of a call.
    pub(crate) library: &'static Cublas,
    pub(crate) blas: cublasHandle_t,
    /// Null where there is no cuBLASLt that we can call.
    pub(crate) lt: cublasLtHandle_t,
    /// Its address and bytes. It has none where cuBLAS takes no workspace.
    pub(crate) workspace: (Address, usize),
    /// The address of the stream that `blas` is set to, along with the workspace. This and the next
    /// two are `None` while a call changes them, so that a failure cannot leave them wrong.
    stream: Option<usize>,
    scalars_on_device: Option<bool>,
    pub(crate) narrow_reductions: Option<bool>,
    /// cuBLAS 10 exports `cublasGemmEx` and cuBLASLt too, but with other parameters.
    pub(crate) has_compute_types: bool,
    pub(crate) precision: Precision,
    pub(crate) errata: Errata,
    pub(crate) epilogues: Vec<Epilogue>,
    /// Where a product waits, unrounded, for a second kernel: on streams, and in graphs. If the two
    /// shared a buffer, a replay on another thread could come between those kernels.
    pub(crate) staging: [Option<Buffer<u8>>; 2],
}

/// Destroys the libraries' handles. It is made and dropped with the context current.
pub(crate) struct Owner(&'static Cublas, cublasHandle_t, cublasLtHandle_t);

// SAFETY: cuBLAS lets any thread use a handle, and only the holder of `&mut Handle` changes one.
unsafe impl Send for Handle {}
// SAFETY: as above.
unsafe impl Sync for Handle {}
// SAFETY: as above.
unsafe impl Send for Owner {}
// SAFETY: as above.
unsafe impl Sync for Owner {}

impl Owner {
    fn new(library: &'static Cublas, has_compute_types: bool) -> Result<Self> {
        let (mut blas, mut lt) = (ptr::null_mut(), ptr::null_mut());
        // SAFETY: the output is valid.
        unsafe { call!(library.api(), cublasCreate_v2(&mut blas)) }?;
        let mut owner = Self(library, blas, lt);
        if has_compute_types {
            // By default a split GEMM may add its partial sums in the 16-bit output type.
            // SAFETY: the handle is live.
            unsafe { call!(library.api(), cublasSetMathMode(blas, math_mode(false))) }?;
            if library.lt().cublasLtCreate.is_present() {
                // SAFETY: the output is valid.
                unsafe { call!(library.lt(), cublasLtCreate(&mut lt)) }?;
                owner.2 = lt;
            }
        }
        Ok(owner)
    }
}

impl Drop for Owner {
    fn drop(&mut self) {
        let Self(library, blas, lt) = *self;
        if !lt.is_null() {
            // SAFETY: we own the handle, and its work is complete.
            log_failure(unsafe { call!(library.lt(), cublasLtDestroy(lt)) });
        }
        // SAFETY: as above.
        log_failure(unsafe { call!(library.api(), cublasDestroy_v2(blas)) });
    }
}

/// Reports a failure that has no caller to return to.
pub(crate) fn log_failure(result: Result<()>) {
    if let Err(error) = result {
        log::error!("could not release a cuBLAS object: {error}");
    }
}

fn allocate_workspace(context: &Context, bytes: usize) -> Result<Buffer<u8>> {
    let stream = context.stream()?;
    // SAFETY: only cuBLAS touches it, and cuBLAS reads only what it has written.
    let workspace = unsafe { stream.alloc_uninit(bytes) }?;
    // Routines declare `Handle::resources` and not this buffer, so nothing would make them wait for
    // the allocation.
    stream.synchronize()?;
    Ok(workspace)
}

impl Handle {
    pub(crate) fn new(context: &Context, library: &'static Cublas, bytes: usize) -> Result<Self> {
        let errata = Errata::new(Release::of(library)?, context.device().compute_capability());
        if errata.has(Defect::ReusedStream) {
            context.keep_streams();
        }
        let has_compute_types = library.version().major() >= 11;
        let takes_workspace = library.api().cublasSetWorkspace_v2.is_present();
        let buffer = takes_workspace.then(|| allocate_workspace(context, bytes)).transpose()?;
        let owner = context.with_current(|| Owner::new(library, has_compute_types))??;
        Ok(Self {
            library,
            blas: owner.1,
            lt: owner.2,
            workspace: buffer.as_ref().map_or((Address::NULL, 0), |b| (Address(b.as_raw()), bytes)),
            resources: Tracked::new(context, (Arc::new(owner), buffer)),
            stream: None,
            scalars_on_device: None,
            has_compute_types,
            narrow_reductions: Some(false),
            precision: Precision::default(),
            errata,
            epilogues: Vec::new(),
            staging: [None, None],
        })
    }

    #[inline]
    pub(crate) fn context(&self) -> &Context {
        self.resources.context()
    }

    pub(crate) fn replace_workspace(&mut self, bytes: usize) -> Result<()> {
        self.library.api().cublasSetWorkspace_v2.get()?;
        let buffer = allocate_workspace(self.context(), bytes)?;
        (self.workspace, self.stream) = ((Address(buffer.as_raw()), bytes), None);
        let owner = self.resources.get().0.clone();
        self.resources = Tracked::new(self.context(), (owner, Some(buffer)));
        Ok(())
    }

    /// The pointer mode that is set. A routine with no scalars passes this, to avoid changing it.
    #[inline]
    pub(crate) fn scalars_on_device(&self) -> bool {
        self.scalars_on_device == Some(true)
    }

    #[inline]
    pub(crate) fn check_queue(&self, queue: &impl Enqueue) -> Result<()> {
        if self.workspace.1 == 0 && queue.is_capture() {
            return Err(unsupported!(
                "this cuBLAS has no cublasSetWorkspace_v2, so a graph could not own the memory \
                 that its routines use. Run them on a stream, or install cuBLAS from CUDA 11.1 or \
                 later."
            ));
        }
        Ok(())
    }

    /// Goes before a GEMM, to avoid [`Defect::EarlyFactors`]. A kernel can start early only if
    /// another comes straight before it, so this puts a fill of one byte in between.
    #[inline]
    pub(crate) fn await_factors(
        &mut self,
        queue: &impl Enqueue,
        are_on_device: bool,
    ) -> Result<()> {
        if !(are_on_device && self.errata.has(Defect::EarlyFactors)) {
            return Ok(());
        }
        let (fill, workspace) = (Driver::get()?.api().cuMemsetD8Async.get()?, self.workspace.0);
        let accesses = [self.resources.write_access()];
        // SAFETY: the workspace is declared, and holds nothing between calls.
        let code = unsafe { queue.submit(&accesses, |stream| fill(workspace.0, 0, 1, stream)) }?;
        Ok(queue.context().check("cuMemsetD8Async", code)?)
    }

    /// Refuses to search for an algorithm where that would meet [`Defect::SearchBreaksCapture`].
    pub(crate) fn check_may_search(&self) -> Result<()> {
        if !self.errata.has(Defect::SearchBreaksCapture) {
            return Ok(());
        }
        // While a blocking stream is being captured, asking about the legacy stream is an error,
        // and one that leaves the capture as it is.
        const LEGACY_STREAM: CUstream = ptr::without_provenance_mut(1);
        let (ask, context) = (Driver::get()?.api().cuStreamIsCapturing.get()?, self.context());
        let mut status = CUstreamCaptureStatus::CU_STREAM_CAPTURE_STATUS_NONE;
        // SAFETY: the context is current, and the output is valid.
        let code = context.with_current(|| unsafe { ask(LEGACY_STREAM, &mut status) })?;
        self.errata.forbid(
            Defect::SearchBreaksCapture,
            code == CUresult::CUDA_ERROR_STREAM_CAPTURE_IMPLICIT,
            "Run this product once before the other library's capture begins.",
        )?;
        Ok(context.check("cuStreamIsCapturing", code)?)
    }

    /// Makes `call` in order with other work, with the handle set up for `queue`.
    ///
    /// # Safety
    ///
    /// `call` makes cuBLAS calls that touch no device memory but that of `operands`. Their scalars
    /// and results are in device memory if `scalars_on_device`, and otherwise in host memory.
    #[inline(always)]
    pub(crate) unsafe fn run<const N: usize>(
        &mut self,
        queue: &impl Enqueue,
        scalars_on_device: bool,
        operands: [Access<'_>; N],
        call: impl FnOnce(&'static Api, cublasHandle_t) -> Result<()>,
    ) -> Result<()> {
        const { assert!(N <= 5) };
        let submit = move |handle: &mut Self| {
            let mut operands = operands.into_iter();
            let mut next = || operands.next().unwrap_or(Access::none());
            let mut accesses = [Access::none(), next(), next(), next(), next(), next()];
            // SAFETY: the contract is the same.
            unsafe { handle.submit(queue, Some(scalars_on_device), &mut accesses[..=N], call) }
        };
        if self.workspace.1 > 0 {
            return submit(self);
        }
        // With no workspace cuBLAS allocates. That would ruin another library's capture, unless
        // `with_current` relaxes this thread's capture mode.
        queue.context().with_current(move || submit(self))?
    }

    /// As [`run`](Self::run), but `accesses[0]` is left free for the handle's own. With no
    /// `scalars_on_device`, `call` is a user's: it starts in host pointer mode and may change that.
    ///
    /// # Safety
    ///
    /// As for `run`.
    #[inline(always)]
    pub(crate) unsafe fn submit<'a, R>(
        &'a mut self,
        queue: &impl Enqueue,
        scalars_on_device: Option<bool>,
        accesses: &mut [Access<'a>],
        call: impl FnOnce(&'static Api, cublasHandle_t) -> Result<R>,
    ) -> Result<R> {
        self.check_queue(queue)?;
        let (api, blas, (workspace, bytes)) = (self.library.api(), self.blas, self.workspace);
        let (is_users, on_device) = (scalars_on_device.is_none(), scalars_on_device == Some(true));
        accesses[0] = self.resources.write_access();
        let enqueue = |stream: CUstream| {
            if self.stream != Some(stream.addr()) {
                self.stream = None;
                // SAFETY: the handle and the stream are live.
                unsafe { call!(api, cublasSetStream_v2(blas, stream)) }?;
                // cublasSetStream resets the workspace, so the two are always set together.
                if bytes > 0 {
                    // SAFETY: `resources` owns it, and allocations are aligned to 256 bytes.
                    unsafe { call!(api, cublasSetWorkspace_v2(blas, workspace.pointer(), bytes)) }?;
                }
            }
            // A capture's stream ends with it, and another stream may then get its address.
            self.stream = (!queue.is_capture() && !is_users).then_some(stream.addr());
            if self.scalars_on_device.take() != Some(on_device) {
                let mode = match on_device {
                    true => cublasPointerMode_t::CUBLAS_POINTER_MODE_DEVICE,
                    false => cublasPointerMode_t::CUBLAS_POINTER_MODE_HOST,
                };
                // SAFETY: the handle is live.
                unsafe { call!(api, cublasSetPointerMode_v2(blas, mode)) }?;
            }
            self.scalars_on_device = scalars_on_device;
            call(api, blas)
        };
        // SAFETY: the work goes on the stream, and the handle and the operands are declared.
        unsafe { queue.submit(accesses, enqueue) }?
    }
}
