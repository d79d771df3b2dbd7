//! Our tensor-core GEMMs against cuBLAS, and the sweep of their settings.

use cuda_safe::half::bf16;
use cuda_safe::sys::cublas::cublasComputeType_t as Compute;

use super::kernels::Shape;
use super::product::Product;
use super::raw::GemmEx;
use super::tensor_gemm::{Design, TensorGemm};
use super::{Benchmark, Comparison, Gpu, Result, Scale, sweep};

/// The error allowed in an element, over the square root of `k`. Rounding to bf16 is most of it.
const TOLERANCE: f64 = 1e-2;

const TINY: Shape = Shape { m: 24, n: 40, k: 16 };

pub(super) fn all(scale: Scale) -> Vec<Benchmark> {
    let squares = [4096, 8192].map(|size| Shape { m: size, n: size, k: size });
    let mut benchmarks = Vec::new();
    for (name, design, target) in
        [("kernel/gemm_hopper", Design::HOPPER, 1.0), ("kernel/gemm_ampere", Design::AMPERE, 0.55)]
    {
        let shapes = scale.pick(&squares[..], &[TINY]).iter();
        benchmarks.extend(shapes.map(|&shape| benchmark(name, design, shape, Some(target))));
    }
    benchmarks.extend(swept(scale).unwrap_or_else(|error| {
        // A filter may hide the failing row, and the other groups must still run.
        eprintln!("{error}");
        let error = error.to_string();
        vec![Benchmark::new(format!("sweep/{}", sweep::FILE), move |_| Err(error.as_str().into()))]
    }));
    benchmarks
}

fn swept(scale: Scale) -> Result<Vec<Benchmark>> {
    let rows = sweep::read()?;
    // A test of its own checks every design.
    let ends = [rows.first(), rows.last()].into_iter().flatten().map(|&(design, _)| (design, TINY));
    let tiny = ends.collect();
    let row = |(design, shape)| benchmark(&format!("sweep/{design}"), design, shape, None);
    Ok(scale.pick(rows, tiny).into_iter().map(row).collect())
}

fn benchmark(prefix: &str, design: Design, shape: Shape, target: Option<f64>) -> Benchmark {
    let prepare = move |gpu: &Gpu| compare(gpu, design, shape, target);
    Benchmark { design: Some(design), ..Benchmark::new(format!("{prefix}/{shape}"), prepare) }
}

fn compare(
    gpu: &Gpu,
    design: Design,
    shape @ Shape { m, n, k }: Shape,
    target: Option<f64>,
) -> Result<Comparison> {
    let product = Product::<bf16, bf16>::new(gpu, shape, true, TOLERANCE)?;
    let mut gemm = TensorGemm::new(gpu.context(), design, [m, n, k], None)?;
    let ours = product.timer(move |stream, inputs, c| gemm.run(stream, inputs, c))?;
    let raw = GemmEx::new(&gpu.stream, product.problem(Compute::CUBLAS_COMPUTE_32F))?;
    Ok(Comparison { ours, baseline: product.raw_timer(raw)?, baseline_name: "raw cuBLAS", target })
}
