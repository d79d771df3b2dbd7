//! The type that every routine is called on.

use std::{fmt, iter};

use cuda_driver::{Access, Buffer, Context, Enqueue};
use cuda_sys::Cublas;
use cuda_sys::cublas::cublasHandle_t;

use crate::Result;
use crate::handle::Handle;
use crate::lt::Plans;
use crate::mirror::Mirror;

/// cuBLAS and cuBLASLt for one context. NVIDIA calls this the
/// [cuBLAS context](https://docs.nvidia.com/cuda/cublas/index.html#cublas-context).
///
/// Each routine takes a [`Stream`](cuda_driver::Stream) or a [`Capture`](cuda_driver::Capture),
/// and returns once its work is queued. The calls of one `Blas` share a workspace, so they run one
/// after another even on different streams; to overlap them, or to share one object
/// between threads, use a [`SharedBlas`](crate::SharedBlas).
///
/// Dropping it calls `cublasDestroy`, which waits for the whole device and so breaks a capture that
/// another library has open on any thread. Keep it until that capture has ended. This crate's own
/// captures are safe, since the call is put off until they end.
///
/// ```
/// let ctx = cuda_driver::Context::new(0)?;
/// let (stream, mut blas) = (ctx.stream()?, cuda_blas::Blas::new(&ctx)?);
/// let x = stream.upload(&[1.0_f32, 2.0])?;
/// let mut y = stream.upload(&[10.0_f32, 20.0])?;
/// blas.axpy(&stream, 3.0, &x, &mut y)?;
/// assert_eq!(blas.dot(&stream, &x, &y)?, 13.0 + 2.0 * 26.0);
/// # Ok::<(), cuda_blas::Error>(())
/// ```
#[doc(alias = "cublasHandle_t", alias = "cublasLtHandle_t")]
pub struct Blas {
    pub(crate) handle: Handle,
    pub(crate) plans: Plans,
    /// Where a reduction leaves its result for the host to fetch. It fits a complex double.
    pub(crate) result: Buffer<u64>,
    /// Holds the integer 1, which `iamax_into` subtracts from cuBLAS's one-based index.
    pub(crate) one: Buffer<u64>,
    /// The addresses of a grouped product's matrices. It is made on first use, and no graph has it.
    pub(crate) addresses: Option<Buffer<u64>>,
    /// It is loaded on first use.
    pub(crate) mirror: Option<Mirror>,
}

/// NVIDIA's manual says that with this much no routine fails for lack of workspace.
const MIN_WORKSPACE: usize = 16 << 10;

impl Blas {
    /// Loads cuBLAS if need be, and makes a handle with the workspace that NVIDIA advises for the
    /// device: 32 MiB from Hopper on, and 4 MiB before.
    #[doc(alias = "cublasCreate", alias = "cublasLtCreate")]
    pub fn new(context: &Context) -> Result<Self> {
        let library = Cublas::get()?;
        let stream = context.stream()?;
        let (result, one) = (stream.alloc_zeroed(2)?, stream.upload(&[1])?);
        let size = if context.device().compute_capability().major() >= 9 { 32 } else { 4 } << 20;
        Ok(Self {
            handle: Handle::new(context, library, size)?,
            plans: Plans::default(),
            result,
            one,
            addresses: None,
            mirror: None,
        })
    }

    /// The context that it runs in.
    pub fn context(&self) -> &Context {
        self.handle.context()
    }

    /// The size of its workspace in bytes, or `None` if this cuBLAS cannot be given one.
    ///
    /// With `None` the routines still run on a stream, but cannot be captured.
    pub fn workspace_size(&self) -> Option<usize> {
        self.handle.resources.get().1.as_ref().map(Buffer::len)
    }

    /// Replaces the workspace with one of `bytes`, or of 16 KiB if that is more.
    ///
    /// It may wait for queued routines. Graphs keep the workspace that they were captured with. On
    /// failure the old one stays; the error is [`Unsupported`](crate::ErrorKind::Unsupported) if
    /// this cuBLAS takes none.
    #[doc(alias = "cublasSetWorkspace")]
    pub fn set_workspace_size(&mut self, bytes: usize) -> Result<()> {
        self.handle.replace_workspace(bytes.max(MIN_WORKSPACE))?;
        self.plans = Plans::default();
        Ok(())
    }

    /// Lets a cuBLAS call that has no wrapper here join the ordering, as [`Enqueue::submit`] does.
    ///
    /// `call` gets the handle with its stream and workspace set, in host pointer mode.
    ///
    /// # Safety
    ///
    /// The contract of [`Enqueue::submit`] holds for `call`. It may change the handle's pointer
    /// mode, and leaves the rest of the handle as it found it.
    pub unsafe fn submit<'a, R>(
        &'a mut self,
        queue: &impl Enqueue,
        accesses: impl IntoIterator<Item = Access<'a>>,
        call: impl FnOnce(cublasHandle_t) -> R,
    ) -> Result<R> {
        self.handle.set_reductions(self.handle.precision)?;
        let mut accesses: Vec<_> = iter::once(Access::none()).chain(accesses).collect();
        // SAFETY: promised by the caller.
        queue.context().with_current(move || unsafe {
            self.handle.submit(queue, None, &mut accesses, |_, handle| Ok(call(handle)))
        })?
    }
}

impl fmt::Debug for Blas {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Blas")
            .field("device", &self.context().device().ordinal())
            .field("workspace_size", &self.workspace_size())
            .field("precision", &self.handle.precision)
            .finish()
    }
}
