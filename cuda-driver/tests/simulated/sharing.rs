//! Memory that is shared with its owner, on old drivers and when calls fail.

use std::sync::Arc;

use cuda_driver::Buffer;
use cuda_sim::{Config, Fault, Profile, Resource};
use cuda_sys::driver::CUresult;

use crate::support::{assert_fails, raw};
use crate::{calls_of, names, simulate};

#[test]
fn a_driver_with_no_read_only_flag_registers_only_writable_memory() {
    simulate(Config::new().profile(Profile::Cuda11_0), |_, ctx| {
        let (stream, writable) = (ctx.stream()?, ctx.register(Arc::new(vec![1, 2]))?);
        assert_eq!(stream.download(&stream.duplicate(writable.view())?)?, [1, 2]);
        if cfg!(target_os = "linux") {
            assert_fails!(ctx.register::<u8>(Arc::new("constant")), Unsupported, "copy-on-write");
        }
        Ok(())
    });
}

#[test]
fn a_load_from_registered_memory_is_one_copy_and_no_wait() {
    simulate(Config::new().implicit_sync(true), |sim, ctx| {
        let (stream, file) = (ctx.stream()?, ctx.register(Arc::new(vec![7_u8; 1 << 16]))?);
        let mut weights = stream.alloc_zeroed(1 << 16)?;
        let calls = calls_of(sim, || stream.copy(file.view(), &mut weights))?;
        assert_eq!(names(&calls), ["cuCtxGetCurrent", "cuMemcpyHtoDAsync_v2"]);
        Ok(())
    });
}

#[test]
fn memory_that_cannot_be_unregistered_leaks() {
    simulate(Config::new(), |sim, ctx| {
        let memory = Arc::new(vec![1]);
        let registered = ctx.register(memory.clone())?;
        sim.inject(Fault::next("cuMemHostUnregister", CUresult::CUDA_ERROR_INVALID_VALUE));
        drop(registered);
        assert_eq!(Arc::strong_count(&memory), 2);
        Ok(())
    });
}

#[test]
fn after_a_fault_an_owner_leaks_and_a_pinned_buffer_reports_it() {
    simulate(Config::new(), |sim, ctx| {
        let (stream, owner, mut pinned) = (ctx.stream()?, Arc::new(()), ctx.alloc_pinned(1)?);
        let memory = stream.upload(&[1])?;
        // SAFETY: `memory` is not used, and outlives the borrow.
        let borrowed: Buffer<i32> =
            unsafe { Buffer::from_raw_with_owner(&stream, memory.as_raw(), 1, owner.clone()) }?;
        stream.copy(&borrowed, &mut pinned)?;
        sim.inject(Fault::next("cuEventQuery", CUresult::CUDA_ERROR_ILLEGAL_ADDRESS));
        drop(borrowed);
        assert_eq!(Arc::strong_count(&owner), 2);
        assert_fails!(pinned.is_complete(), Fault);
        assert_fails!(futures_lite::future::block_on((&pinned).into_future()), Fault);
        Ok(())
    });
}

#[test]
fn memory_is_given_away_with_and_without_pools() {
    for pools in [true, false] {
        simulate(Config::new().pools(pools).devices(2), |sim, ctx| {
            let (stream, far) = (ctx.stream()?, cuda_driver::Context::new(1)?.stream()?);
            let mut buffer = stream.upload(&[1])?;
            assert_fails!(buffer.take_raw(&far), WrongContext);
            let address = buffer.take_raw(&stream)?;
            stream.synchronize()?;
            drop((buffer, stream));
            assert_eq!(ctx.memory_pool().stats()?.in_use, 0);
            assert_eq!(sim.ledger().count(Resource::DeviceMemory), 1);
            // SAFETY: the memory is ours, and the upload is complete.
            ctx.with_current(|| unsafe { raw!(cuMemFree_v2(address)) })
        });
    }
}

#[test]
fn the_profiler_is_switched_with_the_context_current() {
    simulate(Config::new(), |sim, ctx| {
        let switch = || ctx.start_profiler().and_then(|()| ctx.stop_profiler());
        let calls = calls_of(sim, || std::thread::scope(|it| it.spawn(switch).join().unwrap()))?;
        let mut names = names(&calls);
        names.retain(|name| name.starts_with("cuProfiler"));
        assert_eq!(names, ["cuProfilerStart", "cuProfilerStop"]);
        Ok(())
    });
}
