//! The type that every routine is called on.

use std::fmt;
use std::sync::{Arc, MutexGuard, OnceLock};

use cuda_driver::internal::Access;
use cuda_driver::{Context, Operand, Result, Stream};
use cuda_sys::cublas::{Api, cublasHandle_t};

use super::mirror::Mirror;
use crate::ffi::Precision;
use crate::handle::{Pool, Setup, Slot};
use crate::lt::{Epilogues, Plans, Tunings};
use crate::view::Place;

/// NVIDIA's manual says that with this much no routine fails for lack of workspace.
const MIN_WORKSPACE: usize = 16 << 10;

/// cuBLAS and cuBLASLt for one context, on any of its streams and from any thread. NVIDIA calls this
/// the [cuBLAS context](https://docs.nvidia.com/cuda/cublas/index.html#cublas-context).
///
/// Each routine takes a [`Stream`], and returns once its work is queued. A stream's first call gives
/// it a cuBLAS handle and a workspace of its own, so streams overlap, and so do the graphs that were
/// captured on them. Past 8 streams, or 32 that have graphs, or with no memory for another
/// workspace, they take turns.
///
/// A clone is cheap, and shares the handles, the plans and the tunings. It has its own copy of the
/// settings, which are the methods that take `&mut self`.
///
/// Dropping the last clone calls `cublasDestroy`, which waits for the whole device and so breaks a
/// capture that another library has open on any thread. Keep it until that capture has ended. This
/// crate's own captures are safe, since the call is put off until they end.
///
/// ```
/// let ctx = cuda_driver::Context::new(0)?;
/// let blas = cuda_blas::Blas::new(&ctx)?;
/// let sum = || {
///     let stream = ctx.stream()?;
///     let x = stream.upload(&[1.0_f32, 2.0])?;
///     blas.asum(&stream, &x)
/// };
/// let sums = std::thread::scope(|scope| [scope.spawn(sum), scope.spawn(sum)].map(|t| t.join()));
/// assert_eq!(sums.map(|sum| sum.unwrap().unwrap()), [3.0, 3.0]);
/// # Ok::<(), cuda_blas::Error>(())
/// ```
#[doc(alias = "cublasHandle_t", alias = "cublasLtHandle_t")]
#[derive(Clone)]
pub struct Blas {
    pub(super) shared: Arc<Shared>,
    pub(super) precision: Precision,
}

/// What clones have in common.
pub(super) struct Shared {
    /// Each handle has its own plans, because a run changes its plan's descriptor.
    pub(super) pool: Pool<Plans>,
    pub(super) tunings: Tunings,
    pub(super) epilogues: Epilogues,
    /// It is loaded on first use.
    pub(super) mirror: OnceLock<Mirror>,
}

impl Shared {
    fn new(context: &Context, workspace_size: usize) -> Result<Arc<Self>> {
        let pool = Pool::new(Setup::new(context, workspace_size)?)?;
        let (tunings, epilogues, mirror) = Default::default();
        Ok(Arc::new(Self { pool, tunings, epilogues, mirror }))
    }
}

impl Blas {
    /// Loads cuBLAS if need be, and makes the first handle. A workspace has the size that NVIDIA
    /// advises for the device: 32 MiB from Hopper on, and 4 MiB before.
    #[doc(alias = "cublasCreate", alias = "cublasLtCreate")]
    pub fn new(context: &Context) -> Result<Self> {
        let size = if context.device().compute_capability().major() >= 9 { 32 } else { 4 } << 20;
        Ok(Self { shared: Shared::new(context, size)?, precision: Precision::default() })
    }

    /// The context that it runs in.
    pub fn context(&self) -> &Context {
        &self.setup().context
    }

    /// The size of each workspace in bytes, or `None` if this cuBLAS cannot be given one.
    ///
    /// With `None` the routines still run on a stream, but cannot be captured.
    pub fn workspace_size(&self) -> Option<usize> {
        self.setup().workspace_size
    }

    /// Gives this clone, and later clones of it, workspaces of `bytes`, or of 16 KiB if that is more.
    ///
    /// It starts afresh with handles, plans and tunings for that size, so call it early. The old ones
    /// are dropped once no other clone and no graph has them. On failure nothing changes; the error
    /// is [`Unsupported`](crate::ErrorKind::Unsupported) if this cuBLAS takes no workspace.
    #[doc(alias = "cublasSetWorkspace")]
    pub fn set_workspace_size(&mut self, bytes: usize) -> Result<()> {
        self.setup().library.api().cublasSetWorkspace_v2.get()?;
        self.shared = Shared::new(self.context(), bytes.max(MIN_WORKSPACE))?;
        Ok(())
    }

