//! What the library does when the driver or the device lets it down.

use std::{ptr, thread};

use cuda_driver::{Buffer, Context, Module, Result, Stream};
use cuda_sim::{Config, Fault, Profile};
use cuda_sys::driver::{CUresult, CUstream, CUstreamCaptureMode};

use crate::support::{Mix, PTX, assert_fails, graph_of, raw};
use crate::{calls_of, simulate};

const UNKNOWN: CUresult = CUresult::CUDA_ERROR_UNKNOWN;
const MIB: usize = 1 << 20;

fn create_stream(ctx: &Context) -> Result<CUstream> {
    let mut stream = ptr::null_mut();
    // SAFETY: the output is valid.
    ctx.with_current(|| unsafe { raw!(cuStreamCreate(&mut stream, 1)) })?;
    Ok(stream)
}

#[test]
fn a_gpu_that_falls_off_the_bus_is_a_fatal_error_of_whichever_call_meets_it() {
    type Wait = fn(&Stream, &mut Buffer<u32>) -> Result<()>;
    let waits: [Wait; 7] = [
        |stream, buffer| stream.download(buffer).map(drop),
        |stream, _| stream.upload(&vec![0_u8; 2 << 20]).map(drop),
        |stream, buffer| stream.context().stream()?.download_into(buffer, &mut [0]),
        |stream, _| stream.synchronize(),
        |stream, _| stream.context().synchronize(),
        |stream, _| futures_lite::future::block_on(stream.into_future()),
        |stream, buffer| stream.is_complete().and_then(|_| stream.fill(buffer, 0)),
    ];
    for wait in waits {
        simulate(Config::new(), |sim, ctx| {
            let (mix, stream) = (Mix::new(ctx)?, ctx.stream()?);
            let (source, mut target) = (stream.upload(&[1])?, stream.upload(&[1])?);
            stream.synchronize()?;
            sim.inject(Fault::kernel(UNKNOWN));
            mix.run(&stream, &mut target, &source)?;
            assert_fails!(wait(&stream, &mut target), Fault, "(999)", "nvidia-smi");
            assert_fails!(ctx.stream(), Fault, "(999)");
            Ok(())
        });
    }
}

#[test]
fn a_wait_that_keeps_failing_is_fatal_if_its_code_is_999_or_other_calls_fail_too() {
    for code in [UNKNOWN, CUresult::CUDA_ERROR_MPS_RPC_FAILURE] {
        simulate(Config::new(), |sim, ctx| {
            let stream = ctx.stream()?;
            (0..100).for_each(|_| sim.inject(Fault::next("cuStreamSynchronize", code)));
            if code != UNKNOWN {
                sim.inject(Fault::next("cuMemGetInfo_v2", code));
            }
            let error = stream.synchronize().unwrap_err();
            assert_eq!((error.is_fatal(), error.code()), (true, Some(code)));
            Ok(())
        });
    }
}

#[test]
fn a_copy_outlasts_a_healthy_drivers_refusals_to_wait_for_it() {
    simulate(Config::new(), |sim, ctx| {
        let stream = ctx.stream()?;
        let buffer = stream.upload(&[7_u32])?;
        for code in
            [CUresult::CUDA_ERROR_STREAM_CAPTURE_IMPLICIT, CUresult::CUDA_ERROR_OUT_OF_MEMORY]
        {
            (0..20).for_each(|_| sim.inject(Fault::next("cuStreamSynchronize", code)));
            let mut slice = [0];
            let error = stream.download_into(&buffer, &mut slice).unwrap_err();
            assert_eq!((error.code(), error.is_fatal()), (Some(code), false));
            assert_eq!((sim.pending(), slice), (0, [7]));
        }
        Ok(())
    });
}

#[test]
fn a_context_carries_on_without_the_pool_that_it_cannot_create() {
    cuda_sim::isolated(Config::new(), |sim| {
        sim.inject(Fault::next("cuMemPoolCreate", CUresult::CUDA_ERROR_OUT_OF_MEMORY));
        let ctx = Context::new(0).unwrap();
        assert!(!ctx.memory_pool().is_stream_ordered());
        let stream = ctx.stream().unwrap();
        assert_eq!(stream.download(&stream.upload(&[5]).unwrap()).unwrap(), [5]);
    });
}

#[test]
fn a_full_device_is_tried_again_once_pending_frees_have_run() {
    simulate(Config::new().memory(4 * MIB), |_, ctx| {
        let (first, second) = (ctx.stream()?, ctx.stream()?);
        // SAFETY: it is never read.
        let fill_and_free = || unsafe { first.alloc_uninit::<u8>(4 * MIB) }.map(drop);
        fill_and_free()?;
        drop(second.alloc_zeroed::<u8>(3 * MIB)?);

        fill_and_free()?;
        // SAFETY: it is PTX. Its variables need device memory.
        drop(unsafe { Module::load(ctx, PTX.as_bytes()) }?);

        fill_and_free()?;
        let graph = graph_of(ctx, |on| on.fill(&mut second.alloc_zeroed(MIB)?, 1_u8))?;
        second.replay(&graph)?;
        assert_fails!(second.alloc_zeroed::<u8>(4 * MIB), OutOfMemory);
        Ok(())
    });
}

