use std::sync::Arc;
use std::{ptr, thread};

use cuda_driver::{Buffer, Context, Result, Stream, Tracked};
use cuda_sys::driver::{CUcontext, CUstream, CUstream_flags, CUstreamCaptureMode};

use crate::support::{assert_fails, graph_of, raw};
use crate::{close_gate, gpu};

fn create_stream(ctx: &Context) -> Result<CUstream> {
    let mut stream = ptr::null_mut();
    let flags = CUstream_flags::CU_STREAM_NON_BLOCKING.0;
    // SAFETY: the output is valid.
    ctx.with_current(|| unsafe { raw!(cuStreamCreate(&mut stream, flags)) })?;
    Ok(stream)
}

fn current_context() -> CUcontext {
    let mut current = ptr::null_mut();
    // SAFETY: the output is valid.
    unsafe { raw!(cuCtxGetCurrent(&mut current)) };
    current
}

#[test]
fn gated_another_librarys_call_joins_the_ordering() -> Result<()> {
    let gpu = gpu();
    let (mut source, mut target) = (gpu.first.upload(&[0_u32])?, gpu.first.upload(&[0_u32])?);
    let gate = close_gate(&gpu.first);
    gpu.first.fill(&mut source, 6)?;
    // SAFETY: the copy touches what is declared.
    unsafe {
        gpu.second.submit((&source, &mut target), |stream, (from, to)| {
            raw!(cuMemcpyDtoDAsync_v2(to as u64, from as u64, 4, stream));
        })
    }?;
    assert!(!gpu.second.is_complete()?);
    drop(gate);
    assert_eq!(gpu.first.download(&target)?, [6]);
    Ok(())
}

#[test]
fn a_tracked_value_lives_as_long_as_a_graph_that_used_it() -> Result<()> {
    let gpu = gpu();
    let witness = Arc::new(());
    let tracked = Tracked::new(&gpu.ctx, witness.clone());
    // SAFETY: the closure queues nothing.
    let graph = graph_of(&gpu.ctx, |on| unsafe { on.submit(&tracked, |_, _| ()) })?;
    drop(tracked);
    assert_eq!(Arc::strong_count(&witness), 2);
    drop(graph);
    assert_eq!(Arc::strong_count(&witness), 1);
    Ok(())
}

#[test]
fn a_tracked_values_drop_cannot_start_a_capture() {
    struct Recapture(Context);
    impl Drop for Recapture {
        fn drop(&mut self) {
            assert_fails!(graph_of(&self.0, |_| Ok(())), Busy, "Tracked");
        }
    }
    let gpu = gpu();
    drop(Tracked::new(&gpu.ctx, Recapture(gpu.ctx.clone())));
    assert!(graph_of(&gpu.ctx, |_| Ok(())).is_ok());
}

#[test]
fn work_on_a_borrowed_stream_stays_ordered_after_its_owner_destroys_it() -> Result<()> {
    let gpu = gpu();
    let mut buffer = gpu.first.upload(&[1])?;
    let one = gpu.first.upload(&[1])?;
    for _ in 0..3 {
        let handle = create_stream(&gpu.ctx)?;
        // SAFETY: the stream is destroyed only after the borrow has ended.
        unsafe {
            gpu.mix.run(&Stream::from_raw(&gpu.ctx, handle)?, &mut buffer, &one)?;
            raw!(cuStreamDestroy_v2(handle));
        }
    }
    drop(one);
    assert_eq!(gpu.first.download(&buffer)?, [40]);
    gpu.ctx.synchronize()
}

#[test]
fn the_default_stream_can_be_borrowed_but_not_the_per_thread_one() -> Result<()> {
    let gpu = gpu();
    // SAFETY: the default streams always exist.
    let borrow =
        |handle: usize| unsafe { Stream::from_raw(&gpu.ctx, ptr::without_provenance_mut(handle)) };
    let mut buffer = gpu.first.upload(&[0])?;
    borrow(0)?.fill(&mut buffer, 2)?;
    assert_eq!(gpu.first.download(&buffer)?, [2]);
    assert_fails!(borrow(2), InvalidArgument, "PER_THREAD");
    Ok(())
}

#[test]
fn a_borrowed_pointer_follows_its_owners_stream_and_is_followed_by_it() -> Result<()> {
    let gpu = gpu();
    let one = gpu.first.upload(&[1])?;
    let handle = create_stream(&gpu.ctx)?;
    let (mut address, mut result) = (0, 0_u32);
    // SAFETY: the owner uses the word on its own stream, and not while it is borrowed.
    unsafe {
        raw!(cuMemAlloc_v2(&mut address, 4));
        raw!(cuMemsetD32Async(address, 5, 1, handle));
        let theirs = Stream::from_raw(&gpu.ctx, handle)?;
        assert_fails!(Buffer::<u32>::from_raw(&theirs, address + 1, 0), InvalidArgument, "align");
        gpu.mix.run(&gpu.second, &mut Buffer::from_raw(&theirs, address, 1)?, &one)?;
        drop(theirs);
        raw!(cuMemcpyDtoHAsync_v2((&raw mut result).cast(), address, 4, handle));
        raw!(cuStreamSynchronize(handle));
        raw!(cuMemFree_v2(address));
        raw!(cuStreamDestroy_v2(handle));
    }
    assert_eq!(result, 16);
    Ok(())
}

#[test]
fn a_foreign_current_context_is_left_as_it_was() -> Result<()> {
    let gpu = gpu();
    let mut foreign = ptr::null_mut();
    // SAFETY: the output is valid.
    unsafe { raw!(cuCtxCreate_v2(&mut foreign, 0, gpu.ctx.device().as_raw())) };
    let mut buffer = gpu.first.upload(&[1])?;
    let graph = graph_of(&gpu.ctx, |on| on.fill(&mut buffer, 2))?;
    gpu.second.replay(&graph)?;
    assert_eq!(gpu.first.download(&buffer)?, [2]);
    drop((graph, buffer, gpu.ctx.alloc_pinned::<u8>(1)?));
    assert_eq!(current_context(), foreign);
    // SAFETY: we created it, and nothing uses it.
    unsafe { raw!(cuCtxDestroy_v2(foreign)) };
    Ok(())
}

#[test]
fn another_librarys_global_capture_survives_our_calls() -> Result<()> {
    let gpu = gpu();
    let (theirs, mut graph) = (create_stream(&gpu.ctx)?, ptr::null_mut());
    let (first, second, ctx) = (&gpu.first, &gpu.second, &gpu.ctx);
    let mut pinned = ctx.alloc_pinned::<u32>(1)?;
    // SAFETY: the stream is live.
    unsafe {
        raw!(cuStreamBeginCapture_v2(theirs, CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_GLOBAL))
    };
    let ours = || {
        let buffer = first.upload(&[3])?;
        second.copy(&buffer, &mut pinned)?;
        second.is_complete()?;
        second.record()?.is_complete()?;
        assert_eq!(*pinned.read()?, [3]);
        assert_eq!(second.download(&buffer)?, [3]);
        ctx.synchronize()
    };
    thread::scope(|scope| scope.spawn(ours).join().unwrap())?;
    // SAFETY: the handles are ours, and the output is valid.
    unsafe {
        raw!(cuStreamEndCapture(theirs, &mut graph));
        raw!(cuGraphDestroy(graph));
        raw!(cuStreamDestroy_v2(theirs));
    }
    Ok(())
}
