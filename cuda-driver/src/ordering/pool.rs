//! Which bytes of a graph pool each buffer has, and whether they still hold its contents.
//!
//! A dropped buffer's memory serves the capture's later allocations, which is safe because a graph
//! is one chain. It serves other graphs too, which is safe because the pool is ordered as a single
//! resource that every replay writes.

use std::collections::HashMap;
use std::sync::Arc;

use super::Tracker;
use super::pieces::{Piece, Pieces};
use crate::base::{Error, ErrorKind, Mutex, Result, has_forked, lock};

/// The bookkeeping of a graph pool. Its memory is a list of allocations, the *segments*, which the
/// layer above owns.
#[derive(Default)]
pub(crate) struct Pool {
    pub(super) tracker: Tracker,
    /// Taken after the tracker's lock.
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    free: Pieces,
    taken: HashMap<Piece, Taken>,
    /// Graphs are numbered from 1, in order of capture.
    captures: u64,
    is_capturing: bool,
    /// The graph of the last replay, or 0 if that failed or there has been none.
    last_replayed: u64,
}

struct Taken {
    graph: u64,
    contents: Contents,
}

#[derive(Clone, Copy, PartialEq)]
enum Contents {
    Unwritten,
    Current,
    Overwritten,
}

impl Pool {
    /// The tracker for a resource that stands for the whole pool.
    pub(crate) fn tracker(self: &Arc<Self>) -> Tracker {
        Tracker::in_pool(self, None)
    }

    /// Makes sure that `len` bytes are free in one piece. If they are not, `grow` allocates a
    /// segment of that length and gives its number.
    pub(crate) fn reserve(&self, len: usize, grow: impl FnOnce() -> Result<usize>) -> Result<()> {
        let piece = self.take(len, grow)?;
        lock(&self.state).free.add(piece);
        Ok(())
    }

    fn take(&self, len: usize, grow: impl FnOnce() -> Result<usize>) -> Result<Piece> {
        let free = lock(&self.state).free.take(len);
        free.map_or_else(|| grow().map(|segment| Piece { segment, bytes: 0..len }), Ok)
    }
}

/// The one capture that is allocating from a pool.
pub(crate) struct Tenant {
    pool: Arc<Pool>,
    graph: u64,
    used: Pieces,
}

impl Tenant {
    pub(crate) fn new(pool: &Arc<Pool>) -> Result<Self> {
        let mut state = lock(&pool.state);
        if state.is_capturing {
            let message =
                "another capture is using the graph pool. Let it end, or use a second pool.";
            return Err(Error::new(ErrorKind::Busy, message));
        }
        state.is_capturing = true;
        state.captures += 1;
        Ok(Self { pool: pool.clone(), graph: state.captures, used: Pieces::default() })
    }

    /// Whether this capture made the buffer that has `tracker`.
    pub(crate) fn owns(&self, tracker: &Tracker) -> bool {
        let is_ours = |it: &Block| Arc::ptr_eq(&self.pool, &it.pool) && self.graph == it.graph;
        tracker.block.as_deref().is_some_and(is_ours)
    }

    /// Takes `len` bytes for a new buffer, with `grow` as for [`Pool::reserve`]. It gives the
    /// buffer's tracker, its segment, and its offset in that.
    pub(crate) fn allocate(
        &mut self,
        len: usize,
        grow: impl FnOnce() -> Result<usize>,
    ) -> Result<(Tracker, usize, usize)> {
        let (piece, graph) = (self.pool.take(len, grow)?, self.graph);
        let (segment, offset) = (piece.segment, piece.bytes.start);
        self.used.add(piece.clone());
        let taken = Taken { graph, contents: Contents::Unwritten };
        lock(&self.pool.state).taken.insert(piece.clone(), taken);
        let block = Block { pool: self.pool.clone(), piece, graph };
        Ok((Tracker::in_pool(&self.pool, Some(block)), segment, offset))
    }

    /// Hands over all that the capture has allocated so far.
    pub(crate) fn take_footprint(&mut self) -> Footprint {
        let used = std::mem::take(&mut self.used);
        Footprint { pool: self.pool.clone(), graph: self.graph, used }
    }
}

impl Drop for Tenant {
    fn drop(&mut self) {
        if !has_forked() {
            lock(&self.pool.state).is_capturing = false;
        }
    }
}

/// All the memory of a pool that one graph writes.
pub(crate) struct Footprint {
    pool: Arc<Pool>,
    graph: u64,
    used: Pieces,
}

impl Footprint {
    /// Updates what the pool's results hold. A replay that failed may have done part of its work.
    /// It is called while the replay is being submitted, so no use of the pool comes in between.
    pub(crate) fn note_replay(&self, is_whole: bool) {
        let state = &mut *lock(&self.pool.state);
        // Replaying the same graph again changes nothing. Any result that was made since belongs to
        // a graph that has not run, so it is unwritten and stays so.
        if is_whole && state.last_replayed == self.graph {
            return;
        }
        state.last_replayed = if is_whole { self.graph } else { 0 };
        for (piece, taken) in &mut state.taken {
            if is_whole && taken.graph == self.graph {
                taken.contents = Contents::Current;
            } else if taken.contents == Contents::Current && self.used.overlaps(piece) {
                taken.contents = Contents::Overwritten;
            }
        }
    }
}

/// A buffer's memory in a pool. It is free again once the buffer, and each other graph that uses
/// it, has dropped.
pub(super) struct Block {
    pool: Arc<Pool>,
    piece: Piece,
    graph: u64,
}

impl Block {
    /// Refuses a use outside its own graph, unless it holds what that graph left there.
    pub(super) fn check_current(&self) -> Result<()> {
        let contents = lock(&self.pool.state).taken.get(&self.piece).map(|taken| taken.contents);
        let message = match contents {
            Some(Contents::Current) => return Ok(()),
            Some(Contents::Overwritten) => {
                "a buffer that was made during a capture has been overwritten by another graph of \
                 its pool. Replay its own graph again, copy it out before the other replay, or give \
                 the graphs separate pools."
            }
            _ => {
                "a buffer that was made during a capture holds nothing until its graph has been \
                 replayed. Replay that first, or make the buffer before the capture."
            }
        };
        Err(Error::new(ErrorKind::InvalidArgument, message))
    }
}

impl Drop for Block {
    fn drop(&mut self) {
        if !has_forked() {
            let mut state = lock(&self.pool.state);
            state.taken.remove(&self.piece);
            state.free.add(self.piece.clone());
        }
    }
}
