//! A buffer is dropped while a kernel has yet to read it, and other buffers want its memory.

use std::thread;
use std::time::{Duration, Instant};

use cuda_driver::{Buffer, Result, Stream};

use crate::{Gpu, close_gate, gpu};

/// A buffer is 1 MiB, so that a few of them use up what the pool has to spare.
const LEN: usize = 1 << 18;

fn filled(stream: &Stream, value: u32) -> Result<Buffer<u32>> {
    let mut buffer = stream.alloc_zeroed(LEN)?;
    stream.fill(&mut buffer, value)?;
    Ok(buffer)
}

/// Drops a buffer that the second stream has yet to read, and lets `overwrite` allocate and fill
/// others. That is given the dropped one's address, and runs with the gate shut.
fn drop_in_flight(
    gpu: &Gpu,
    is_gated: bool,
    overwrite: impl FnOnce(u64) -> Result<Vec<Buffer<u32>>>,
) -> Result<()> {
    let (source, mut target) = (filled(&gpu.first, 5)?, gpu.second.upload(&[0; 64])?);
    gpu.ctx.synchronize()?;
    // Without pools the drop waits on the host.
    let is_gated = is_gated && gpu.ctx.memory_pool().is_stream_ordered();
    let gate = is_gated.then(|| close_gate(&gpu.second));
    gpu.mix.run(&gpu.second, &mut target, &source)?;
    let address = source.as_raw();
    drop(source);
    let successors = overwrite(address)?;
    // A fill that is free to run gets the time to. The driver may also have put it behind the gate.
    let deadline = Instant::now() + Duration::from_secs(2);
    while !gpu.first.is_complete()? && Instant::now() < deadline {
        thread::yield_now();
    }
    assert!(!is_gated || !gpu.second.is_complete()?);
    drop(gate);
    assert_eq!(gpu.second.download(&target)?, [5; 64]);
    for successor in successors {
        assert_eq!(gpu.first.download(successor.slice(..64)?)?, [9; 64]);
    }
    Ok(())
}

/// With any retention limit, a dropped buffer goes to the driver and is not kept by its stream.
fn with_real_frees(gpu: &Gpu, test: impl FnOnce() -> Result<()>) -> Result<()> {
    gpu.ctx.memory_pool().set_retention(Some(usize::MAX))?;
    test().and(gpu.ctx.memory_pool().set_retention(None))
}

fn fill_on_the_idle_stream(gpu: &Gpu) -> Result<Vec<Buffer<u32>>> {
    (0..4).map(|_| filled(&gpu.first, 9)).collect()
}

#[test]
fn gated_a_buffer_dropped_in_flight_outlives_its_readers() -> Result<()> {
    let gpu = gpu();
    let test = || drop_in_flight(&gpu, true, |_| fill_on_the_idle_stream(&gpu));
    test().and_then(|()| with_real_frees(&gpu, test))
}

/// For the simulator and compute-sanitizer, which see a race however it turns out.
#[test]
fn the_free_of_a_buffer_dropped_in_flight_is_ordered_after_its_readers() -> Result<()> {
    let gpu = gpu();
    let test = || drop_in_flight(&gpu, false, |_| fill_on_the_idle_stream(&gpu));
    test().and_then(|()| with_real_frees(&gpu, test))
}

#[test]
#[ignore = "needs a GPU, whose driver reuses addresses"]
fn gated_memory_that_is_reused_before_its_reader_has_run_is_overwritten_after_it() -> Result<()> {
    const SPARE: usize = 64;
    let gpu = gpu();
    with_real_frees(&gpu, || {
        // Gives the pool a known amount to spare, since growing it behind a gate might block.
        gpu.ctx.memory_pool().trim(0)?;
        drop(gpu.first.alloc_zeroed::<u32>(SPARE * LEN)?);
        drop_in_flight(&gpu, true, |dropped| {
            let overlaps =
                |buffer: &Buffer<u32>| buffer.as_raw().abs_diff(dropped) < 4 * LEN as u64;
            let mut successors = fill_on_the_idle_stream(&gpu)?;
            while !successors.iter().any(overlaps) {
                assert!(successors.len() < 3 * SPARE, "the driver never reused the memory");
                successors.push(filled(&gpu.second, 9)?);
            }
            Ok(successors)
        })
    })
}
