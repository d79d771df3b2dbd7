//! Tests that install the simulator, to read its call log, inject faults or choose a library.

mod cost;
mod errata;
mod failures;
mod gemm_errata;
mod grouped;
mod rounding;
mod routine_errata;
mod shared;
mod sizes;
mod training;
mod tuning;
mod workspace;

use cuda_blas::{AsMatrix, AsMatrixMut, Blas, Matmul, Result};
use cuda_driver::{Buffer, Context, Stream};
use cuda_sim::{Call, Config, Simulator};

/// Runs `body` on device 0 of a simulator of its own, and fails on any violation.
fn simulate(config: Config, body: impl FnOnce(&Simulator, &Context) -> Result<()>) {
    cuda_sim::isolated(config, |sim| {
        // SAFETY: this process runs one test, which has started no thread.
        unsafe { std::env::set_var("CUDA_SAFE_NO_CACHE", "1") };
        body(sim, &Context::new(0).unwrap()).unwrap();
    });
}

/// The names of the calls that `work` makes.
fn calls_of(sim: &Simulator, work: impl FnOnce() -> Result<()>) -> Result<Vec<&'static str>> {
    sim.start_log();
    work().map(|()| sim.take_log().iter().map(Call::name).collect())
}

const N: usize = 8;

/// A product whose every element is `N`.
struct Job {
    blas: Blas,
    ones: Buffer<f32>,
    output: Buffer<f32>,
}

impl Job {
    fn new(stream: &Stream) -> Result<Self> {
        let (ones, output) = (stream.upload(&[1.0; N * N])?, stream.alloc_zeroed(N * N)?);
        Ok(Self { blas: Blas::new(stream.context())?, ones, output })
    }

    fn gemm(&mut self, stream: &Stream) -> Result<()> {
        let ones = self.ones.matrix(N, N)?;
        self.blas.gemm(stream, 1.0, ones, ones, 0.0, self.output.matrix_mut(N, N)?)
    }

    /// The same product, scaled down and with a bias to make up for it.
    fn fused(&mut self) -> Result<(&Blas, Matmul<'_, f32, f32, f32>)> {
        let ones = self.ones.matrix(N, N)?;
        let matmul = Matmul::new(ones, ones, self.output.matrix_mut(N, N)?);
        Ok((&self.blas, matmul.alpha(0.875).bias(self.ones.slice(..N)?)))
    }

    fn matmul(&mut self, stream: &Stream) -> Result<()> {
        self.fused().and_then(|(blas, matmul)| blas.matmul(stream, matmul))
    }

    /// Checks the output, and clears it.
    fn check(&mut self, stream: &Stream) -> Result<()> {
        assert_eq!(stream.download(&self.output)?, [N as f32; N * N]);
        stream.fill(&mut self.output, 0.0)
    }
}
