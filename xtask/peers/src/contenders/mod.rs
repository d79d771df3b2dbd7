//! The same operations, written as a user of each library would write them.

mod cudarc;
pub mod raw;
mod safe;

use anyhow::Result;

/// In the order of [`all`].
pub const NAMES: [&str; 5] =
    ["cuda-safe", "raw", "cudarc-default", "cudarc-stream", "cudarc-untracked"];

/// The elements of a buffer, and the threads of a launch.
pub const LEN: usize = 32;
/// The weights that the eager operation takes in turn, and the lengths of its outputs.
const WEIGHTS: usize = 64;
const OUTPUT_LENS: [usize; 5] = [LEN, 4 * LEN, 16 * LEN, 4 * LEN, 3 * LEN];
/// The 32 bytes of a small upload.
const SHAPE: [f32; 8] = [1.0; 8];
const SIDE: usize = 64;

const AXPY: &str = include_str!("../../../../benches/kernels/axpy.ptx");
const ADD: &str = include_str!("../../../../benches/kernels/add.ptx");

/// Each method prepares an operation on a stream of its own, where the contender has streams.
/// Operations pass their arguments through `black_box`, so that no check is lifted out of the loop.
pub trait Contender {
    /// Launches a kernel with two buffers and two scalars. It adds the contender's one buffer of
    /// weights, which are ones, to an output that starts as zeros.
    fn launch(&self) -> Result<Operation>;

    /// The same, with no checks of the kernel's accesses. Only cuda-safe has any.
    fn unchecked_launch(&self) -> Result<Operation> {
        self.launch()
    }

    /// As `launch`, with a list of arguments that is built for each launch.
    fn dynamic_launch(&self) -> Result<Operation> {
        self.launch()
    }

    /// What a tensor library does for each operation: allocates an output, launches a kernel that
    /// adds the input and the next weights, and drops the input. The output is the next input.
    fn eager(&self) -> Result<Operation>;

    /// The same, with the launch of `unchecked_launch`.
    fn unchecked_eager(&self) -> Result<Operation> {
        self.eager()
    }

    /// Replays a graph of this many launches, each of which adds weights of its own.
    fn replay(&self, kernels: u32) -> Result<Operation>;

    /// Queues a copy of [`SHAPE`] from ordinary host memory over the zeros at the start of a buffer
    /// of ones.
    fn small_upload(&self) -> Result<Operation>;

    /// Allocates an uninitialised buffer in stream order, and frees it.
    fn alloc_free(&self) -> Result<Operation>;

    /// Multiplies two f32 matrices of [`SIDE`] x [`SIDE`] with cuBLAS.
    fn gemm(&self) -> Result<Operation>;

    /// The same with cuBLASLt, preparing as much beforehand as the contender allows.
    fn lt_matmul(&self) -> Result<Operation>;

    /// Sums one buffer into another with NCCL, as the first of two ranks. It is for the do-nothing
    /// library only, since the second rank never comes.
    fn all_reduce(&self) -> Result<Operation>;
}

pub fn all() -> Result<Vec<Box<dyn Contender>>> {
    Ok(vec![
        Box::new(safe::Safe::new()?),
        Box::new(raw::Raw::new()?),
        Box::new(cudarc::Cudarc::new(cudarc::Streams::Default)?),
        Box::new(cudarc::Cudarc::new(cudarc::Streams::Created)?),
        Box::new(cudarc::Cudarc::new(cudarc::Streams::Untracked)?),
    ])
}

/// What the target of a small upload holds at first.
fn before_upload() -> [f32; LEN] {
    std::array::from_fn(|i| if i < SHAPE.len() { 0.0 } else { 1.0 })
}

/// Something to time, with all that it needs.
pub struct Operation {
    /// Gives the device address of the [`LEN`] numbers that it wrote last.
    repeat: Box<dyn FnMut(u32) -> Result<Option<u64>> + Send>,
    output: Option<u64>,
}

impl Operation {
    fn new(mut once: impl FnMut() -> Result<()> + Send + 'static) -> Self {
        Self::with_state((), move |(), _| once(), |()| None)
    }

    /// `once` also gets the number of earlier runs. The loop is compiled for each operation, so no
    /// indirect call is timed with it.
    fn with_state<T: Send + 'static>(
        mut state: T,
        mut once: impl FnMut(&mut T, usize) -> Result<()> + Send + 'static,
        output: fn(&T) -> Option<u64>,
    ) -> Self {
        let mut runs = 0..;
        let repeat = move |count: u32| {
            runs.by_ref().take(count as usize).try_for_each(|run| once(&mut state, run))?;
            Ok(output(&state))
        };
        Self { repeat: Box::new(repeat), output: None }
    }

    fn writing(self, output: u64) -> Self {
        Self { output: Some(output), ..self }
    }

    pub fn run(&mut self, count: u32) -> Result<()> {
        self.output = (self.repeat)(count)?.or(self.output);
        Ok(())
    }
}
