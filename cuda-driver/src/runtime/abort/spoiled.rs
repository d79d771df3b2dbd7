//! Keeps the garbage that aborted work leaves from reaching the host as a result.
//!
//! Cutting a [`Lifeline`](super::Lifeline) is an *incident*. Any work that is unfinished then, or is
//! queued later, may build on garbage. So while the incident is open, every wait by the host fails.
//! It closes once the lifeline is gone and the program has been told. Each lane's ticks in between
//! stay *spoiled*, and so does a buffer whose last write is among them.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Weak};

use crate::base::{Error, Mutex, Result, lock};
use crate::ordering::{Lane, Mode, Tracker};
use crate::runtime::{Context, Shared};

pub(crate) struct Incident {
    error: Error,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    is_told: bool,
    is_released: bool,
    spans: Vec<Spans>,
}

/// A context's first and last spoiled ticks, by the index of the lane.
struct Spans {
    context: Weak<Shared>,
    first: Vec<u64>,
    last: Vec<u64>,
}

impl State {
    fn is_open(&self) -> bool {
        !(self.is_told && self.is_released)
    }
}

impl Incident {
    /// Opens one in `contexts`, and in all whose work has ever been tied to theirs. It makes no
    /// driver call, since one on a stuck stream may block.
    pub(crate) fn open(mut contexts: Vec<Context>, error: Error) -> Arc<Self> {
        let incident = Arc::new(Self { error, state: Mutex::default() });
        for next in 0.. {
            let Some(Context(shared)) = contexts.get(next).cloned() else { break };
            let (context, first) =
                (Arc::downgrade(&shared), shared.lanes.of_each(Lane::first_incomplete));
            lock(&incident.state).spans.push(Spans { context, first, last: Vec::new() });
            lock(&shared.spoiled.incidents).push(incident.clone());
            shared.spoiled.is_any.store(true, Ordering::SeqCst);
            let tied = lock(&shared.spoiled.tied).clone();
            let tied = tied.iter().filter_map(Weak::upgrade).map(Context);
            contexts.extend(tied.filter(|it| !contexts.contains(it)).collect::<Vec<_>>());
        }
        incident
    }

    /// Gives the error, which the caller passes on to the program.
    pub(crate) fn tell(&self) -> Error {
        self.update(|state| state.is_told = true);
        self.error.clone()
    }

    /// The lifeline is gone.
    pub(crate) fn release(&self) {
        self.update(|state| state.is_released = true);
    }

    fn update(&self, change: impl FnOnce(&mut State)) {
        // Declared first, since dropping a context can block and the lock must not be held then.
        let mut contexts = Vec::new();
        let state = &mut *lock(&self.state);
        let was_open = state.is_open();
        change(state);
        if was_open && !state.is_open() {
            for spans in &mut state.spans {
                let context = spans.context.upgrade();
                spans.last =
                    context.iter().flat_map(|it| it.lanes.of_each(Lane::advance)).collect();
                contexts.push(context);
            }
        }
    }

    fn spoils(&self, context: &Context, work: &[(u16, u64)]) -> bool {
        let state = lock(&self.state);
        let own = state.spans.iter().find(|it| it.context.as_ptr() == Arc::as_ptr(&context.0));
        let is_spoiled = |Spans { first, last, .. }: &Spans| {
            work.iter().any(|&(lane, tick)| {
                let of_lane = |ticks: &[u64]| ticks.get(usize::from(lane)).copied().unwrap_or(0);
                (of_lane(first)..=of_lane(last)).contains(&tick)
            })
        };
        state.is_open() || own.is_some_and(is_spoiled)
    }
}

/// What a context knows of incidents.
#[derive(Default)]
pub(crate) struct Spoiled {
    is_any: AtomicBool,
    incidents: Mutex<Vec<Arc<Incident>>>,
    /// The other contexts whose work has waited for this one's, or the other way round.
    tied: Mutex<Vec<Weak<Shared>>>,
}

impl Context {
    /// Fails during an incident, or if the work of one of these lanes and ticks is spoiled.
    #[inline]
    pub(crate) fn refuse_spoiled(&self, work: &[(u16, u64)]) -> Result<()> {
        if !self.has_incidents() {
            return Ok(());
        }
        let incidents = lock(&self.0.spoiled.incidents).clone();
        let spoiling = incidents.iter().filter(|incident| incident.spoils(self, work));
        // Mark every incident as reported but return only the first, so that the caller does not fail
        // once for each.
        spoiling.map(|incident| Err(incident.tell())).fold(Ok(()), Result::and)
    }

    /// As `refuse_spoiled`, for the last write of a resource.
    pub(crate) fn refuse_spoiled_contents(&self, tracker: &Tracker) -> Result<()> {
        if !self.has_incidents() {
            return Ok(());
        }
        let writes = tracker.work_before(Mode::Read);
        self.refuse_spoiled(&Vec::from_iter(writes.iter().map(|(lane, tick)| (lane.index, *tick))))
    }

    #[inline]
    pub(crate) fn has_incidents(&self) -> bool {
        self.0.spoiled.is_any.load(Ordering::SeqCst)
    }

    /// Notes that the work of one context is about to wait for the other's, so that an incident in
    /// either spreads to both. It fails during an incident, since the wait would pass garbage on.
    pub(crate) fn tie_to(&self, other: &Context) -> Result<()> {
        self.note_tie(other);
        self.refuse_spoiled(&[]).and_then(|()| other.refuse_spoiled(&[]))
    }

    pub(crate) fn note_tie(&self, other: &Context) {
        for (one, other) in [(self, other), (other, self)] {
            let mut tied = lock(&one.0.spoiled.tied);
            tied.retain(|it| it.strong_count() > 0 && it.as_ptr() != Arc::as_ptr(&other.0));
            tied.push(Arc::downgrade(&other.0));
        }
    }
}
