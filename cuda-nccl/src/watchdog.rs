//! Aborts a communicator whose work is stuck, for as long as any work or graph uses it.
//!
//! That takes two threads. The *waiter* waits for the work that has been queued so far, over and
//! over. Even asking about a stuck stream can block, so the *timer* keeps the time, and makes no
//! call that needs one. Queuing work tells neither of them anything, and so costs nothing.

use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use cuda_driver::internal::Access;
use cuda_driver::{Context, Tracked};

use crate::ranks::Ranks;
use crate::{Result, lock};

const PERIOD: Duration = Duration::from_millis(50);

/// A communicator's handles, with their watchdog.
pub(crate) struct Watched {
    pub(crate) ranks: Arc<Ranks>,
    /// One in each rank's context. Dropping one waits for its work, which the watchdog outlives.
    owners: Vec<Tracked<Arc<Watchdog>>>,
}

impl Watched {
    /// With no handles yet.
    pub(crate) fn new(contexts: &[&Context], timeout: Duration) -> Result<Self> {
        let ranks = Ranks::new(contexts, timeout)?;
        let mut watchdog =
            Watchdog { ranks: ranks.clone(), watch: Arc::default(), threads: Vec::new() };
        watchdog.start("cuda-nccl-wait", Watch::wait)?;
        watchdog.start("cuda-nccl-time", Watch::time)?;
        let watchdog = Arc::new(watchdog);
        let owners =
            contexts.iter().map(|context| Tracked::new(context, watchdog.clone())).collect();
        Ok(Self { ranks, owners })
    }

    /// What all work of one of its ranks declares.
    pub(crate) fn accesses(&self, position: usize) -> [Access<'_>; 2] {
        [self.ranks.lifeline.access(position), self.owners[position].read_access()]
    }
}

struct Watchdog {
    ranks: Arc<Ranks>,
    watch: Arc<Watch>,
    threads: Vec<JoinHandle<()>>,
}

impl Watchdog {
    fn start(&mut self, name: &str, step: fn(&Watch, &Ranks) -> Result<()>) -> Result<()> {
        let (watch, ranks) = (self.watch.clone(), self.ranks.clone());
        let thread = thread::Builder::new().name(name.into()).spawn(move || {
            while watch.rest() && !ranks.has_failed() {
                if let Err(error) = step(&watch, &ranks) {
                    // Aborted outside `log::error!`, which skips its arguments when logging is off.
                    let failure = ranks.abort_quietly(error);
                    log::error!("{failure}");
                }
            }
        });
        self.threads.push(thread.map_err(crate::error::no_thread)?);
        Ok(())
    }
}

impl Drop for Watchdog {
    fn drop(&mut self) {
        lock(&self.watch.state).is_over = true;
        self.watch.ended.notify_all();
        self.threads.drain(..).for_each(|thread| _ = thread.join());
        if let Err(error) = self.ranks.close() {
            log::warn!("{error}");
        }
    }
}

#[derive(Default)]
struct Watch {
    state: Mutex<State>,
    ended: Condvar,
}

#[derive(Default)]
struct State {
    waiting_since: Option<Instant>,
    is_over: bool,
}

impl Watch {
    /// Says whether to carry on.
    fn rest(&self) -> bool {
        let rested = self.ended.wait_timeout_while(lock(&self.state), PERIOD, |it| !it.is_over);
        !rested.unwrap_or_else(PoisonError::into_inner).0.is_over
    }

    fn wait(&self, ranks: &Ranks) -> Result<()> {
        lock(&self.state).waiting_since.get_or_insert_with(Instant::now);
        match ranks.lifeline.wait() {
            Ok(()) => lock(&self.state).waiting_since = None,
            // Aborting closes the connections, which tells the other ranks.
            Err(error) if error.is_fatal() => return Err(error),
            // It may pass, and the timer is still running.
            Err(_) => {}
        }
        Ok(())
    }

    fn time(&self, ranks: &Ranks) -> Result<()> {
        let Some(since) = lock(&self.state).waiting_since else { return Ok(()) };
        ranks.poll()?;
        if since.elapsed() > ranks.timeout().max(PERIOD) {
            return Err(ranks.late("NCCL's work, with what was queued beside it,"));
        }
        Ok(())
    }
}
