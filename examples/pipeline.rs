//! Streams data through the GPU in chunks, so that uploads, kernels and downloads overlap.
//!
//! Each stage has a stream, and there are two sets of buffers. No event appears here: the borrows
//! say what each stage depends on.

use cuda_safe::prelude::*;

const SOURCE: &str = r#"
__global__ void square(const unsigned* input, unsigned* output, unsigned n) {
    unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) output[i] = input[i] * input[i];
}
"#;

const CHUNK: usize = 8192;
const SLOTS: usize = 2;

/// The memory for one chunk on its way through.
struct Slot {
    host_input: PinnedBuffer<u32>,
    input: Buffer<u32>,
    output: Buffer<u32>,
    host_output: PinnedBuffer<u32>,
    /// How many results it holds, or soon will, that have not been collected.
    pending: usize,
}

impl Slot {
    fn new(stream: &Stream) -> cuda_safe::Result<Self> {
        Ok(Self {
            host_input: stream.context().alloc_pinned(CHUNK)?,
            input: stream.alloc_zeroed(CHUNK)?,
            output: stream.alloc_zeroed(CHUNK)?,
            host_output: stream.context().alloc_pinned(CHUNK)?,
            pending: 0,
        })
    }

    /// Waits for this slot's last download alone, while the other slot's work runs on.
    fn collect_into(&mut self, results: &mut Vec<u32>) -> cuda_safe::Result<()> {
        results.extend_from_slice(&self.host_output.read()?[..self.pending]);
        self.pending = 0;
        Ok(())
    }
}

fn main() -> cuda_safe::Result<()> {
    let numbers: Vec<u32> = (0..60_000).collect();

    let ctx = Context::new(0)?;
    let (upload, compute, download) = (ctx.stream()?, ctx.stream()?, ctx.stream()?);
    let square: Kernel<(In<u32>, InOut<u32>, u32)> = Program::new(SOURCE).kernel(&ctx, "square")?;
    let mut slots: [Slot; SLOTS] = [Slot::new(&upload)?, Slot::new(&upload)?];
    let mut results = Vec::with_capacity(numbers.len());

    for chunk in numbers.chunks(CHUNK) {
        let (slot, len) = (&mut slots[0], chunk.len());
        slot.host_input.write()?[..len].copy_from_slice(chunk);
        upload.copy(slot.host_input.slice(..len)?, slot.input.slice_mut(..len)?)?;
        let args = (&slot.input, &mut slot.output, len);
        compute.launch(&square, square.cover(len)?, args)?;
        // As late as possible, so that the device has work queued while the host waits.
        slot.collect_into(&mut results)?;
        download.copy(slot.output.slice(..len)?, slot.host_output.slice_mut(..len)?)?;
        slot.pending = len;
        slots.rotate_left(1);
    }
    slots.iter_mut().try_for_each(|slot| slot.collect_into(&mut results))?;

    assert!(results.into_iter().eq(numbers.iter().map(|n| n * n)), "a square is wrong");
    println!("pipeline: all {} squares match the CPU", numbers.len());
    Ok(())
}
