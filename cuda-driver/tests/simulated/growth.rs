//! Cost follows what is in use now, and not what has been.

use std::pin::Pin;
use std::ptr;
use std::task::Waker;

use cuda_driver::{Buffer, Context, Result, Stream};
use cuda_sim::{Config, Resource};

use crate::support::{Gate, Mix, graph_of, raw};
use crate::{calls_of, heap, names, simulate, waking_threads};

/// The simulator's own clocks grow with the square of this.
const STREAMS: usize = 1500;

fn streams(ctx: &Context, count: usize) -> Result<Vec<Stream>> {
    (0..count).map(|_| ctx.stream()).collect()
}

fn request(ctx: &Context, mix: &Mix, weights: &Buffer<u32>) -> Result<()> {
    let stream = ctx.stream()?;
    let mut output = stream.alloc_zeroed(1)?;
    mix.run(&stream, &mut output, weights)?;
    stream.download(&output).map(drop)
}

#[test]
fn a_burst_of_streams_leaves_requests_as_cheap_as_before() {
    simulate(Config::new(), |sim, ctx| {
        let (mix, weights) = (Mix::new(ctx)?, ctx.stream()?.upload(&[1])?);
        let cost = || -> Result<[usize; 3]> {
            (0..10).try_for_each(|_| request(ctx, &mix, &weights))?;
            let requests =
                calls_of(sim, || (0..100).try_for_each(|_| request(ctx, &mix, &weights)))?;
            let mut used: Vec<_> = requests.iter().filter_map(|call| call.stream()).collect();
            used.sort_unstable();
            used.dedup();
            Ok([requests.len(), used.len(), calls_of(sim, || ctx.synchronize())?.len()])
        };
        let before = cost()?;
        for stream in streams(ctx, STREAMS)? {
            mix.run(&stream, &mut stream.alloc_zeroed(1)?, &weights)?;
        }
        ctx.synchronize()?;
        let after = cost()?;
        assert!(
            after.iter().zip(before).all(|(&after, before)| after <= 2 * before),
            "{before:?} became {after:?}"
        );
        assert!(sim.ledger().count(Resource::Stream) <= 66);
        assert!(sim.ledger().count(Resource::Event) < 200);
        Ok(())
    });
}

#[test]
fn a_buffer_that_many_streams_write_in_turn_takes_the_same_memory_for_each() {
    simulate(Config::new(), |_, ctx| {
        let mut buffer = ctx.stream()?.upload(&[0])?;
        let before = heap::our_bytes();
        let streams = streams(ctx, STREAMS)?;
        streams.iter().try_for_each(|stream| stream.fill(&mut buffer, 1))?;
        let each = (heap::our_bytes() - before) / STREAMS as isize;
        assert!(each < 1024, "{each} bytes for each stream");
        Ok(())
    });
}

#[test]
fn borrowing_a_stream_costs_the_same_however_many_earlier_ones_are_busy() {
    simulate(Config::new(), |sim, ctx| {
        let blocker = ctx.stream()?;
        let _gate = Gate::close(&blocker);
        let blocked = blocker.record()?;
        let borrow_new = || {
            let mut handle = ptr::null_mut();
            // SAFETY: the output is valid, and the stream is never destroyed.
            let stream = unsafe {
                raw!(cuStreamCreate(&mut handle, 1));
                Stream::from_raw(ctx, handle)
            };
            stream?.wait(&blocked)
        };
        (0..10).try_for_each(|_| borrow_new())?;
        let early = calls_of(sim, borrow_new)?.len();
        (0..500).try_for_each(|_| borrow_new())?;
        assert_eq!(calls_of(sim, borrow_new)?.len(), early);
        Ok(())
    });
}

#[test]
fn a_new_stream_never_has_a_dropped_ones_work() {
    simulate(Config::new(), |_, ctx| {
        let cancelled = ctx.stream()?;
        let (gate, handle) = (Gate::close(&cancelled), cancelled.as_raw());
        drop(cancelled);
        for _ in 0..10 {
            let stream = ctx.stream()?;
            assert_eq!(stream.download(&stream.upload(&[1])?)?, [1]);
        }
        drop(gate);
        ctx.synchronize()?;
        assert!(streams(ctx, 4)?.iter().any(|stream| stream.as_raw() == handle));
        Ok(())
    });
}

#[test]
fn thousands_of_futures_take_a_few_threads_and_none_waits_for_another() {
    simulate(Config::new(), |_, ctx| {
        let blocker = ctx.stream()?;
        let gate = Gate::close(&blocker);
        let (blocked, mut task) =
            (blocker.record()?, std::task::Context::from_waker(Waker::noop()));
        let mut futures = Vec::new();
        for stream in streams(ctx, STREAMS)? {
            stream.wait(&blocked)?;
            let mut future = stream.into_future();
            assert!(Pin::new(&mut future).poll(&mut task).is_pending());
            futures.push(future);
        }
        let quick = ctx.stream()?;
        let quick_gate = Gate::close(&quick);
        let mut future = quick.into_future();
        assert!(Pin::new(&mut future).poll(&mut task).is_pending());
        drop(quick_gate);
        futures_lite::future::block_on(future)?;
        if cfg!(target_os = "linux") {
            assert_eq!(waking_threads(), 9);
        }
        drop(gate);
        futures.into_iter().try_for_each(futures_lite::future::block_on)
    });
}

#[test]
fn cancelled_futures_leave_nothing_behind() {
    simulate(Config::new(), |sim, ctx| {
        let stream = ctx.stream()?;
        let _gate = Gate::close(&stream);
        let mut task = std::task::Context::from_waker(Waker::noop());
        for _ in 0..1000 {
            assert!(Pin::new(&mut stream.into_future()).poll(&mut task).is_pending());
        }
        assert!(sim.ledger().count(Resource::Event) < 50);
        Ok(())
    });
}

#[test]
fn a_replay_orders_only_the_buffers_that_were_used_since_the_last() {
    simulate(Config::new(), |sim, ctx| {
        let (mix, stream, other) = (Mix::new(ctx)?, ctx.stream()?, ctx.stream()?);
        let mut inputs = (0..1000).map(|_| other.upload(&[0])).collect::<Result<Vec<_>>>()?;
        let mut total = other.upload(&[0])?;
        let graph =
            graph_of(ctx, |on| inputs.iter().try_for_each(|it| mix.run(on, &mut total, it)))?;
        stream.replay(&graph)?;
        // Locking more than 32 resources takes the heap, so this shows that they are left alone.
        for value in 0..3 {
            stream.fill(&mut inputs[999], value)?;
            sim.start_log();
            let before = heap::allocations();
            (0..2).try_for_each(|_| stream.replay(&graph))?;
            assert_eq!(heap::allocations(), before);
            assert_eq!(names(&sim.take_log()), ["cuCtxGetCurrent", "cuGraphLaunch"].repeat(2));
        }
        other.fill(&mut total, 0)?;
        other.fill(&mut inputs[998], 1)?;
        stream.replay(&graph)?;
        assert_eq!(other.download(&total)?, [5]);
        Ok(())
    });
}
