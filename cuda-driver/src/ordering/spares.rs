//! Dropped buffers that a lane keeps, so that allocating on it needs no driver call.
//!
//! A spare keeps its tracker. Its next owner's work is therefore ordered after the last owner's on
//! any lane, as if the buffer had never been dropped.

use std::any::Any;
use std::sync::Arc;

use crate::base::{Mutex, lock};

/// What one lane keeps at most. The driver's pool takes the rest, and can give it any size or lane.
const MAX_COUNT: usize = 128;
const MAX_BYTES: usize = 128 << 20;

/// A buffer's memory with its tracker. Its type belongs to the layer above, and dropping it frees it.
type Spare = Arc<dyn Any + Send + Sync>;

#[derive(Default)]
pub(crate) struct Spares(Mutex<List>);

#[derive(Default)]
struct List {
    /// Whether a `Stream` leases the lane. Spares are kept only then, and freed as the lease ends. A
    /// spare holds its context, which holds this list, so otherwise neither would ever be dropped.
    is_open: bool,
    /// With their sizes. The oldest are at the front.
    spares: Vec<(usize, Spare)>,
    bytes: usize,
}

// Dropping a spare frees it, which takes the lock. So each is dropped after that is released.
impl Spares {
    pub(crate) fn open(&self) {
        lock(&self.0).is_open = true;
    }

    /// Frees the spares, and takes no more.
    pub(crate) fn close(&self) {
        loop {
            self.free_all();
            let mut list = lock(&self.0);
            if list.spares.is_empty() {
                return list.is_open = false;
            }
        }
    }

    /// Runs `free` if the lane is leased. The lease cannot end meanwhile.
    pub(crate) fn while_open<R>(&self, free: impl FnOnce() -> R) -> Option<R> {
        let list = lock(&self.0);
        list.is_open.then(free)
    }

    pub(crate) fn free_all(&self) {
        let mut list = lock(&self.0);
        let spares = std::mem::take(&mut list.spares);
        list.bytes = 0;
        drop(list);
        drop(spares);
    }

    /// Keeps `spare`, freeing the oldest to make room, or else gives it back. The lane follows all
    /// its uses.
    pub(crate) fn keep(&self, bytes: usize, spare: Spare) -> Option<Spare> {
        let mut list = lock(&self.0);
        while list.is_open && bytes <= MAX_BYTES {
            if list.spares.len() < MAX_COUNT && list.bytes + bytes <= MAX_BYTES {
                list.bytes += bytes;
                list.spares.push((bytes, spare));
                return None;
            }
            let (freed, oldest) = list.spares.remove(0);
            list.bytes -= freed;
            drop(list);
            drop(oldest);
            list = lock(&self.0);
        }
        Some(spare)
    }

    /// The newest spare of exactly this size. A larger one would hide overruns from checkers.
    pub(crate) fn take<T: Any + Send + Sync>(&self, bytes: usize) -> Option<Arc<T>> {
        let mut list = lock(&self.0);
        let position = list.spares.iter().rposition(|&(size, _)| size == bytes)?;
        list.bytes -= bytes;
        let (_, spare) = list.spares.swap_remove(position);
        drop(list);
        spare.downcast().ok()
    }
}
