//! Threads that launch a graph for each rank at once, since one launch may block until the others.

use std::sync::mpsc::{self, Sender};
use std::thread;

use crate::Result;

type Job = (Box<dyn FnOnce() -> Result<()> + Send>, Sender<Result<()>>);

/// Its threads start when they are first needed, and end when it drops.
#[derive(Default)]
pub(super) struct Launchers(Vec<Sender<Job>>);

impl Launchers {
    /// Runs the first launch here and each other on a thread, or else none of them.
    pub(super) fn run<L: FnOnce() -> Result<()> + Send + 'static>(
        &mut self,
        mut launches: impl ExactSizeIterator<Item = L>,
    ) -> Result<()> {
        let Some(own) = launches.next() else { return Ok(()) };
        while self.0.len() < launches.len() {
            let (sender, jobs) = mpsc::channel::<Job>();
            let serve = || jobs.into_iter().for_each(|(launch, done)| _ = done.send(launch()));
            let thread = thread::Builder::new().name("cuda-nccl-graph".into()).spawn(serve);
            thread.map_err(crate::error::no_thread)?;
            self.0.push(sender);
        }
        let (done, outcomes) = mpsc::channel();
        for (thread, launch) in self.0.iter().zip(launches) {
            // It receives for as long as this sender lives.
            _ = thread.send((Box::new(launch), done.clone()));
        }
        drop(done);
        outcomes.into_iter().fold(own(), Result::and)
    }
}
