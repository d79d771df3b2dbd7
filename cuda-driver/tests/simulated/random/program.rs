//! One random program, run on the library and on the model side by side.

use std::collections::BTreeSet;
use std::{mem, thread};

use cuda_driver::{Buffer, Context, Event, Graph, GraphPool, PinnedBuffer, Result, Stream};
use fastrand::Rng;

use super::hand::Hand;
use super::model::{Action, LEN, Model, Place, Step};
use crate::support::{Mix, graph_of};

const MOVES: usize = 40;

pub(super) struct Program<'a> {
    ctx: &'a Context,
    mix: &'a Mix,
    seed: u64,
    rng: Rng,
    model: Model,
    streams: Vec<Stream>,
    buffers: Vec<(usize, Buffer<u32>)>,
    pinned: Vec<(usize, PinnedBuffer<u32>)>,
    /// With whether each uses the pool.
    graphs: Vec<(Vec<Step>, Graph, bool)>,
    pool: GraphPool,
    events: Vec<Event>,
    leaked: BTreeSet<usize>,
    reuses: usize,
}

fn take<T>(rng: &mut Rng, items: &mut Vec<T>) -> Option<T> {
    (!items.is_empty()).then(|| items.swap_remove(rng.usize(..items.len())))
}

impl<'a> Program<'a> {
    pub(super) fn new(ctx: &'a Context, mix: &'a Mix, seed: u64) -> Result<Self> {
        let mut rng = Rng::with_seed(seed);
        // Now and then, more streams than a buffer has passes.
        let stream_count = if rng.u8(..8) == 0 { 20 } else { rng.usize(2..5) };
        Ok(Self {
            streams: (0..stream_count).map(|_| ctx.stream()).collect::<Result<_>>()?,
            ctx,
            mix,
            seed,
            rng,
            model: Model::default(),
            buffers: Vec::new(),
            pinned: Vec::new(),
            graphs: Vec::new(),
            pool: ctx.graph_pool(),
            events: Vec::new(),
            leaked: BTreeSet::new(),
            reuses: 0,
        })
    }

    /// Returns how many buffers it leaked on purpose, and how many it saw reused.
    pub(super) fn run(mut self) -> Result<(usize, usize)> {
        (0..3).try_for_each(|_| self.allocate())?;
        for _ in 0..MOVES {
            match self.rng.u8(..32) {
                0..3 => self.allocate()?,
                3..5 => self.discard()?,
                5 => self.capture()?,
                6 | 21 => self.capture_stream()?,
                7..11 => self.replay()?,
                11 => self.in_parallel()?,
                12..14 => self.check_one()?,
                14 => self.write_pinned()?,
                15..18 => self.signal()?,
                18..21 => self.reallocate()?,
                _ => self.enqueue()?,
            }
        }
        // The rest are dropped in flight.
        (0..3).try_for_each(|_| self.check_one())?;
        Ok((self.leaked.len(), self.reuses))
    }

    fn stream(&mut self) -> Stream {
        self.streams[self.rng.usize(..self.streams.len())].clone()
    }

