//! Capturing and replaying the work of all of a clique's ranks together.

use std::sync::Arc;
use std::thread;

use cuda_driver::{Graph, GraphPool, Stream};

use super::{Clique, Shared};
use crate::error::invalid;
use crate::{Error, ErrorKind, Result, lock};

/// A graph for each rank of a [`Clique`], which [`Clique::capture`] makes. It keeps the clique alive.
#[derive(Debug)]
pub struct CliqueGraph {
    graphs: Vec<Arc<Graph>>,
    clique: Clique,
}

impl Clique {
    /// Records what `record` does on the clique's streams, its operations included, as
    /// [`Stream::capture`] does for one. `pools` has one of each rank's context.
    ///
    /// Inside it, devices exchange data only through the clique, and other threads that use it get
    /// [`Busy`](ErrorKind::Busy).
    pub fn capture<T>(
        &self,
        pools: &[GraphPool],
        record: impl FnOnce() -> Result<T>,
    ) -> Result<(CliqueGraph, T)> {
        if pools.len() != self.size() {
            let (size, given) = (self.size(), pools.len());
            return Err(invalid!("the clique has {size} ranks, and was given {given} pools"));
        }
        let _capturing = Capturing::begin(self)?;
        let mut graphs = Vec::new();
        let value = nest(self.streams(), pools, &mut graphs, record)?;
        graphs.reverse();
        Ok((CliqueGraph { graphs, clique: self.clone() }, value))
    }
}

/// Adds the graphs last first.
fn nest<T>(
    streams: &[Stream],
    pools: &[GraphPool],
    graphs: &mut Vec<Arc<Graph>>,
    record: impl FnOnce() -> Result<T>,
) -> Result<T> {
    let ([stream, streams @ ..], [pool, pools @ ..]) = (streams, pools) else {
        return record();
    };
    let (graph, value) = stream.capture(pool, || nest(streams, pools, graphs, record))?;
    graphs.push(Arc::new(graph));
    Ok(value)
}

struct Capturing<'a>(&'a Clique);

impl<'a> Capturing<'a> {
    fn begin(clique: &'a Clique) -> Result<Self> {
        let _turns = clique.take_turns()?;
        if clique.is_capturing()? {
            return Err(inside_capture("start another capture"));
        }
        *lock(&clique.0.capturer) = Some(thread::current().id());
        Ok(Self(clique))
    }
}

impl Drop for Capturing<'_> {
    fn drop(&mut self) {
        *lock(&self.0.0.capturer) = None;
    }
}

fn inside_capture(action: &str) -> Error {
    Error::new(ErrorKind::Unsupported, format_args!("cannot {action} inside a capture"))
}

impl CliqueGraph {
    /// Queues each rank's graph on its stream. If one of them fails, as
    /// [`Stream::replay`] may, the others could never finish, so the clique is aborted.
    #[doc(alias = "cuGraphLaunch")]
    pub fn replay(&self) -> Result<()> {
        let streams = self.clique.streams();
        if streams.iter().any(Stream::is_capture) {
            return Err(inside_capture("replay a graph"));
        }
        let _turns = self.clique.take_turns()?;
        let Shared { watched, launchers, .. } = &*self.clique.0;
        lock(launchers).run(streams.iter().zip(&self.graphs).map(|(stream, graph)| {
            let (stream, graph, ranks) = (stream.clone(), graph.clone(), watched.ranks.clone());
            move || stream.replay(&graph).map_err(|error| ranks.abort(error))
        }))
    }

    /// The clique that it runs on.
    pub fn clique(&self) -> &Clique {
        &self.clique
    }
}
