//! Computes `c = a * bᵀ` with cuBLAS for non-square row-major matrices, and checks it on the CPU.

use cuda_safe::prelude::*;

fn main() -> cuda_safe::Result<()> {
    let (m, n, k) = (67, 45, 131);
    // Small integers, whose sums are exact in any order.
    let a_host: Vec<f32> = (0..m * k).map(|i| (i % 13) as f32 - 6.0).collect();
    let b_host: Vec<f32> = (0..n * k).map(|i| (i % 7) as f32 - 2.0).collect();

    let ctx = Context::new(0)?;
    let stream = ctx.stream()?;
    let blas = Blas::new(&ctx)?;
    let (a, b) = (stream.upload(&a_host)?, stream.upload(&b_host)?);
    let mut c = stream.alloc_zeroed::<f32>(m * n)?;
    blas.gemm(&stream, 1.0, a.matrix(m, k)?, b.matrix(n, k)?.t(), 0.0, c.matrix_mut(m, n)?)?;

    let dot = |x: &[f32], y: &[f32]| x.iter().zip(y).map(|(x, y)| x * y).sum();
    let expected: Vec<f32> =
        a_host.chunks(k).flat_map(|x| b_host.chunks(k).map(move |y| dot(x, y))).collect();
    assert!(stream.download(&c)? == expected, "the device and the CPU disagree");
    println!("gemm: all of {m}x{k} by {k}x{n} matches the CPU on {}", ctx.device().name()?);
    Ok(())
}
