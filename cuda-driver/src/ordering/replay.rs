//! Orders a graph's replays, at a cost that follows what was used between them.
//!
//! A graph holds no borrows, so it cannot use passes. Locking and stamping all its resources on
//! each replay would be slow, though most are weights that nothing else ever writes. So a replay
//! leaves a [`Watcher`] in each resource that it locks, and later replays skip those resources and
//! only update one stamp of the graph's own. The next conflicting use of a resource removes the
//! watcher, copies that stamp, and puts the resource on the graph's list for its next replay.

use std::ptr;
use std::sync::Arc;

use smallvec::SmallVec;

use super::stamps::Stamp;
use super::submit::INLINE_ACCESSES;
use super::tracker::Locked;
use super::{LaneRef, Mode, Tracker};
use crate::base::{Mutex, Result, lock};
use crate::raw::EventKind;

pub(crate) struct Replays {
    /// Held for a whole replay, and taken before any other lock.
    turn: Mutex<()>,
    /// Taken after the locks of resources.
    state: Arc<Mutex<State>>,
}

struct State {
    last: Option<Stamp>,
    /// The positions of the graph's accesses whose resources have no watcher.
    unwatched: Vec<usize>,
    uses_pinned_memory: bool,
}

/// A resource's note that a graph uses it. That graph's replays do not stamp the resource, so the
/// next conflicting use must ask the graph for its last replay.
pub(super) struct Watcher {
    graph: Arc<Mutex<State>>,
    position: usize,
    pub(super) mode: Mode,
}

impl Watcher {
    /// Makes the graph's next replay look at the resource again, and gives the last one.
    pub(super) fn report_use(&self) -> Option<Stamp> {
        let mut graph = lock(&self.graph);
        graph.unwatched.push(self.position);
        graph.last
    }
}

impl Replays {
    /// For a graph with this many accesses, each to another resource.
    pub(crate) fn new(accesses: usize) -> Self {
        let state =
            State { last: None, unwatched: (0..accesses).collect(), uses_pinned_memory: false };
        Self { turn: Mutex::new(()), state: Arc::new(Mutex::new(state)) }
    }

    /// Runs `call` while no replay is being queued.
    pub(crate) fn between<R>(&self, call: impl FnOnce() -> R) -> R {
        let _turn = lock(&self.turn);
        call()
    }

    /// As [`submit`](super::submit), for the graph whose accesses `access` gives by position.
    pub(crate) fn submit<'a, R>(
        &self,
        lane: LaneRef,
        access: impl Fn(usize) -> (&'a Tracker, Mode),
        enqueue: impl FnOnce() -> R,
    ) -> Result<R> {
        let _turn = lock(&self.turn);
        let mut locked: SmallVec<[(usize, Locked<'a>); INLINE_ACCESSES]> = SmallVec::new();
        let mut record_after = false;
        // Lock every unwatched resource, and then the graph's state. Another thread may use a watched
        // resource in between, which adds it to the list, and then we start again. That ends, because
        // a resource stays on the list until a replay clears it, and it is our turn to replay.
        let mut state = loop {
            let state = lock(&self.state);
            if state.unwatched.len() == locked.len() {
                break state;
            }
            let mut positions = SmallVec::<[usize; INLINE_ACCESSES]>::from_slice(&state.unwatched);
            drop(state);
            locked.clear();
            positions.sort_unstable_by_key(|&position| ptr::from_ref(access(position).0));
            for position in positions {
                let (tracker, mode) = access(position);
                locked.push((position, tracker.lock_for(mode)));
            }
            locked.iter().try_for_each(|(_, resource)| resource.refuse_host_conflict())?;
            for (_, resource) in &mut locked {
                record_after |= resource.order(&lane)?;
            }
        };
        // A watched resource has had no conflicting use since the last replay, which was ordered after
        // all the earlier ones. So waiting for that replay is enough for every watched resource.
        if let Some(last) = state.last {
            record_after |= lane.order_after(&last.lane, last.tick)?;
        }
        let result = enqueue();

        let tick = lane.tick();
        state.last = Some(Stamp { lane, tick });
        state.unwatched.clear();
        while let Some((position, mut resource)) = locked.pop() {
            state.uses_pinned_memory |= resource.is_shared_with_host();
            resource.stamp(lane, tick, true);
            resource.add_watcher(Watcher {
                graph: self.state.clone(),
                position,
                mode: resource.mode,
            });
        }
        if record_after || state.uses_pinned_memory {
            // A failure loses nothing: whoever needs an event later records one then.
            let _ = lane.record(EventKind::Ordering);
        }
        Ok(result)
    }
}
