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

#[cfg(test)]
mod tests {
    use cuda_driver::{Buffer, Context};
    use cuda_sim::{Config, Fault};
    use cuda_sys::driver::CUresult;

    use super::*;
    use crate::{AsMatrix, AsMatrixMut};

    fn square<'a>(x: &'a Buffer<f32>, at: usize, y: &'a mut Buffer<f32>) -> Matmul<'a, f32> {
        let a = x.slice(at..).and_then(|x| x.matrix(8, 8)).unwrap();
        Matmul::new(a, a, y.matrix_mut(8, 8).unwrap())
    }

    /// Runs `body` with a stream, an input and an output.
    fn simulate(
        config: Config,
        body: impl FnOnce(&cuda_sim::Simulator, &Stream, &Buffer<f32>, &mut Buffer<f32>) -> Result<()>,
    ) {
        cuda_sim::isolated(config, |sim| {
            // SAFETY: this process runs one test, which has started no thread.
            unsafe { std::env::set_var("CUDA_SAFE_NO_CACHE", "1") };
            let stream = Context::new(0).unwrap().stream().unwrap();
            let (x, mut y) = (stream.upload(&[1.0; 65]).unwrap(), stream.alloc_zeroed(64).unwrap());
            body(sim, &stream, &x, &mut y).unwrap();
        });
    }

    /// Runs a square, and gives the algorithm that did it. No public item shows that.
    fn used(
        blas: &Blas,
        stream: &Stream,
        x: &Buffer<f32>,
        at: usize,
        y: &mut Buffer<f32>,
    ) -> [u64; 8] {
        blas.matmul(stream, square(x, at, y)).unwrap();
        assert_eq!(stream.download(&*y).unwrap(), [8.0; 64]);
        let Slot { handle, kept } = &mut *blas.lock(stream).unwrap();
        kept.find(handle, &square(x, at, y).job, blas.precision).unwrap().algorithm.0.data
    }

    #[test]
    fn a_tuning_reaches_every_clone_and_stream_and_outlasts_other_runs() {
        simulate(Config::new(), |sim, stream, x, y| {
            let (blas, second) = (Blas::new(stream.context())?, stream.context().stream()?);
            let (clone, untuned) = (blas.clone(), used(&blas, &second, x, 0, y));
            // The first candidate fails, so the choice is another.
            sim.inject(Fault::next("cublasLtMatmul", CUresult::CUDA_ERROR_UNKNOWN));
            blas.autotune(stream, &square(x, 0, y))?;
            let tuned = used(&blas, stream, x, 0, y);
            assert_ne!(tuned, untuned);
            assert_eq!(used(&clone, &second, x, 0, y), tuned);
            assert_eq!(used(&clone, &stream.context().stream()?, x, 0, y), tuned);

            used(&blas, stream, x, 1, y);
            assert_eq!(used(&blas, stream, x, 0, y), tuned);
            // As if every plan had been evicted.
            blas.lock(stream)?.kept = Default::default();
            assert_eq!(used(&blas, stream, x, 0, y), tuned);
            Ok(())
        });
    }

    #[test]
    fn cublas_11_offers_the_kernels_that_later_versions_do() {
        simulate(Config::new().cublas_version(11, 11), |_, stream, x, y| {
            let blas = Blas::new(stream.context())?;
            // The simulator numbers its algorithms from the newest, in the second word.
            assert_eq!(used(&blas, stream, x, 0, y)[1], 0);
            Ok(())
        });
    }
}
