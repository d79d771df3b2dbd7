//! Graph pools: their replays take turns, and a result is used only while it holds its contents.

use std::sync::{Arc, Mutex};

use crate::base::Result;
use crate::ordering::Mode::{Read, Write};
use crate::ordering::{Footprint, Pool, Replays, Tenant, Tracker, submit};
use crate::world::{A, B, C, Part, World};

/// The pool's only 256 bytes, which each graph writes.
const BYTES: Part = Part(2, 0b11);

struct Graph {
    name: &'static str,
    footprint: Footprint,
    replays: Replays,
}

/// Two graphs whose buffers share their bytes: a temporary of the first, and the result of the second.
struct Shared {
    pool: Tracker,
    early: Graph,
    late: Graph,
    result: Tracker,
    /// The name of the graph whose replay was the last to be queued.
    last_writer: Mutex<&'static str>,
}

impl Shared {
    fn new() -> Arc<Self> {
        let pool = Arc::<Pool>::default();
        pool.reserve(256, || Ok(0)).unwrap();
        let capture = |name| {
            let mut tenant = Tenant::new(&pool).unwrap();
            let (buffer, ..) = tenant.allocate(256, || panic!("the pool has room")).unwrap();
            buffer.whole().add_unborrowed(Write);
            (Graph { name, footprint: tenant.take_footprint(), replays: Replays::new(1) }, buffer)
        };
        let (early, temporary) = capture("early");
        drop(temporary);
        let (late, result) = capture("late");
        Arc::new(Self { pool: pool.tracker(), early, late, result, last_writer: Mutex::default() })
    }

    fn replay(&self, world: &World, stream: usize, graph: &Graph) {
        let enqueue = || {
            world.enqueue(stream, &[(BYTES, Write)]);
            *self.last_writer.lock().unwrap() = graph.name;
            graph.footprint.note_replay(true);
        };
        graph.replays.submit(world.lane(stream), |_| (self.pool.whole(), Write), enqueue).unwrap();
    }

    fn read_result(&self, world: &World, stream: usize) -> Result<()> {
        submit(world.lane(stream), [(&self.result, Read)].into_iter(), || {
            world.enqueue(stream, &[(BYTES, Read)]);
            assert_eq!(*self.last_writer.lock().unwrap(), "late");
        })
    }
}

#[test]
fn a_result_is_read_before_the_replay_that_overwrites_it_or_is_refused() {
    loom::model(|| {
        let (world, shared) = (World::new(), Shared::new());
        shared.replay(&world, A, &shared.late);
        shared.read_result(&world, C).unwrap();
        let theirs = shared.clone();
        world.race(move |w| theirs.replay(w, B, &theirs.early), |w| _ = shared.read_result(w, C));
        assert!(shared.read_result(&world, C).is_err());
    });
}

#[test]
fn a_result_is_read_after_the_replay_that_writes_it_or_is_refused() {
    for has_replayed in [false, true] {
        loom::model(move || {
            let (world, shared) = (World::new(), Shared::new());
            if has_replayed {
                shared.replay(&world, A, &shared.late);
            }
            let theirs = shared.clone();
            world.race(
                move |w| theirs.replay(w, B, &theirs.late),
                |w| assert!(shared.read_result(w, C).is_ok() || !has_replayed),
            );
            shared.read_result(&world, C).unwrap();
        });
    }
}

#[test]
fn graphs_of_one_pool_take_turns_and_the_last_decides_what_the_result_holds() {
    loom::model(|| {
        let (world, shared) = (World::new(), Shared::new());
        shared.replay(&world, A, &shared.late);
        let theirs = shared.clone();
        world.race(
            move |w| theirs.replay(w, A, &theirs.late),
            |w| shared.replay(w, B, &shared.early),
        );
        let is_current = *shared.last_writer.lock().unwrap() == "late";
        assert_eq!(shared.read_result(&world, C).is_ok(), is_current);
    });
}

#[test]
fn one_capture_at_a_time_allocates_and_none_gets_the_bytes_of_a_live_result() {
    loom::model(|| {
        let (world, pool) = (World::new(), Arc::<Pool>::default());
        pool.reserve(512, || Ok(0)).unwrap();
        let results = Arc::new(Mutex::new(Vec::new()));
        let capture = |pool: Arc<Pool>, results: Arc<Mutex<Vec<_>>>| {
            move |_: &World| {
                let Ok(mut tenant) = Tenant::new(&pool) else { return };
                let result = tenant.allocate(256, || panic!("the pool has room")).unwrap();
                results.lock().unwrap().push(result);
                loom::thread::yield_now();
                assert!(Tenant::new(&pool).is_err());
            }
        };
        world.race(capture(pool.clone(), results.clone()), capture(pool, results.clone()));
        let offsets = Vec::from_iter(results.lock().unwrap().iter().map(|(.., offset)| *offset));
        assert!(offsets == [0] || offsets == [0, 256], "{offsets:?}");
    });
}
