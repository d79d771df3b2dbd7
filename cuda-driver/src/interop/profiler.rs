//! Telling a profiler which part of the program to record.

use crate::base::Result;
use crate::raw::call;
use crate::runtime::Context;

impl Context {
    /// Has an attached profiler start recording this context. With none, or if it is recording
    /// already, this does nothing.
    ///
    /// Nsight Systems heeds it with `--capture-range=cudaProfilerApi`, and Nsight Compute with
    /// `--profile-from-start off`.
    ///
    /// NVIDIA's manual: [Profiler Control](https://docs.nvidia.com/cuda/cuda-driver-api/group__CUDA__PROFILER.html).
    #[doc(alias = "cuProfilerStart", alias = "cudaProfilerStart")]
    pub fn start_profiler(&self) -> Result<()> {
        // SAFETY: it takes no argument.
        self.with_current(|| unsafe { call!(self.primary(), cuProfilerStart()) })?
    }

    /// Has it stop. This is not in stream order, so [`synchronize`](Self::synchronize) first to
    /// have all queued work recorded.
    #[doc(alias = "cuProfilerStop", alias = "cudaProfilerStop")]
    pub fn stop_profiler(&self) -> Result<()> {
        // SAFETY: it takes no argument.
        self.with_current(|| unsafe { call!(self.primary(), cuProfilerStop()) })?
    }
}
