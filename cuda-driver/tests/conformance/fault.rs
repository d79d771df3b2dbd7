//! A kernel fails, which ends its context for the whole process.
//!
//! The names start with `faulting_`, by which the kit keeps these from compute-sanitizer.

use cuda_driver::{ErrorKind, InOut, Kernel, LaunchConfig, Result, Stream};

use crate::support::{Mix, graph_of, in_own_process};
use crate::{Gpu, gpu};

/// `launch` queues a kernel that fails.
fn check_fault(launch: impl FnOnce(&Gpu, &Stream) -> Result<()>) -> Result<()> {
    let gpu = gpu();
    let (mix, doomed) = (Mix::new(&gpu.ctx)?, gpu.ctx.stream()?);
    let (source, mut target) = (doomed.upload(&[1])?, gpu.second.upload(&[1])?);
    let mut pinned = gpu.ctx.alloc_pinned::<u32>(1)?;
    let graph = graph_of(&gpu.ctx, |on| on.fill(&mut target, 2))?;
    launch(&gpu, &doomed)?;
    // These are in flight when the kernel fails, or else they are the first to report it.
    let queued =
        mix.run(&doomed, &mut target, &source).and_then(|()| doomed.copy(&target, &mut pinned));
    let fault = queued.and_then(|()| doomed.synchronize()).unwrap_err();
    println!("{fault}");
    assert!(fault.is_fatal() && fault.kind() == ErrorKind::Fault, "{fault}");
    assert!(fault.to_string().contains("compute-sanitizer"), "{fault}");

    for (call, result) in [
        ("synchronize", gpu.ctx.synchronize()),
        ("download", gpu.first.download(&source).map(drop)),
        ("upload", gpu.first.upload(&[1]).map(drop)),
        ("launch", mix.run(&gpu.second, &mut target, &source)),
        ("replay", gpu.second.replay(&graph)),
        ("record", gpu.first.record().map(drop)),
        ("alloc_pinned", gpu.ctx.alloc_pinned::<u8>(1).map(drop)),
        ("a read of what was never copied", pinned.read().map(drop)),
    ] {
        let error = result.expect_err(call);
        assert!(
            error.is_fatal() && error.code::<cuda_sys::driver::CUresult>() == fault.code(),
            "{call}: {error}"
        );
    }
    // The process ends well only if each of these returns.
    drop((source, target, pinned, graph, mix, doomed, gpu));
    Ok(())
}

#[test]
fn faulting_by_a_trap_fails_every_later_call_and_no_drop() {
    in_own_process(|| {
        check_fault(|gpu, stream| {
            let fail: Kernel<()> = gpu.mix.0.module().kernel("fail")?;
            stream.launch(&fail, LaunchConfig::new(1, 1), ())
        })
    });
}

#[test]
#[ignore = "needs a GPU, since elsewhere a bad access fails the process"]
fn faulting_by_a_bad_address_fails_every_later_call_and_no_drop() {
    in_own_process(|| {
        check_fault(|gpu, stream| {
            let store: Kernel<(InOut<u32>,)> = gpu.mix.0.module().kernel("read_step")?;
            let null = None::<&mut cuda_driver::Buffer<u32>>;
            // SAFETY: the device stops a read of address 0, and that ends only this process's context.
            unsafe { stream.launch_unchecked(&store, LaunchConfig::new(1, 1), (null,)) }
        })
    });
}
