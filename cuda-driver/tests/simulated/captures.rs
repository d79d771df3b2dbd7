//! Captures and releases on different threads both make progress.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Barrier, Mutex};
use std::thread;
use std::time::Duration;

use cuda_driver::{Context, Result, Tracked};
use cuda_sim::{Config, Resource};

use crate::support::graph_of;
use crate::{calls_of, names, simulate};

/// Runs `body` while two threads capture over and over, one always under way when left alone.
fn amid_captures(ctx: &Context, body: impl FnOnce() -> Result<()>) -> Result<()> {
    let (is_done, begun) = (AtomicBool::new(false), AtomicUsize::new(0));
    let capture = || {
        while !is_done.load(SeqCst) {
            let record = |_: &_| {
                let mine = begun.fetch_add(1, SeqCst) + 1;
                // Holds on until the other thread's capture has begun, or for 5 ms.
                for _ in (0..25).take_while(|_| begun.load(SeqCst) == mine) {
                    thread::sleep(Duration::from_micros(200));
                }
                Ok(())
            };
            graph_of(ctx, record).unwrap();
        }
    };
    thread::scope(|scope| {
        scope.spawn(capture);
        scope.spawn(capture);
        while begun.load(SeqCst) < 2 {
            thread::yield_now();
        }
        let result = std::panic::catch_unwind(std::panic::AssertUnwindSafe(body));
        is_done.store(true, SeqCst);
        result.unwrap()
    })
}

#[test]
fn releases_run_while_captures_keep_overlapping() {
    simulate(Config::new(), |sim, ctx| {
        amid_captures(ctx, || {
            (0..1000).try_for_each(|_| ctx.alloc_pinned::<u8>(1).map(drop))?;
            let is_freed = || sim.ledger().count(Resource::PinnedMemory) == 0;
            let pause = |_| thread::sleep(Duration::from_millis(1));
            assert!((0..20_000).map(pause).any(|()| is_freed()));
            Ok(())
        })
    });
}

#[test]
fn a_device_with_no_pool_does_not_fill_up_with_dropped_buffers() {
    for limit in [None, Some(1 << 20)] {
        simulate(Config::new().pools(false).memory(2 << 20), |_, ctx| {
            let stream = ctx.stream()?;
            ctx.memory_pool().set_limit(limit);
            amid_captures(ctx, || {
                (0..50).try_for_each(|_| stream.alloc_zeroed::<u8>(1 << 20).map(drop))
            })
        });
    }
}

#[test]
fn threads_that_keep_dropping_let_a_capture_in() {
    /// Its drop lasts until another has begun, or for 5 ms, so one is always running.
    struct Slow(Arc<AtomicUsize>);
    impl Drop for Slow {
        fn drop(&mut self) {
            let mine = self.0.fetch_add(1, SeqCst) + 1;
            for _ in (0..25).take_while(|_| self.0.load(SeqCst) == mine) {
                thread::sleep(Duration::from_micros(200));
            }
        }
    }
    const DROPS: usize = 100_000;
    simulate(Config::new(), |_, ctx| {
        let (begun, is_done) = (Arc::new(AtomicUsize::new(0)), AtomicBool::new(false));
        let keep_dropping = || {
            while !is_done.load(SeqCst) && begun.load(SeqCst) < DROPS {
                drop(Tracked::new(ctx, Slow(begun.clone())));
                thread::sleep(Duration::from_micros(50));
            }
        };
        thread::scope(|scope| {
            (0..4).for_each(|_| drop(scope.spawn(keep_dropping)));
            while begun.load(SeqCst) < 20 {
                thread::yield_now();
            }
            let captured = graph_of(ctx, |_| -> Result<()> {
                is_done.store(true, SeqCst);
                assert!(begun.load(SeqCst) < DROPS, "the capture waited for every drop");
                Ok(())
            });
            captured.map(drop)
        })
    });
}

#[test]
fn captures_that_wait_for_each_other_do_not_deadlock_over_a_release() {
    simulate(Config::new(), |sim, ctx| {
        graph_of(ctx, |_| {
            drop(ctx.alloc_pinned::<u8>(1)?);
            let both_inside = Barrier::new(2);
            thread::scope(|scope| {
                scope.spawn(|| graph_of(ctx, |_| Ok(_ = both_inside.wait())).unwrap());
                both_inside.wait();
            });
            Ok(())
        })?;
        assert_eq!(sim.ledger().count(Resource::PinnedMemory), 0);
        Ok(())
    });
}

#[test]
fn captures_reuse_their_stream() {
    simulate(Config::new(), |sim, ctx| {
        let capture = || graph_of(ctx, |_| Ok(())).map(drop);
        capture()?;
        let calls = names(&calls_of(sim, capture)?);
        assert!(
            !calls
                .iter()
                .any(|call| call.contains("StreamCreate") || call.contains("StreamDestroy"))
        );
        Ok(())
    });
}

#[test]
fn a_drop_never_runs_another_threads_destructor() {
    struct Witness(Arc<Mutex<Vec<thread::ThreadId>>>);
    impl Drop for Witness {
        fn drop(&mut self) {
            self.0.lock().unwrap().push(thread::current().id());
            thread::sleep(Duration::from_millis(2));
        }
    }
    simulate(Config::new(), |_, ctx| {
        let (droppers, is_done) = (Arc::new(Mutex::new(Vec::new())), AtomicBool::new(false));
        amid_captures(ctx, || {
            thread::scope(|scope| {
                let bystander = scope.spawn(|| {
                    while !is_done.load(SeqCst) {
                        drop(ctx.alloc_pinned::<u8>(1));
                    }
                });
                (0..50).for_each(|_| drop(Tracked::new(ctx, Witness(droppers.clone()))));
                while droppers.lock().unwrap().len() < 50 {
                    thread::sleep(Duration::from_millis(1));
                }
                is_done.store(true, SeqCst);
                assert!(!droppers.lock().unwrap().contains(&bystander.thread().id()));
            });
            Ok(())
        })
    });
}

#[test]
fn a_panicking_destructor_loses_no_release_behind_it() {
    struct Bomb;
    impl Drop for Bomb {
        fn drop(&mut self) {
            std::panic::resume_unwind(Box::new(()));
        }
    }
    simulate(Config::new(), |sim, ctx| {
        graph_of(ctx, |_| {
            (0..3).try_for_each(|_| {
                ctx.alloc_pinned::<u8>(1).map(|it| drop((Tracked::new(ctx, Bomb), it)))
            })
        })?;
        assert_eq!(sim.ledger().count(Resource::PinnedMemory), 0);
        graph_of(ctx, |_| Ok(())).map(drop)
    });
}
