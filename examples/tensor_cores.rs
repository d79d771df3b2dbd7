//! Multiplies bf16 matrices with the best of our tensor-core kernels that the device can run, and
//! checks the product against the CPU's. It reads the kernels from `benches/kernels`, or from the
//! folder that `CUDA_SAFE_BENCH_KERNELS` names.

#[path = "../benches/gpu/suite/kernel_files.rs"]
mod kernel_files;
#[path = "../benches/gpu/suite/tensor_gemm/mod.rs"]
mod tensor_gemm;

use cuda_safe::half::bf16;
use cuda_safe::prelude::*;
use tensor_gemm::{Design, TensorGemm};

/// None is a whole number of tiles.
const M: usize = 150;
const N: usize = 136;
const K: usize = 200;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let ctx = Context::new(0)?;
    let stream = ctx.stream()?;
    for design in [Design::HOPPER, Design::AMPERE] {
        match design.why_not_on(&ctx)? {
            Some(reason) => println!("{design} {reason}"),
            None => return multiply(&stream, design),
        }
    }
    println!("skipped: neither kernel runs on {}", ctx.device().name()?);
    Ok(())
}

fn multiply(stream: &Stream, design: Design) -> Result<(), Box<dyn std::error::Error>> {
    let mut random = fastrand::Rng::with_seed(1);
    let [a, w] = [M, N]
        .map(|rows| Vec::from_iter((0..rows * K).map(|_| bf16::from_f32(random.f32() - 0.5))));
    let (device_a, device_w) = (stream.upload(&a)?, stream.upload(&w)?);
    let mut c = stream.alloc_zeroed(M * N)?;

    let mut gemm = TensorGemm::new(stream.context(), design, [M, N, K], None)?;
    gemm.run(stream, [device_a.view(), device_w.view()], &mut c)?;

    for (index, got) in stream.download(&c)?.into_iter().enumerate() {
        let terms = a[index / N * K..][..K].iter().zip(&w[index % N * K..]);
        let expected: f64 = terms.map(|(a, w)| a.to_f64() * w.to_f64()).sum();
        // bf16 keeps 8 bits.
        let tolerance = expected.abs() / 256.0 + 1e-4;
        assert!(
            (got.to_f64() - expected).abs() <= tolerance,
            "element {index} is {got}, not {expected}"
        );
    }
    println!("{design}: the {M} x {N} x {K} product matches the CPU's");
    Ok(())
}
