//! The device memory of a graph pool. `ordering::Pool` decides which buffer gets which bytes of it.

use std::sync::Arc;

use cuda_sys::driver::CUdeviceptr;

use super::{Allocator, Context, Disposal, Resource, Stream};
use crate::base::{Mutex, Result, has_forked, lock, unlocked};
use crate::ordering::{Pool, Tenant};

/// What the driver promises of an allocation.
const ALIGNMENT: usize = 256;

/// It is freed once no `GraphPool`, graph or buffer holds it.
pub(crate) struct GraphMemory {
    pub(super) pool: Arc<Pool>,
    segments: Mutex<Vec<Segment>>,
    /// Stands for the whole pool. Graphs read and write this, so the segments' own trackers see none of
    /// their work.
    pub(crate) resource: Arc<Resource>,
}

struct Segment {
    resource: Arc<Resource>,
    address: CUdeviceptr,
    bytes: usize,
}

impl GraphMemory {
    pub(crate) fn new(context: &Context) -> Self {
        let pool = Arc::<Pool>::default();
        let resource = Resource::new(context, pool.tracker(), Disposal::Nothing);
        Self { pool, segments: Mutex::default(), resource }
    }

    pub(crate) fn size(&self) -> usize {
        lock(&self.segments).iter().map(|segment| segment.bytes).sum()
    }

    /// `bytes` is at most `isize::MAX`.
    pub(crate) fn reserve(&self, bytes: usize) -> Result<()> {
        let (len, stream) = (bytes.next_multiple_of(ALIGNMENT), self.resource.context.stream()?);
        self.pool.reserve(len, || self.grow(len, &stream))
    }

    /// `bytes` is at most `isize::MAX`, and `idle` is a stream that is not being captured.
    pub(super) fn allocate(
        self: &Arc<Self>,
        tenant: &mut Tenant,
        bytes: usize,
        idle: &Stream,
    ) -> Result<(Arc<Resource>, CUdeviceptr)> {
        let len = bytes.next_multiple_of(ALIGNMENT);
        let (tracker, segment, offset) = tenant.allocate(len, || self.grow(len, idle))?;
        let address = lock(&self.segments)[segment].address + offset as CUdeviceptr;
        let disposal = Disposal::InGraphPool(self.clone());
        Ok((Resource::new(&self.resource.context, tracker, disposal), address))
    }

    /// Adds a segment, and gives its number.
    fn grow(&self, bytes: usize, idle: &Stream) -> Result<usize> {
        let (resource, address) = idle.context.0.allocator.allocate(idle, bytes)?;
        // Graphs declare the pool and not its segments, so nothing else would wait for the allocation.
        idle.synchronize()?;
        let mut segments = lock(&self.segments);
        segments.push(Segment { resource, address, bytes });
        Ok(segments.len() - 1)
    }
}

impl Drop for GraphMemory {
    fn drop(&mut self) {
        if has_forked() {
            return;
        }
        for Segment { resource, .. } in unlocked(&mut self.segments).drain(..) {
            // All work was stamped on the pool, and the segment's free or next owner must follow it.
            resource.tracker.inherit_uses(self.resource.tracker.whole());
            Allocator::recycle(resource);
        }
    }
}
