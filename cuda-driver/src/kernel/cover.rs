//! Choosing a launch with a thread for each element.

use super::{Kernel, LaunchConfig};
use crate::base::{Dim3, Extent, Result, invalid};

/// Fills a multiprocessor of every generation, and leaves a short tail.
const BLOCK_THREADS: u32 = 256;

/// The threads along `x` of a block with rows, so that a warp touches neighbouring elements.
const WARP: u32 = 32;

/// What [`Kernel::cover`] takes: a count of threads, or `(x, y)` or `(x, y, z)` of them.
pub trait Threads: sealed::Threads {}

mod sealed {
    pub trait Threads {
        const DIMENSIONS: usize;

        fn counts(self) -> [i128; 3];
    }
}

impl<X: Extent> Threads for X {}
impl<X: Extent, Y: Extent> Threads for (X, Y) {}
impl<X: Extent, Y: Extent, Z: Extent> Threads for (X, Y, Z) {}

impl<X: Extent> sealed::Threads for X {
    const DIMENSIONS: usize = 1;

    fn counts(self) -> [i128; 3] {
        [self.widen(), 1, 1]
    }
}

impl<X: Extent, Y: Extent> sealed::Threads for (X, Y) {
    const DIMENSIONS: usize = 2;

    fn counts(self) -> [i128; 3] {
        [self.0.widen(), self.1.widen(), 1]
    }
}

impl<X: Extent, Y: Extent, Z: Extent> sealed::Threads for (X, Y, Z) {
    const DIMENSIONS: usize = 3;

    fn counts(self) -> [i128; 3] {
        [self.0.widen(), self.1.widen(), self.2.widen()]
    }
}

impl<S> Kernel<S> {
    /// A launch with at least `threads` threads: a count, or `(x, y)` or `(x, y, z)` of them.
    ///
    /// It rounds up to whole blocks and clusters, so the kernel must check its index. Blocks have 256
    /// threads, as 32 x 8 in two or three dimensions, unless the kernel allows fewer or requires a size.
    /// With no threads, the launch does nothing.
    pub fn cover<T: Threads>(&self, threads: T) -> Result<LaunchConfig> {
        let function = &*self.function;
        let most = BLOCK_THREADS.min(function.code.max_threads);
        let block = function.required_block.unwrap_or_else(|| match T::DIMENSIONS {
            1 => most.into(),
            _ => (most.min(WARP), (most / WARP).max(1)).into(),
        });
        let cluster = function.required_cluster.map_or([1; 3], Dim3::axes);
        let (counts, limits) =
            (threads.counts(), function.module.context().0.limits.max_grid.axes());
        let blocks =
            |axis: usize| blocks_for(counts[axis], block.axes()[axis], cluster[axis], limits[axis]);
        Ok(LaunchConfig::new((blocks(0)?, blocks(1)?, blocks(2)?), block))
    }
}

/// Along one axis.
#[inline]
fn blocks_for(threads: i128, block: u32, cluster: u32, max_blocks: u32) -> Result<u32> {
    if threads == 1 {
        return Ok(cluster);
    }
    let threads =
        u64::try_from(threads).map_err(|_| invalid!("a thread count must be 0 or more"))?;
    let blocks = threads.div_ceil(block.into()).checked_next_multiple_of(cluster.into());
    let Some(blocks) = blocks.filter(|&blocks| blocks <= max_blocks.into()) else {
        return Err(invalid!(
            "{threads} threads need more than the device's {max_blocks} blocks of {block}. Let each \
             thread handle several elements."
        ));
    };
    // A kernel whose count fits an `int` or an `unsigned` probably computes its index in that type.
    // If the spare threads' indices wrapped, they would pass its test of `index < count`.
    let launched = blocks * u64::from(block);
    match [31, 32].into_iter().find(|bits| threads <= 1 << bits && launched > 1 << bits) {
        None => Ok(blocks as u32),
        Some(bits) => Err(invalid!(
            "{threads} threads would be rounded up to {launched}, past 2^{bits}, where a 32-bit index \
             wraps. Let each thread handle several elements, or use blocks whose size is a power of two."
        )),
    }
}