    fn whole_hand(&mut self) -> Hand<'_> {
        Hand {
            own: self
                .buffers
                .iter_mut()
                .map(|(n, buffer)| (Place(*n, 0), buffer.view_mut()))
                .collect(),
            shared: Vec::new(),
            pinned: self.pinned.iter_mut().map(|(number, pinned)| (*number, pinned)).collect(),
        }
    }

    fn allocate(&mut self) -> Result<()> {
        let stream = self.stream();
        match self.rng.u8(..4) {
            0 => self.pinned.push((self.model.add([0; LEN]), self.ctx.alloc_pinned(LEN)?)),
            1 => self.buffers.push((self.model.add([0; LEN]), stream.alloc_zeroed(LEN)?)),
            _ => {
                let values = [(); LEN].map(|()| self.rng.u32(..));
                self.buffers.push((self.model.add(values), stream.upload(&values)?));
            }
        }
        Ok(())
    }

    /// Drops a buffer and allocates on every stream until its memory comes back. That is first
    /// written on any stream, so only what it remembers of its last owner orders the two.
    fn reallocate(&mut self) -> Result<()> {
        let Some((_, old)) = take(&mut self.rng, &mut self.buffers) else { return Ok(()) };
        let address = old.as_raw();
        drop(old);
        for stream in self.streams.clone() {
            // SAFETY: it is filled before it is read.
            let mut buffer = unsafe { stream.alloc_uninit(LEN) }?;
            if buffer.as_raw() == address {
                let value = self.rng.u32(..);
                self.stream().fill(&mut buffer, value)?;
                self.buffers.push((self.model.add([value; LEN]), buffer));
                self.reuses += 1;
                return Ok(());
            }
        }
        self.allocate()
    }

    fn discard(&mut self) -> Result<()> {
        match self.rng.u8(..32) {
            0 => {
                if let Some((number, buffer)) = take(&mut self.rng, &mut self.buffers) {
                    self.leaked.insert(number);
                    mem::forget(buffer);
                }
            }
            1 => {
                // The model does not count what a forgotten pool would leak.
                if let Some((steps, graph, false)) = take(&mut self.rng, &mut self.graphs) {
                    let is_used = |&n: &usize| steps.iter().any(|s| s.reads(n) || s.writes(n));
                    self.leaked.extend((0..self.model.0.len()).filter(is_used));
                    mem::forget(graph);
                }
            }
            2..16 => drop(take(&mut self.rng, &mut self.buffers)),
            16..20 => drop(take(&mut self.rng, &mut self.pinned)),
            20..26 => drop(take(&mut self.rng, &mut self.graphs)),
            _ => {
                drop(take(&mut self.rng, &mut self.streams));
                self.streams.push(self.ctx.stream()?);
            }
        }
        Ok(())
    }

    fn enqueue(&mut self) -> Result<()> {
        let (mut rng, mix, stream) = (self.rng.fork(), self.mix, self.stream());
        let step = self.whole_hand().play(&mut rng, mix, &stream)?;
        self.model.apply(step.as_slice());
        Ok(())
    }

    /// Captures a graph with no temporaries, while other work and drops go on.
    fn capture(&mut self) -> Result<()> {
        let (mut rng, mix, mut steps) = (self.rng.fork(), self.mix, Vec::new());
        let graph = graph_of(self.ctx, |on| {
            for _ in 0..rng.usize(1..4) {
                steps.extend(self.whole_hand().play(&mut rng, mix, on)?);
                match rng.u8(..6) {
                    // On another thread, since this one may not use what its capture has written.
                    0 => thread::scope(|scope| scope.spawn(|| self.enqueue()).join().unwrap())?,
                    1 => drop(take(&mut rng, &mut self.buffers)),
                    2 => drop(take(&mut rng, &mut self.pinned)),
                    _ => {}
                }
            }
            Ok(())
        })?;
        self.graphs.push((steps, graph, false));
        Ok(())
    }

    /// Captures work on an ordinary stream, with temporaries from the pool that all graphs share.
    fn capture_stream(&mut self) -> Result<()> {
        let (mut rng, mix, mut steps) = (self.rng.fork(), self.mix, Vec::new());
        let (stream, pool) = (self.stream(), self.pool.clone());
        let (graph, ()) = stream.capture(&pool, || {
            let mut temporaries = Vec::new();
            for _ in 0..rng.usize(1..8) {
                let (value, number) = (rng.u32(..) * rng.u32(..2), self.model.add([0; LEN]));
                let new = match (rng.u8(..4), value) {
                    (0, _) => take(&mut rng, &mut temporaries).and(None),
                    (1, _) => None,
                    (_, 0) => Some(stream.alloc_zeroed(LEN)?),
                    _ => Some(stream.upload(&[value; LEN])?),
                };
                if let Some(buffer) = new {
                    temporaries.push((number, buffer));
                    steps.push(Step {
                        action: Action::Fill(value),
                        target: Place(number, 0),
                        len: LEN,
                    });
                }
                let mut hand = self.whole_hand();
                hand.own
                    .extend(temporaries.iter_mut().map(|(n, it)| (Place(*n, 0), it.view_mut())));
                steps.extend(hand.play(&mut rng, mix, &stream)?);
            }
            Ok(())
        })?;
        self.graphs.push((steps, graph, true));
        Ok(())
    }

    fn replay(&mut self) -> Result<()> {
        let stream = self.stream();
        if let Some((steps, graph, _)) = self.rng.choice(&self.graphs) {
            stream.replay(graph)?;
            self.model.apply(steps);
        }
        Ok(())
    }

    /// Two threads queue work on the borrows dealt to them, while this one replays a graph. None
    /// writes what another uses, so any order gives the same result.
    fn in_parallel(&mut self) -> Result<()> {
        let replayer = self.stream();
        let graph = self.rng.choice(&self.graphs);
        let replayed = graph.map_or(&[][..], |(steps, ..)| steps);
        let mut hands = [Hand::default(), Hand::default()];
        for (number, buffer) in &mut self.buffers {
            let whole = Place(*number, 0);
            if replayed.iter().any(|step| step.writes(*number)) {
                continue;
            }
            match self.rng.usize(..4) {
                deal if deal == 3 || replayed.iter().any(|step| step.reads(*number)) => {
                    let view = Buffer::view(buffer);
                    hands.iter_mut().for_each(|hand| hand.shared.push((whole, view)));
                }
                2 => {
                    let (front, back) = buffer.split_at_mut(LEN / 2)?;
                    hands[0].own.push((whole, front));
                    hands[1].own.push((Place(*number, LEN / 2), back));
                }
                thread => hands[thread].own.push((whole, buffer.view_mut())),
            }
        }
        let (mix, streams) = (self.mix, &self.streams);
        let steps = thread::scope(|scope| -> Result<Vec<Step>> {
            let threads = hands.map(|mut hand| {
                let mut rng = self.rng.fork();
                scope.spawn(move || -> Result<Vec<Step>> {
                    let mut steps = Vec::new();
                    for _ in 0..6 {
                        let stream = &streams[rng.usize(..streams.len())];
                        steps.extend(hand.play(&mut rng, mix, stream)?);
                        if rng.u8(..4) == 0 {
                            stream.is_complete()?;
                        }
                        thread::yield_now();
                    }
                    Ok(steps)
                })
            });
            graph.map_or(Ok(()), |(_, graph, _)| replayer.replay(graph))?;
            let [one, other] = threads.map(|thread| thread.join().unwrap());
            Ok([one?, other?, replayed.to_vec()].concat())
        })?;
        self.model.apply(&steps);
        Ok(())
    }

    fn check_one(&mut self) -> Result<()> {
        let stream = self.stream();
        let (number, values) = match (self.rng.choice(&self.buffers), self.rng.choice(&self.pinned))
        {
            (_, Some((number, pinned))) if self.rng.bool() => (number, pinned.read()?.to_vec()),
            (Some((number, buffer)), _) => (number, stream.download(buffer)?),
            _ => return Ok(()),
        };
        assert_eq!(values, self.model.0[*number], "buffer {number} of seed {}", self.seed);
        Ok(())
    }

    fn write_pinned(&mut self) -> Result<()> {
        if let Some((number, pinned)) = self.rng.choice(&mut self.pinned) {
            let value = self.rng.u32(..);
            pinned.write()?[0] = value;
            self.model.0[*number][0] = value;
        }
        Ok(())
    }

    /// Calls that change what the ordering knows, and no value.
    fn signal(&mut self) -> Result<()> {
        let stream = self.stream();
        match (self.rng.u8(..8), self.rng.choice(&self.events)) {
            (0, _) => stream.synchronize(),
            (1, _) => stream.is_complete().map(drop),
            (2, Some(event)) => event.synchronize(),
            (3, Some(event)) => event.is_complete().map(drop),
            (4 | 5, Some(event)) => stream.wait(event),
            _ => stream.record().map(|event| self.events.push(event)),
        }
    }
}
