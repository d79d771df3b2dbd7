//! Fails each driver call in turn, in a program that uses every kind of resource.

use std::{ptr, thread};

use cuda_driver::{Context, Module, Region2d, Result, Stream, Tracked};
use cuda_sim::{Config, Fault, Ledger, Resource, Simulator};
use cuda_sys::driver::CUresult;

use crate::support::{Mix, PTX, graph_of};

const KINDS: [Resource; 9] = [
    Resource::DeviceMemory,
    Resource::PinnedMemory,
    Resource::Stream,
    Resource::Event,
    Resource::Module,
    Resource::Linker,
    Resource::Graph,
    Resource::Pool,
    Resource::Context,
];

fn program() -> Result<Vec<u32>> {
    let (ctx, peer) = (Context::new(0)?, Context::new(1)?);
    ctx.enable_peer_access(&peer)?;
    let (first, second, far) = (ctx.stream()?, ctx.stream_with_priority(-1)?, peer.stream()?);
    // SAFETY: it is PTX, and the default stream always exists.
    let (module, borrowed) = unsafe {
        (Module::link(&ctx, &[PTX.as_bytes()])?, Stream::from_raw(&ctx, ptr::null_mut())?)
    };
    let mix = Mix(module.kernel("mix")?);
    let steps = module.constant::<u32>("steps")?;
    let start = first.record_timed()?;

    let mut pinned = ctx.alloc_pinned::<u32>(4)?;
    pinned.write()?.fill(1);
    let (remote, mut source) = (far.upload(&[2; 4])?, first.alloc_zeroed(4)?);
    drop(first.upload(&[0_u32; 4])?);
    let mut target = first.alloc_zeroed(4)?;
    second.copy(&remote, &mut source)?;
    first.copy(&remote, &mut target)?;
    first.replay(&graph_of(&ctx, |on| mix.run(on, &mut target, &remote))?)?;
    first.copy(&pinned, &mut target)?;
    mix.run(&borrowed, &mut target, &source)?;
    second.copy_2d(&steps, &mut source, Region2d::new(2, 1).target_pitch(2))?;
    let tracked = Tracked::new(&ctx, 0);
    let graph = graph_of(&ctx, |on| {
        mix.run(on, &mut target, &source)?;
        // SAFETY: the closure queues nothing.
        unsafe { on.submit(&tracked, |_, _| ()) }?;
        on.copy(&target, &mut pinned)
    })?;
    first.replay(&graph)?;
    let (eager, zero) = second.capture(&ctx.graph_pool(), || second.upload(&[0_u32]))?;
    first.replay(&eager)?;
    assert_eq!(second.download(&zero)?, [0]);
    second.record_timed()?.elapsed_since(&start)?;
    let result = pinned.read()?.to_vec();
    assert_eq!(second.download(&target)?, result);
    ctx.memory_pool().stats()?;
    // Leaves work in flight for the drops.
    second.replay(&graph)?;
    Ok(result)
}

fn leaked(before: &Ledger, after: &Ledger) -> usize {
    let more = |kind| after.count(kind) - before.count(kind);
    let all: usize = KINDS.into_iter().map(more).sum();
    // The module's checked kernel is lost with the module. The record of a failed check, which is pinned
    // memory, is lost with whatever may still write it.
    let companions = more(Resource::Module) / 2 + more(Resource::PinnedMemory).min(1);
    (all - companions).max(all.min(1))
}

/// On a new thread each time, so that a failure to restore the thread's state ends with its run.
fn run(sim: &Simulator, fault: Fault) -> (Result<Vec<u32>>, Vec<&'static str>, usize) {
    let before = sim.ledger();
    sim.inject(fault);
    let result = thread::spawn(program).join().expect("the program panicked");
    let failed = sim.clear_faults();
    assert_eq!(sim.take_violations(), [], "after failing {failed:?}: {result:?}");
    if let Ok(values) = &result {
        assert_eq!(*values, [16, 17, 17, 17], "after failing {failed:?}");
    }
    (result, failed, leaked(&before, &sim.ledger()))
}

/// More than the program makes.
const CALLS: usize = 1250;

fn machine(pools: bool) -> Config {
    Config::new().devices(2).pools(pools)
}

/// A failure that reaches the caller leaks nothing. One inside a drop leaks that one resource.
fn fail_each_call(code: CUresult) {
    for pools in [true, false] {
        cuda_sim::isolated(machine(pools), |sim| {
            for position in 0..=CALLS {
                let (result, failed, leaked) = run(sim, Fault::nth(position, code));
                let may_leak = usize::from(result.is_ok() && !failed.is_empty());
                assert!(leaked <= may_leak, "call {position}, {failed:?}: {leaked} leaked");
                assert!(result.is_ok() || !failed.is_empty(), "call {position}: {result:?}");
                assert!(position < CALLS || failed.is_empty(), "the program outgrew CALLS");
            }
        });
    }
}

#[test]
fn any_call_may_run_out_of_memory() {
    fail_each_call(CUresult::CUDA_ERROR_OUT_OF_MEMORY);
}

#[test]
fn any_call_may_fail_for_no_known_reason() {
    fail_each_call(CUresult::CUDA_ERROR_UNKNOWN);
}

#[test]
fn any_call_may_report_a_fault() {
    // A process each, as nothing recovers from a fault.
    for position in 0..CALLS {
        cuda_sim::isolated(machine(true), |sim| {
            let (result, ..) = run(sim, Fault::nth(position, CUresult::CUDA_ERROR_LAUNCH_FAILED));
            assert!(result.as_ref().err().is_none_or(|e| e.is_fatal()), "{position}: {result:?}");
        });
    }
}

#[test]
fn after_a_kernel_fault_the_contexts_are_still_released() {
    cuda_sim::isolated(machine(true), |sim| {
        let (result, ..) = run(sim, Fault::kernel(CUresult::CUDA_ERROR_ILLEGAL_ADDRESS));
        assert!(result.unwrap_err().is_fatal());
        assert_eq!(sim.ledger().count(Resource::Context), 0);
    });
}
