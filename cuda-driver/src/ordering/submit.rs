//! The one way that work reaches a stream.

use std::ptr;

use smallvec::SmallVec;

use super::pool::Block;
use super::tracker::Locked;
use super::{LaneRef, Mode, Tracker};
use crate::base::Result;
use crate::raw::EventKind;

/// Up to this many resources, a submission does not allocate.
pub(super) const INLINE_ACCESSES: usize = 32;

/// Makes `lane` wait for the work that conflicts with `accesses`, runs `enqueue`, and stamps them.
/// The caller holds a borrow that matches each access.
///
/// They are stamped even if `enqueue` fails or panics, since some work may have been queued.
pub(crate) fn submit<'a, R>(
    lane: LaneRef,
    accesses: impl Iterator<Item = (&'a Tracker, Mode)> + Clone,
    enqueue: impl FnOnce() -> R,
) -> Result<R> {
    if accesses.clone().all(|(tracker, mode)| tracker.has_pass(lane.index, mode)) {
        let _restamps = WithPasses { lane, accesses };
        return Ok(enqueue());
    }
    let mut submission = Submission::new(lane);
    accesses.for_each(|(tracker, mode)| submission.add(tracker, mode));
    submission.order()?;
    Ok(enqueue())
}

/// Work whose accesses all have passes. It is dropped once the driver call has returned.
struct WithPasses<'a, I: Iterator<Item = (&'a Tracker, Mode)>> {
    lane: LaneRef,
    accesses: I,
}

impl<'a, I: Iterator<Item = (&'a Tracker, Mode)>> Drop for WithPasses<'a, I> {
    fn drop(&mut self) {
        let (lane, tick) = (self.lane, self.lane.tick());
        for (tracker, mode) in &mut self.accesses {
            tracker.renew_pass(lane, tick, mode);
        }
    }
}

type List<T> = SmallVec<[T; INLINE_ACCESSES]>;

/// Work that needs locks. Dropping it stamps the resources, once the lane has waited for them.
struct Submission<'a> {
    lane: LaneRef,
    /// These stay unlocked, so that threads which read the same weights do not queue up.
    passed: List<(&'a Tracker, Mode)>,
    to_lock: List<(&'a Tracker, Mode)>,
    locked: List<Locked<'a>>,
    /// The buffers among them that lie in graph pools.
    blocks: SmallVec<[&'a Block; 4]>,
    is_ordered: bool,
    record_after: bool,
}

impl<'a> Submission<'a> {
    fn new(lane: LaneRef) -> Self {
        let (passed, to_lock, locked, blocks) = Default::default();
        Self { lane, passed, to_lock, locked, blocks, is_ordered: false, record_after: false }
    }

    fn add(&mut self, tracker: &'a Tracker, mode: Mode) {
        self.blocks.extend(tracker.block.as_deref());
        let tracker = tracker.whole();
        let has_pass = tracker.has_pass(self.lane.index, mode);
        if has_pass { &mut self.passed } else { &mut self.to_lock }.push((tracker, mode));
    }

    fn order(&mut self) -> Result<()> {
        // All threads lock in order of address, which rules out deadlock. Of two accesses to one
        // resource, the write sorts first and is the one kept.
        self.to_lock
            .sort_unstable_by_key(|&(tracker, mode)| (ptr::from_ref(tracker), mode == Mode::Read));
        self.to_lock.dedup_by_key(|&mut (tracker, _)| ptr::from_ref(tracker));
        self.locked.extend(self.to_lock.iter().map(|&(tracker, mode)| tracker.lock_for(mode)));
        // With the pool locked, no replay can change the answer.
        self.blocks.iter().try_for_each(|block| block.check_current())?;
        for locked in &mut self.locked {
            self.record_after |= locked.order(&self.lane)?;
        }
        self.is_ordered = true;
        Ok(())
    }
}

impl Drop for Submission<'_> {
    fn drop(&mut self) {
        if !self.is_ordered {
            return;
        }
        let lane = self.lane;
        let tick = lane.tick();
        for mut locked in self.locked.drain(..) {
            locked.stamp(lane, tick, true);
        }
        drop(WithPasses { lane, accesses: self.passed.iter().copied() });
        if self.record_after {
            // A failure loses nothing: whoever needs an event later records one then.
            let _ = lane.record(EventKind::Ordering);
        }
    }
}
