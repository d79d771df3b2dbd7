//! The kernels of `benches/kernels`, each behind a safe function that picks its launch.

use std::fmt;

use cuda_safe::driver::{
    Args, Buffer, Context, In, InOut, Kernel, LaunchConfig, Signature, Stream, View,
};

use super::Result;
use super::kernel_files::program;

pub(crate) const SAXPY: &str = "saxpy.cu";
pub(crate) const SUM: &str = "sum.cu";
pub(crate) const SOFTMAX: &str = "softmax.cu";
pub(crate) const SGEMM: &str = "sgemm.cu";

/// Which form of a kernel runs.
#[derive(Clone, Copy)]
pub(crate) enum Form {
    Checked,
    Unchecked,
}

impl Form {
    /// # Safety
    ///
    /// As for [`Stream::launch_unchecked`].
    unsafe fn launch<S: Signature>(
        self,
        stream: &Stream,
        kernel: &Kernel<S>,
        config: LaunchConfig,
        args: impl Args<S>,
    ) -> cuda_safe::Result<()> {
        match self {
            Self::Checked => stream.launch(kernel, config, args),
            // SAFETY: promised by the caller.
            Self::Unchecked => unsafe { stream.launch_unchecked(kernel, config, args) },
        }
    }
}

pub(crate) struct Saxpy(Kernel<(f32, In<f32>, InOut<f32>, usize)>, Form);

impl Saxpy {
    pub(crate) fn new(context: &Context, form: Form) -> Result<Self> {
        Ok(Self(program(SAXPY)?.kernel(context, "saxpy")?, form))
    }

    /// `y = a * x + y`.
    pub(crate) fn run(
        &self,
        stream: &Stream,
        a: f32,
        x: &Buffer<f32>,
        y: &mut Buffer<f32>,
    ) -> Result {
        let n = x.len();
        assert_eq!(n, y.len());
        // SAFETY: it touches the first `n` elements of each, and whole buffers are aligned.
        unsafe { self.1.launch(stream, &self.0, self.0.cover(n.div_ceil(4))?, (a, x, y, n)) }?;
        Ok(())
    }
}

pub(crate) struct Sum {
    kernel: Kernel<(In<f32>, usize, InOut<f32>)>,
    /// One for each block.
    shares: Buffer<f32>,
    form: Form,
}

impl Sum {
    const BLOCK: u32 = 512;

    /// By default it uses as many blocks as the device can run at once.
    pub(crate) fn new(stream: &Stream, blocks: Option<u32>, form: Form) -> Result<Self> {
        let kernel: Kernel<_> = program(SUM)?.kernel(stream.context(), "sum")?;
        let blocks = blocks.unwrap_or(kernel.resident_blocks(Self::BLOCK, 0)?);
        Ok(Self { kernel, shares: stream.alloc_zeroed(blocks as usize)?, form })
    }

    /// Writes the sum of `x` to the one element of `total`.
    pub(crate) fn run(
        &mut self,
        stream: &Stream,
        x: &Buffer<f32>,
        total: &mut Buffer<f32>,
    ) -> Result {
        assert_eq!(total.len(), 1);
        let Self { kernel, shares, form } = self;
        let blocks = x.len().div_ceil(4 * Self::BLOCK as usize).clamp(1, shares.len());
        let config = |blocks: usize| LaunchConfig::new(blocks as u32, Self::BLOCK);
        // SAFETY: each launch reads as many elements as it is told, from the aligned start of a
        // buffer, and writes one for each block.
        unsafe {
            form.launch(stream, kernel, config(blocks), (x, x.len(), &mut *shares))?;
            form.launch(stream, kernel, config(1), (&*shares, blocks, total))?;
        }
        Ok(())
    }
}

type SoftmaxKernel = Kernel<(In<f32>, InOut<f32>, u32)>;

pub(crate) struct Softmax {
    aligned: SoftmaxKernel,
    ragged: SoftmaxKernel,
    form: Form,
}

impl Softmax {
    const COLUMNS_PER_THREAD: usize = 16;

    pub(crate) fn new(context: &Context, form: Form) -> Result<Self> {
        let program = program(SOFTMAX)?;
        let aligned = program.kernel(context, "softmax")?;
        Ok(Self { aligned, ragged: program.kernel(context, "softmax_ragged")?, form })
    }

    /// The softmax of each row. The launch refuses a row of over 16,384 columns.
    pub(crate) fn run(
        &self,
        stream: &Stream,
        x: &Buffer<f32>,
        y: &mut Buffer<f32>,
        columns: usize,
    ) -> Result {
        assert!(x.len() == y.len() && x.len().is_multiple_of(columns));
        let kernel = if columns.is_multiple_of(4) { &self.aligned } else { &self.ragged };
        let threads = columns.div_ceil(Self::COLUMNS_PER_THREAD).next_multiple_of(32);
        let config = LaunchConfig::new(u32::try_from(x.len() / columns)?, u32::try_from(threads)?);
        // SAFETY: each block touches its own row, and the aligned kernel gets aligned rows.
        unsafe { self.form.launch(stream, kernel, config, (x, y, u32::try_from(columns)?)) }?;
        Ok(())
    }
}

/// Of a product: an `m` x `k` matrix by a `k` x `n` one.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Shape {
    pub(crate) m: usize,
    pub(crate) n: usize,
    pub(crate) k: usize,
}

impl fmt::Display for Shape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}x{}x{}", self.m, self.n, self.k)
    }
}

type SgemmKernel = Kernel<(f32, In<f32>, In<f32>, InOut<f32>, i32, i32, i32)>;

pub(crate) struct Sgemm {
    whole_tiles: SgemmKernel,
    ragged: SgemmKernel,
    form: Form,
}

impl Sgemm {
    const THREADS: u32 = 128;
    const TILE: usize = 128;
    const DEPTH: usize = 8;

    pub(crate) fn new(context: &Context, form: Form) -> Result<Self> {
        let program = program(SGEMM)?;
        let whole_tiles = program.kernel(context, "sgemm")?;
        Ok(Self { whole_tiles, ragged: program.kernel(context, "sgemm_ragged")?, form })
    }

    /// `c = alpha * a * b`, all row-major.
    pub(crate) fn run(
        &self,
        stream: &Stream,
        Shape { m, n, k }: Shape,
        alpha: f32,
        [a, b]: [View<'_, f32>; 2],
        c: &mut Buffer<f32>,
    ) -> Result {
        assert_eq!([a.len(), b.len(), c.len()], [m * k, k * n, m * n]);
        let is_whole = [m, n].iter().all(|size| size.is_multiple_of(Self::TILE))
            && (k > 0 && k.is_multiple_of(Self::DEPTH))
            && [a, b].iter().all(|input| input.as_raw().is_multiple_of(16));
        let kernel = if is_whole { &self.whole_tiles } else { &self.ragged };
        let tiles = |size: usize| u32::try_from(size.div_ceil(Self::TILE));
        let config = LaunchConfig::new((tiles(n)?, tiles(m)?), Self::THREADS);
        let (m, n, k) = (i32::try_from(m)?, i32::try_from(n)?, i32::try_from(k)?);
        // SAFETY: the matrices have these shapes, and the kernel with no bounds checks gets only
        // whole, aligned tiles.
        unsafe { self.form.launch(stream, kernel, config, (alpha, a, b, c, m, n, k)) }?;
        Ok(())
    }
}
