//! Work that waits for something outside the device, and may have to be given up.

use std::sync::{Arc, OnceLock};
use std::time::Duration;
use std::{fmt, thread};

use super::spoiled::Incident;
use crate::base::{Error, ErrorKind, Result, has_forked};
use crate::ordering::{Mode, Tracker};
use crate::runtime::{Access, Context, Disposal, Resource};

const LEAST_PAUSE: Duration = Duration::from_micros(50);
const MOST_PAUSE: Duration = Duration::from_millis(10);

/// Marks work that may never finish, as a collective does whose peer has died. It is public only for
/// `cuda-nccl`.
///
/// A watchdog waits for the work that declared it. If that takes too long, it cuts the lifeline and
/// then tells the library to stop. The lifeline is gone once this and its graphs are dropped.
pub struct Lifeline {
    /// One in each context.
    resources: Vec<Arc<Resource>>,
    cut: Arc<Cut>,
}

/// Whether a lifeline has been cut. Each of its resources holds this.
#[derive(Default)]
pub(crate) struct Cut(OnceLock<Arc<Incident>>);

impl Cut {
    pub(crate) fn check(&self) -> Result<()> {
        self.0.get().map_or(Ok(()), |incident| Err(incident.tell()))
    }
}

impl Drop for Cut {
    fn drop(&mut self) {
        if let Some(incident) = self.0.get().filter(|_| !has_forked()) {
            incident.release();
        }
    }
}

impl Lifeline {
    /// For work in each of `contexts`, which are then named by their positions.
    pub fn new(contexts: &[&Context]) -> Self {
        contexts.windows(2).for_each(|pair| pair[0].note_tie(pair[1]));
        let cut = Arc::<Cut>::default();
        let resource =
            |context| Resource::new(context, Tracker::new(), Disposal::Lifeline(cut.clone()));
        Self { resources: contexts.iter().copied().map(resource).collect(), cut }
    }

    /// One of its contexts.
    pub fn context(&self, position: usize) -> &Context {
        &self.resources[position].context
    }

    /// Declares it, so that the work follows all earlier work that has declared it.
    pub fn access(&self, position: usize) -> Access<'_> {
        Access::new(&self.resources[position], Mode::Write)
    }

    /// Fails while any lifeline's incident is open in its contexts, since its work would carry the
    /// garbage to other devices.
    pub fn refuse_incidents(&self) -> Result<()> {
        self.resources.iter().try_for_each(|resource| resource.context.refuse_spoiled(&[]))
    }

    /// Sleeps until the work that has declared it so far has ended, whether or not it was given up.
    pub fn wait(&self) -> Result<()> {
        let mut pause = LEAST_PAUSE;
        for resource in &self.resources {
            let primary = resource.context.primary();
            primary.check_usable()?;
            let work = resource.tracker.work_before(Mode::Write);
            for (lane, tick) in work.into_iter().filter(|(lane, tick)| !lane.is_complete(*tick)) {
                let _entered = primary.enter()?;
                let Some(mark) = lane.mark_after(tick)? else { continue };
                // Polled, since waiting for the events that order work would keep a core busy.
                while !lane.has_reached(&mark)? {
                    thread::sleep(pause);
                    pause = MOST_PAUSE.min(2 * pause);
                }
            }
        }
        Ok(())
    }

    /// Says that its unfinished work is about to be stopped halfway, which opens an incident as
    /// `spoiled.rs` describes, and ends the replays of its graphs. Only the first call counts.
    pub fn cut(&self, reason: &str) {
        let contexts = self.resources.iter().map(|it| it.context.clone()).collect();
        self.cut.0.get_or_init(|| Incident::open(contexts, Error::new(ErrorKind::Aborted, reason)));
    }

    /// Notes that the caller is reporting the cut to the program itself, in an error of its own.
    pub fn tell(&self) {
        _ = self.cut.check();
    }
}

impl fmt::Debug for Lifeline {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Lifeline").finish_non_exhaustive()
    }
}
