//! The workspace's saxpy example, written with cudarc. `--build-time` builds both.

use cudarc::driver::{CudaContext, LaunchConfig, PushKernelArg};

const SOURCE: &str = r#"
extern "C" __global__ void saxpy(float a, const float* x, float* y, unsigned n) {
    unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) y[i] = a * x[i] + y[i];
}
"#;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let n: u32 = 100_003;
    let xs: Vec<f32> = (0..n).map(|i| i as f32).collect();
    let ys: Vec<f32> = (0..n).map(|i| (i % 7) as f32).collect();

    let ctx = CudaContext::new(0)?;
    let stream = ctx.default_stream();
    let saxpy = ctx.load_module(cudarc::nvrtc::compile_ptx(SOURCE)?)?.load_function("saxpy")?;

    let x = stream.clone_htod(&xs)?;
    let mut y = stream.clone_htod(&ys)?;
    let mut launch = stream.launch_builder(&saxpy);
    launch.arg(&2.0_f32).arg(&x).arg(&mut y).arg(&n);
    // SAFETY: these are the kernel's parameters, and it touches the first `n` elements of each buffer.
    unsafe { launch.launch(LaunchConfig::for_num_elems(n)) }?;

    let expected: Vec<f32> = xs.iter().zip(&ys).map(|(x, y)| 2.0 * x + y).collect();
    assert!(stream.clone_dtoh(&y)? == expected, "the device and the CPU disagree");
    println!("saxpy: all {n} elements match the CPU on {}", ctx.name()?);
    Ok(())
}
