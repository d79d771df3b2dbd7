//! Solves `a * x = b` by conjugate gradients. Every scalar stays on the device, so an iteration is
//! one graph, and the host waits only when it looks at the residual.

use cuda_safe::Result;
use cuda_safe::blas::Triangle;
use cuda_safe::prelude::*;

const N: usize = 200;
const TOLERANCE: f64 = 1e-10;
const ITERATIONS_PER_LOOK: usize = 8;

type Quotient = Kernel<(f64, In<f64>, In<f64>, InOut<f64>)>;

struct Solver {
    blas: Blas,
    quotient: Quotient,
    a: Buffer<f64>,
    x: Buffer<f64>,
    residual: Buffer<f64>,
    direction: Buffer<f64>,
    /// `a * direction`.
    image: Buffer<f64>,
    /// `residual · residual`.
    error: Buffer<f64>,
    scratch: Buffer<f64>,
    step: Buffer<f64>,
}

impl Solver {
    /// Starts from `x = 0`.
    fn new(stream: &Stream, a: &[f64], b: &[f64]) -> Result<Self> {
        let ctx = stream.context();
        let mut solver = Self {
            blas: Blas::new(ctx)?,
            quotient: Program::new(include_str!("kernels/quotient.cu")).kernel(ctx, "quotient")?,
            a: stream.upload(a)?,
            x: stream.alloc_zeroed(N)?,
            residual: stream.upload(b)?,
            direction: stream.upload(b)?,
            image: stream.alloc_zeroed(N)?,
            error: stream.alloc_zeroed(1)?,
            scratch: stream.alloc_zeroed(1)?,
            step: stream.alloc_zeroed(1)?,
        };
        solver.blas.dot_into(stream, &solver.residual, &solver.residual, &mut solver.error)?;
        Ok(solver)
    }

    fn iterate(&mut self, stream: &Stream) -> Result<()> {
        let Self { blas, quotient, a, x, residual, direction, image, error, scratch, step } = self;
        let divide =
            |factor: f64, top: &Buffer<f64>, bottom: &Buffer<f64>, to: &mut Buffer<f64>| {
                stream.launch(quotient, LaunchConfig::new(1, 1), (factor, top, bottom, to))
            };

        // Go as far along the direction as lowers the error.
        blas.symv(stream, Triangle::Lower, 1.0, a.matrix(N, N)?, &*direction, 0.0, &mut *image)?;
        blas.dot_into(stream, &*direction, &*image, &mut *scratch)?;
        divide(1.0, error, scratch, step)?;
        blas.axpy(stream, &*step, &*direction, &mut *x)?;
        divide(-1.0, error, scratch, step)?;
        blas.axpy(stream, &*step, &*image, &mut *residual)?;

        // Turn the new residual into a direction that is conjugate to the earlier ones.
        blas.dot_into(stream, &*residual, &*residual, &mut *scratch)?;
        divide(1.0, scratch, error, step)?;
        blas.scal(stream, &*step, &mut *direction)?;
        blas.axpy(stream, 1.0, &*residual, direction)?;
        stream.copy(scratch, error)
    }
}

fn main() -> Result<()> {
    // A symmetric positive definite matrix, and the right-hand side of a known solution.
    let a: Vec<f64> = (0..N * N).map(|at| 0.7_f64.powi((at / N).abs_diff(at % N) as i32)).collect();
    let solution: Vec<f64> = (0..N).map(|i| (i as f64).sin() + 0.5).collect();
    let times_solution = |row: &[f64]| row.iter().zip(&solution).map(|(a, x)| a * x).sum();
    let b: Vec<f64> = a.chunks(N).map(times_solution).collect();

    let ctx = Context::new(0)?;
    let stream = ctx.stream()?;
    let mut solver = Solver::new(&stream, &a, &b)?;
    let (iteration, ()) = stream.capture(&ctx.graph_pool(), || solver.iterate(&stream))?;

    let mut iterations = 0;
    while solver.blas.nrm2(&stream, &solver.residual)? > TOLERANCE {
        assert!(iterations < N, "no convergence in {iterations} iterations");
        for _ in 0..ITERATIONS_PER_LOOK {
            stream.replay(&iteration)?;
        }
        iterations += ITERATIONS_PER_LOOK;
    }

    let x = stream.download(&solver.x)?;
    let is_right = x.iter().zip(&solution).all(|(x, exact)| (x - exact).abs() < 1e-8);
    assert!(is_right, "the device's answer is not the known solution");
    println!(
        "conjugate_gradient: {N} unknowns within 1e-8 after {iterations} graph replays on {}",
        ctx.device().name()?
    );
    Ok(())
}
