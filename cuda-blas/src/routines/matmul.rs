//! Fused products, and finding the fastest algorithm for one.

use cuda_driver::{Result, Stream};

use super::blas::Blas;
use crate::handle::Slot;
use crate::lt::{Job, Matmul, Tuning, tune};

impl Blas {
    /// Queues `matmul`, as a rule as one cuBLASLt call.
    ///
    /// A stream's first product of each form asks cuBLASLt for the best algorithm, unless
    /// [`autotune`](Self::autotune) has found one, and the answer is kept. A form is the types, the
    /// layouts, the options, this clone's settings, and each operand's alignment up to 16 bytes.
    ///
    /// Where cuBLASLt refuses the product or has a known defect, it takes another route: cuBLAS's
    /// GEMM, or a second kernel for the bias and the activation. If there is none, the error names
    /// the rule or the defect.
    #[doc(alias = "cublasLtMatmul", alias = "cublasLtMatmulAlgoGetHeuristic")]
    pub fn matmul<A, B, D>(&self, stream: &Stream, matmul: Matmul<'_, A, B, D>) -> Result<()> {
        self.run_job(stream, matmul.job)
    }

    /// Times up to 32 of cuBLASLt's candidates on `matmul`. From then on [`matmul`](Self::matmul) uses
    /// the fastest for this form, on every stream and in every clone. Graphs keep what they captured.
    ///
    /// It blocks, so it cannot be captured. A candidate that fails or disagrees with the others is
    /// dropped, so give it inputs like the real ones. The rest are timed through a graph, on copies
    /// of the inputs that take turns, so that neither launching nor a warm cache decides. Results
    /// go to scratch memory, so no operand changes. On failure the form keeps its algorithm.
    ///
    /// The times are kept on disk for this form, device and cuBLAS, and a later call that finds
    /// them runs nothing. `CUDA_SAFE_CACHE_DIR` moves the folder, and `CUDA_SAFE_NO_CACHE=1` turns
    /// that off.
    ///
    /// ```
    /// use cuda_blas::{AsMatrix, AsMatrixMut, Blas, Matmul};
    ///
    /// let ctx = cuda_driver::Context::new(0)?;
    /// let (stream, blas) = (ctx.stream()?, Blas::new(&ctx)?);
    /// let a = stream.upload(&[1.0_f32, 2.0, 3.0, 4.0])?;
    /// let mut d = stream.alloc_zeroed::<f32>(4)?;
    /// let square = Matmul::new(a.matrix(2, 2)?, a.matrix(2, 2)?, d.matrix_mut(2, 2)?);
    /// blas.autotune(&stream, &square)?;
    /// blas.matmul(&stream, square)?;
    /// assert_eq!(stream.download(&d)?, [7.0, 10.0, 15.0, 22.0]);
    /// # Ok::<(), cuda_blas::Error>(())
    /// ```
    pub fn autotune<A, B, D>(
        &self,
        stream: &Stream,
        matmul: &Matmul<'_, A, B, D>,
    ) -> Result<Tuning> {
        tune(&self.shared.pool, &self.shared.tunings, stream, &matmul.job, self.precision)
    }

    pub(super) fn run_job(&self, stream: &Stream, job: Job<'_>) -> Result<()> {
        job.check()?;
        let Slot { handle, kept: plans } = &mut *self.lock(stream)?;
        let plan = plans.find(handle, &job, self.precision)?;
        self.shared.tunings.apply(plan);
        plan.run(handle, stream, &self.shared.epilogues, job)
    }
}