#[test]
fn a_borrowed_stream_can_be_dropped_on_a_new_thread_after_a_fault() {
    simulate(Config::new(), |sim, ctx| {
        // SAFETY: the default stream always exists.
        let legacy = unsafe { Stream::from_raw(ctx, ptr::null_mut()) }?;
        sim.inject(Fault::next("cuStreamSynchronize", CUresult::CUDA_ERROR_ILLEGAL_ADDRESS));
        assert_fails!(legacy.synchronize(), Fault);
        thread::spawn(move || drop(legacy)).join().unwrap();
        Ok(())
    });
}

#[test]
fn a_borrowed_buffer_is_handed_back_in_order_after_a_fault_that_stops_no_work() {
    simulate(Config::new(), |_, ctx| {
        let (handle, ours) = (create_stream(ctx)?, ctx.stream()?);
        let (mut address, mut result) = (0, 0_u32);
        // SAFETY: the owner uses the word on its own stream, and not while it is borrowed.
        unsafe {
            raw!(cuMemAlloc_v2(&mut address, 4));
            raw!(cuMemsetD32Async(address, 5, 1, handle));
            let mut borrowed = Buffer::from_raw(&Stream::from_raw(ctx, handle)?, address, 1)?;
            ours.fill(&mut borrowed, 6_u32)?;
            assert_fails!(ctx.check("cuFoo", CUresult::CUDA_ERROR_ECC_UNCORRECTABLE), Fault);
            thread::spawn(move || drop(borrowed)).join().unwrap();
            raw!(cuMemcpyDtoHAsync_v2((&raw mut result).cast(), address, 4, handle));
            raw!(cuStreamSynchronize(handle));
        }
        assert_eq!(result, 6);
        Ok(())
    });
}

#[test]
fn a_borrowed_stream_is_not_touched_again_after_a_fault_ended_its_borrow() {
    simulate(Config::new(), |sim, ctx| {
        let (handle, owner) = (create_stream(ctx)?, ctx.stream()?);
        let memory = owner.upload(&[0_u32])?;
        // SAFETY: the stream is destroyed after its borrow, and `memory` outlives its own.
        unsafe {
            let mut borrowed = Buffer::from_raw(&owner, memory.as_raw(), 1)?;
            let theirs = Stream::from_raw(ctx, handle)?;
            theirs.fill(&mut borrowed, 1_u32)?;
            sim.inject(Fault::next("cuEventCreate", CUresult::CUDA_ERROR_ILLEGAL_ADDRESS));
            drop(theirs);
            _ = cuda_sys::Driver::get()?.api().cuStreamDestroy_v2.get()?(handle);
            let calls = calls_of(sim, || {
                drop(borrowed);
                Ok(())
            })?;
            assert!(calls.iter().all(|call| !call.name().starts_with("cuEvent")), "{calls:?}");
        }
        Ok(())
    });
}

#[test]
fn a_contexts_whole_life_leaves_another_librarys_capture_alone() {
    cuda_sim::isolated(Config::new(), |_| {
        let (mut context, mut theirs) = (ptr::null_mut(), ptr::null_mut());
        let global = CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_GLOBAL;
        // SAFETY: the outputs are valid.
        unsafe {
            raw!(cuInit(0));
            raw!(cuDevicePrimaryCtxRetain(&mut context, 0));
            raw!(cuCtxSetCurrent(context));
            raw!(cuStreamCreate(&mut theirs, 1));
            raw!(cuStreamBeginCapture_v2(theirs, global));
        }
        let ours = || -> Result<()> {
            let ctx = Context::new(0)?;
            let (mix, stream, pool) = (Mix::new(&ctx)?, ctx.stream()?, ctx.memory_pool());
            let (source, mut target) = (stream.upload(&[1])?, stream.upload(&[1])?);
            stream.replay(&graph_of(&ctx, |on| mix.run(on, &mut target, &source))?)?;
            stream.copy(&target, &mut ctx.alloc_pinned(1)?)?;
            pool.set_retention(Some(0))?;
            pool.trim(0)?;
            pool.stats().map(drop)
        };
        ours().unwrap();
        // SAFETY: the stream is live, and the output is valid.
        unsafe { raw!(cuStreamEndCapture(theirs, &mut ptr::null_mut())) };
    });
}

/// compute-sanitizer reports each call that fails, so a correct program must make none.
#[test]
fn a_correct_program_makes_no_call_that_fails() {
    for profile in [Profile::Cuda11_0, Profile::Cuda11_8, Profile::Cuda12_4, Profile::Cuda13] {
        cuda_sim::isolated(Config::new().profile(profile).devices(2), |sim| {
            let calls = calls_of(sim, || {
                let (near, far) = (Context::new(0)?, Context::new(1)?);
                (0..2).try_for_each(|_| near.enable_peer_access(&far))?;
                let (mix, stream) = (Mix::new(&near)?, near.stream()?);
                let (source, mut target) = (stream.upload(&[1])?, stream.upload(&[1])?);
                stream.replay(&graph_of(&near, |on| mix.run(on, &mut target, &source))?)?;
                near.memory_pool().stats().map(drop)
            });
            let is_answer = |code| [0, CUresult::CUDA_ERROR_NOT_READY.0].contains(&code);
            let mut failed = calls.unwrap();
            failed.retain(|call| !is_answer(call.result()));
            assert!(failed.is_empty(), "{failed:?}");
        });
    }
}
