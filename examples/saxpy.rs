//! Computes `y = a * x + y` on the GPU, from CUDA C++ source to a checked result.

use cuda_safe::prelude::*;

const SOURCE: &str = r#"
__global__ void saxpy(float a, const float* x, float* y, unsigned n) {
    unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) y[i] = a * x[i] + y[i];
}
"#;

fn main() -> cuda_safe::Result<()> {
    let n: u32 = 100_003;
    let xs: Vec<f32> = (0..n).map(|i| i as f32).collect();
    let ys: Vec<f32> = (0..n).map(|i| (i % 7) as f32).collect();

    let ctx = Context::new(0)?;
    let stream = ctx.stream()?;
    let saxpy: Kernel<(f32, In<f32>, InOut<f32>, u32)> =
        Program::new(SOURCE).kernel(&ctx, "saxpy")?;

    let x = stream.upload(&xs)?;
    let mut y = stream.upload(&ys)?;
    stream.launch(&saxpy, saxpy.cover(n)?, (2.0, &x, &mut y, n))?;

    let expected: Vec<f32> = xs.iter().zip(&ys).map(|(x, y)| 2.0 * x + y).collect();
    assert!(stream.download(&y)? == expected, "the device and the CPU disagree");
    println!("saxpy: all {n} elements match the CPU on {}", ctx.device().name()?);
    Ok(())
}
