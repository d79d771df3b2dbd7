//! Uploads that do not wait.

use cuda_driver::{Result, Stream};
use cuda_sim::{Config, Fault, Resource};
use cuda_sys::driver::CUresult;

use crate::support::{Gate, Mix, graph_of};
use crate::{calls_of, heap, names, simulate};

const MIB: usize = 1 << 20;

#[test]
fn a_steady_staged_upload_is_two_calls_and_no_allocation() {
    simulate(Config::new(), |sim, ctx| {
        let stream = ctx.stream()?;
        let _gate = Gate::close(&stream);
        drop(stream.upload(&[0_u32; 8])?);
        sim.start_log();
        let before = heap::allocations();
        (0..100).try_for_each(|value| stream.upload(&[value; 8]).map(drop))?;
        assert_eq!(heap::allocations(), before);
        assert_eq!(names(&sim.take_log()), ["cuCtxGetCurrent", "cuMemcpyHtoDAsync_v2"].repeat(100));
        Ok(())
    });
}

#[test]
fn staged_bytes_are_kept_until_their_copy_has_run_and_hold_up_no_other_stream() {
    simulate(Config::new(), |sim, ctx| {
        let (slow, quick) = (ctx.stream()?, ctx.stream()?);
        let gate = Gate::close(&slow);
        let late = slow.upload(&[7_u8; 3])?;
        for value in 0..200_u8 {
            let buffer = quick.upload(&vec![value; MIB / 3])?;
            assert_eq!(quick.download(buffer.slice(..2)?)?, [value; 2]);
        }
        // The gate, the chunk that is stuck behind it, and one more.
        assert_eq!(sim.ledger().count(Resource::PinnedMemory), 3);
        drop(gate);
        assert_eq!(quick.download(&late)?, [7; 3]);
        Ok(())
    });
}

#[test]
fn staging_memory_is_bounded_without_stalling_other_streams_and_is_freed_with_the_context() {
    cuda_sim::isolated(Config::new(), |sim| {
        let program = || -> Result<()> {
            let stream = cuda_driver::Context::new(0)?.stream()?;
            let gate = Gate::close(&stream);
            let upload = |value: u8| stream.upload(&vec![value; MIB]);
            let mut buffers = (0..64).map(upload).collect::<Result<Vec<_>>>()?;
            let with_gate = sim.ledger().count(Resource::PinnedMemory);
            let idle = stream.context().stream()?;
            buffers.push(idle.upload(&vec![64; MIB])?);
            assert_eq!(sim.ledger().count(Resource::PinnedMemory), with_gate);
            drop(gate);
            for (value, buffer) in (0..).zip(&buffers) {
                assert_eq!(stream.download(buffer.slice(MIB - 1..)?)?, [value]);
            }
            Ok(())
        };
        program().unwrap();
    });
    cuda_sim::isolated(Config::new(), |sim| {
        cuda_driver::Context::new(0).unwrap().stream().unwrap().upload(&[1]).unwrap();
        assert!(sim.ledger().is_empty(), "{:?}", sim.ledger());
    });
}

#[test]
fn an_upload_works_when_no_memory_can_be_pinned() {
    simulate(Config::new(), |sim, ctx| {
        sim.inject(Fault::next("cuMemHostAlloc", CUresult::CUDA_ERROR_OUT_OF_MEMORY));
        let stream = ctx.stream()?;
        assert_eq!(stream.download(&stream.upload(&[4, 2])?)?, [4, 2]);
        assert_eq!(sim.ledger().count(Resource::PinnedMemory), 0);
        Ok(())
    });
}

#[test]
fn an_upload_leaves_alone_a_borrowed_stream_that_uploaded_earlier() {
    simulate(Config::new(), |sim, ctx| {
        // SAFETY: the default stream always exists.
        let legacy = unsafe { Stream::from_raw(ctx, std::ptr::null_mut()) }?;
        let (_small, ours) = (legacy.upload(&[1_u8])?, ctx.stream()?);
        let calls = calls_of(sim, || ours.upload(&vec![2_u8; MIB]).map(drop))?;
        assert!(!names(&calls).contains(&"cuEventRecord"), "{calls:?}");
        Ok(())
    });
}

#[test]
fn a_captured_staged_upload_writes_the_same_bytes_on_each_replay() {
    for pools in [true, false] {
        simulate(Config::new().pools(pools), |_, ctx| {
            let (mix, stream) = (Mix::new(ctx)?, ctx.stream()?);
            let (mut step, mut total) = (stream.upload(&[0])?, stream.upload(&[0])?);
            let graph = graph_of(ctx, |on| {
                (1..=2).try_for_each(|value| {
                    on.upload_into(&[value], &mut step)?;
                    mix.run(on, &mut total, &step)
                })
            })?;
            stream.replay(&graph)?;
            (0..5).try_for_each(|_| stream.upload(&vec![9_u8; MIB]).map(drop))?;
            stream.replay(&graph)?;
            assert_eq!(stream.download(&total)?, [50]);
            Ok(())
        });
    }
}
