//! Work that is given up halfway never passes for a result.

use std::thread;
use std::time::Duration;

use cuda_driver::internal::Lifeline;
use cuda_driver::{Buffer, Context, Result, Stream};
use cuda_sim::Config;
use futures_lite::future::{block_on, poll_once};

use crate::support::{Gate, Mix, assert_fails, graph_of};
use crate::{calls_of, names, simulate};

const REASON: &str = "the peer is gone";

/// Leaves a write of `output`, and what `also` queues, unfinished while a lifeline is cut.
fn give_up<T>(
    stream: &Stream,
    output: &mut Buffer<u32>,
    also: impl FnOnce(&Buffer<u32>) -> Result<T>,
) -> Result<(Lifeline, T)> {
    let (lifeline, _stuck) = (Lifeline::new(&[stream.context()]), Gate::close(stream));
    stream.fill(&mut *output, 0xbad)?;
    let value = also(output)?;
    lifeline.cut(REASON);
    Ok((lifeline, value))
}

type Wait<'a> = &'a dyn Fn(&Stream, &Buffer<u32>) -> Result<()>;

#[test]
fn each_kind_of_wait_fails_until_the_lifeline_is_gone_and_at_least_once() {
    simulate(Config::new().devices(2), |_, ctx| {
        let waits: [Wait<'_>; 9] = [
            &|stream, _| stream.synchronize(),
            &|stream, _| stream.is_complete().map(drop),
            &|stream, _| block_on(stream.into_future()),
            &|stream, _| stream.record()?.synchronize(),
            &|stream, _| stream.upload(&vec![0_u8; 2 << 20]).map(drop),
            &|_, _| ctx.synchronize(),
            &|_, _| ctx.alloc_pinned::<u8>(1)?.write().map(drop),
            &|_, output| ctx.stream().and_then(|it| it.download(&it.duplicate(output)?)).map(drop),
            &|_, output| Context::new(1)?.stream()?.duplicate(output).map(drop),
        ];
        let stream = ctx.stream()?;
        let mut output = stream.upload(&[0])?;
        for (wait, is_kept) in waits.into_iter().flat_map(|wait| [(wait, false), (wait, true)]) {
            let kept = give_up(&stream, &mut output, |_| Ok(())).map(|it| is_kept.then_some(it))?;
            for _ in 0..=usize::from(is_kept) {
                assert_fails!(wait(&stream, &output), Aborted, REASON);
            }
            drop(kept);
            stream.synchronize()?;
            assert_fails!(stream.download(&output), Aborted, REASON);
            stream.fill(&mut output, 1)?;
            assert_eq!(stream.download(&output)?, [1]);
        }
        Ok(())
    });
}

#[test]
fn what_was_derived_from_it_stays_spoiled_and_finished_work_does_not() {
    simulate(Config::new(), |_, ctx| {
        let ([stream, reader], mix) = ([ctx.stream()?, ctx.stream()?], Mix::new(ctx)?);
        let [weights, mut output, mut before, mut after] =
            [7, 0, 0, 0].map(|it| stream.upload(&[it]).unwrap());
        stream.synchronize()?;
        let mut pinned = ctx.alloc_pinned::<u32>(1)?;
        let graph = graph_of(ctx, |on| mix.run(on, &mut after, &output))?;
        let (lifeline, event) = give_up(&stream, &mut output, |output| {
            mix.run(&reader, &mut before, output)?;
            mix.run(&reader, &mut before, &weights)?;
            reader.copy(&before, &mut pinned)?;
            reader.record()
        })?;
        drop(stream);
        let next = ctx.stream()?;
        next.replay(&graph)?;
        lifeline.tell();
        drop(lifeline);

        assert_eq!(next.download(&weights)?, [7]);
        for stream in [&next, &ctx.stream()?] {
            stream.record()?.synchronize()?;
        }
        assert_fails!(event.synchronize(), Aborted);
        assert_fails!(pinned.read(), Aborted);
        for buffer in [&output, &before, &after] {
            assert_fails!(next.download(buffer), Aborted, REASON);
        }
        pinned.write()?[0] = 4;
        assert_eq!(*pinned.read()?, [4]);
        Ok(())
    });
}

#[test]
fn a_future_that_was_dropped_has_told_nobody() {
    simulate(Config::new(), |_, ctx| {
        let stream = ctx.stream()?;
        drop(give_up(&stream, &mut stream.upload(&[0])?, |_| {
            assert!(block_on(poll_once(stream.into_future())).is_none());
            Ok(())
        })?);
        thread::sleep(Duration::from_millis(50));
        assert_fails!(stream.synchronize(), Aborted);
        Ok(())
    });
}

#[test]
fn it_reaches_the_devices_that_exchange_data_with_this_one_and_no_others() {
    simulate(Config::new().devices(4), |_, _| {
        let [here, copier, waiter, apart] =
            [0, 1, 2, 3].map(|it| Context::new(it).unwrap().stream().unwrap());
        let (_lifeline, copy) = give_up(&here, &mut here.upload(&[0])?, |output| {
            let copy = copier.duplicate(output)?;
            waiter.wait(&copier.record()?).map(|()| copy)
        })?;
        assert_fails!(copier.download(&copy), Aborted);
        assert_fails!(waiter.synchronize(), Aborted);
        assert_eq!(apart.download(&apart.upload(&[1])?)?, [1]);
        Ok(())
    });
}

#[test]
fn waiting_for_a_lifeline_covers_replays_and_a_cut_ends_them() {
    simulate(Config::new(), |sim, ctx| {
        let (stream, lifeline) = (ctx.stream()?, Lifeline::new(&[ctx]));
        // SAFETY: the closure queues nothing.
        let graph =
            graph_of(ctx, |on| unsafe { on.submit(&[lifeline.access(0)][..], |_, ()| ()) })?;
        let gate = Gate::close(&stream);
        stream.replay(&graph)?;
        let calls = calls_of(sim, || {
            thread::scope(|scope| {
                let waiter = scope.spawn(|| lifeline.wait().map(|()| sim.pending()));
                thread::sleep(Duration::from_millis(20));
                drop(gate);
                assert_eq!(waiter.join().unwrap()?, 0);
                Ok(())
            })
        })?;
        assert_eq!(names(&calls).iter().filter(|name| **name == "cuEventRecord").count(), 1);
        assert!(calls_of(sim, || Ok(()).map(|()| lifeline.cut(REASON)))?.is_empty());
        assert_fails!(stream.replay(&graph), Aborted, REASON);
        Ok(())
    });
}