    /// Lets `f32` products round their inputs to TF32's 10 bits of mantissa and run on tensor
    /// cores. It does nothing before Ampere.
    ///
    /// This and the next two are off at first. They apply to this clone and to later clones of it.
    #[doc(alias = "CUBLAS_COMPUTE_32F_FAST_TF32")]
    pub fn allow_tf32(&mut self, allowed: bool) {
        self.precision.tf32 = allowed && self.setup().has_compute_types;
    }

    /// Lets a [`gemm`](Self::gemm) from `f16` to `f16` keep its sums in `f16`, where they overflow
    /// past 65,504. cuBLAS then takes `alpha` and `beta` as `f16` too, so it applies only if they
    /// are on the host and are exact in that type.
    #[doc(alias = "CUBLAS_COMPUTE_16F", alias = "cublasHgemm")]
    pub fn allow_f16_accumulation(&mut self, allowed: bool) {
        self.precision.f16_accumulation = allowed;
    }

    /// Lets a product that cuBLAS splits along k add up the parts in its `f16` or `bf16` output.
    #[doc(alias = "cublasSetMathMode")]
    pub fn allow_reduced_precision_reduction(&mut self, allowed: bool) {
        self.precision.narrow_reductions = allowed;
    }

    /// Lets a cuBLAS call that has no wrapper here join the ordering, as [`Stream::submit`] does.
    ///
    /// `call` gets the handle, with its stream and workspace set and in host pointer mode, and the
    /// pointer of each [operand](Operand). That of a matrix is its first element's, and that of a
    /// vector is its lowest.
    ///
    /// ```
    /// use cuda_blas::{AsMatrixMut, Blas};
    ///
    /// let ctx = cuda_driver::Context::new(0)?;
    /// let (stream, blas) = (ctx.stream()?, Blas::new(&ctx)?);
    /// let scal = cuda_sys::Cublas::get()?.api().cublasSscal_v2.get()?;
    /// let mut numbers = stream.upload(&[1.0_f32, 2.0, 3.0, 4.0])?;
    /// let column = numbers.matrix_mut(2, 2)?.column(1)?;
    /// // SAFETY: the column has 2 elements, which are 2 apart.
    /// let status = unsafe { blas.submit(&stream, column, |handle, x| scal(handle, 2, &10.0, x, 2)) }?;
    /// assert_eq!((status.0, stream.download(&numbers)?), (0, vec![1.0, 20.0, 3.0, 40.0]));
    /// # Ok::<(), cuda_blas::Error>(())
    /// ```
    ///
    /// # Safety
    ///
    /// The contract of [`Stream::submit`] holds for `call`, which therefore calls no routine of a
    /// `Blas`. It may change the handle's pointer mode, and leaves the rest of the handle as it
    /// found it.
    pub unsafe fn submit<'a, O: Operand<'a>, R>(
        &self,
        stream: &Stream,
        operands: O,
        call: impl FnOnce(cublasHandle_t, O::Raw) -> R,
    ) -> Result<R> {
        let handle = &mut self.lock(stream)?.handle;
        handle.set_reductions(self.precision)?;
        // SAFETY: promised by the caller.
        unsafe { handle.run_raw(stream, operands, call) }
    }

    pub(super) fn setup(&self) -> &Setup {
        &self.shared.pool.setup
    }

    /// The handle for `stream`. No routine may be called while it is held, as that would lock it again.
    pub(super) fn lock(&self, stream: &Stream) -> Result<MutexGuard<'_, Slot<Plans>>> {
        self.shared.pool.lock(stream)
    }

    /// Makes `call` with the handle for `stream`.
    ///
    /// # Safety
    ///
    /// As for [`Handle::run`](crate::handle::Handle::run).
    pub(super) unsafe fn run(
        &self,
        stream: &Stream,
        place: Place,
        accesses: &[Access<'_>],
        call: impl FnOnce(&'static Api, cublasHandle_t) -> Result<()>,
    ) -> Result<()> {
        // SAFETY: the contract is the same.
        unsafe { self.lock(stream)?.handle.run(stream, place, accesses, call) }
    }
}

impl fmt::Debug for Blas {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Blas")
            .field("device", &self.context().device().ordinal())
            .field("workspace_size", &self.workspace_size())
            .field("precision", &self.precision)
            .finish()
    }
}
