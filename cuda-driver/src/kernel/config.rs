//! The shape of a launch.

use crate::base::Dim3;

/// The grid, the block and the options of a launch. [`Kernel::cover`](crate::Kernel::cover) makes
/// the common one.
///
/// The launch checks it, and does nothing if the grid is empty. An option that the driver or the device lacks gives
/// [`Unsupported`](crate::ErrorKind::Unsupported).
///
/// ```
/// let config = cuda_driver::LaunchConfig::new((64, 64), (16, 16)).shared_memory(96 << 10);
/// assert_eq!(config.block().z, 1);
/// ```
#[doc(alias = "CUlaunchConfig")]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub struct LaunchConfig {
    pub(super) grid: Dim3,
    pub(super) block: Dim3,
    pub(super) shared_memory: usize,
    pub(super) cluster: Option<Dim3>,
    pub(super) cooperative: bool,
    pub(super) programmatic_dependency: bool,
}

impl LaunchConfig {
    /// A `grid` of blocks, each a `block` of threads.
    #[inline]
    pub fn new(grid: impl Into<Dim3>, block: impl Into<Dim3>) -> Self {
        Self {
            grid: grid.into(),
            block: block.into(),
            shared_memory: 0,
            cluster: None,
            cooperative: false,
            programmatic_dependency: false,
        }
    }

    /// Gives each block `bytes` of dynamic shared memory. Beyond 48 KiB the launch opts in for you.
    #[inline]
    pub fn shared_memory(self, bytes: usize) -> Self {
        Self { shared_memory: bytes, ..self }
    }

    /// Runs all blocks at once, so that the grid can synchronize. There may be up to
    /// [`Kernel::resident_blocks`](crate::Kernel::resident_blocks) of them.
    #[doc(alias = "cuLaunchCooperativeKernel")]
    #[inline]
    pub fn cooperative(self, enabled: bool) -> Self {
        Self { cooperative: enabled, ..self }
    }

    /// Groups the blocks into clusters of this size, which divides the grid. Needs compute
    /// capability 9.0.
    #[inline]
    pub fn cluster(self, blocks: impl Into<Dim3>) -> Self {
        Self { cluster: Some(blocks.into()), ..self }
    }

    /// Lets the kernel start before the previous one on the stream has ended. Needs compute
    /// capability 9.0, and is only for [`launch_unchecked`](crate::Stream::launch_unchecked).
    #[doc(alias = "PDL", alias = "CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION")]
    #[inline]
    pub fn programmatic_dependency(self, enabled: bool) -> Self {
        Self { programmatic_dependency: enabled, ..self }
    }

    /// The number of blocks.
    pub fn grid(&self) -> Dim3 {
        self.grid
    }

    /// The number of threads in a block.
    pub fn block(&self) -> Dim3 {
        self.block
    }
}
