//! cudarc and cuda-safe in one program, sharing the primary context, streams and buffers both ways.
//!
//! `.ci/run cudarc` runs it on the simulator, which would report any race between the two.

use anyhow::Result;
use cuda_safe::prelude::*;
use cudarc::driver::{CudaContext, DevicePtrMut, LaunchConfig, PushKernelArg};

const DOUBLE: &str = r#"extern "C" __global__ void twice(float* x) { x[threadIdx.x] *= 2; }"#;

fn main() -> Result<()> {
    let (ours, theirs) = (Context::new(0)?, CudaContext::new(0)?);
    assert_eq!(ours.as_raw().addr(), theirs.cu_ctx().addr());
    let our_stream = ours.stream()?;

    // cuda-safe borrows cudarc's stream and buffer, and writes the buffer from a stream of its own.
    let their_stream = theirs.new_stream()?;
    let mut their_buffer = their_stream.clone_htod(&[1.0_f32, 2.0, 3.0])?;
    {
        let (address, _guard) = their_buffer.device_ptr_mut(&their_stream);
        // SAFETY: the stream outlives this block.
        let stream = unsafe { Stream::from_raw(&ours, their_stream.cu_stream().cast()) }?;
        // SAFETY: the guard keeps cudarc away from the buffer until the end of this block.
        let mut buffer = unsafe { Buffer::<f32>::from_raw(&stream, address, 3) }?;
        our_stream.fill(buffer.slice_mut(1..)?, 7.0)?;
    }
    assert_eq!(their_stream.clone_dtoh(&their_buffer)?, [1.0, 7.0, 7.0]);

    // cudarc borrows cuda-safe's stream and buffer, and runs a kernel that it compiled.
    let kernel = theirs.load_module(cudarc::nvrtc::compile_ptx(DOUBLE)?)?.load_function("twice")?;
    let mut our_buffer = ours.stream()?.upload(&[4.0_f32, 5.0, 6.0])?;
    let shape = LaunchConfig { grid_dim: (1, 1, 1), block_dim: (3, 1, 1), shared_mem_bytes: 0 };
    // SAFETY: the kernel is queued on the stream given, and writes only the buffer's three elements,
    // which cudarc does not free.
    unsafe {
        our_stream.submit(&mut our_buffer, |stream, pointer| {
            let stream = theirs.wrap_borrowed_stream(stream.cast());
            let mut slice = stream.upgrade_device_ptr::<f32>(pointer as u64, 3);
            let launched = stream.launch_builder(&kernel).arg(&mut slice).launch(shape);
            slice.leak();
            launched
        })
    }??;
    assert_eq!(ours.stream()?.download(&our_buffer)?, [8.0, 10.0, 12.0]);
    println!("cudarc and cuda-safe share a context, streams and buffers");
    Ok(())
}
