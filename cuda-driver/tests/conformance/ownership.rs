//! Memory that is borrowed together with its owner, and memory that is given away.

use std::sync::mpsc::{self, Receiver, Sender, TryRecvError};
use std::time::Duration;

use cuda_driver::{Buffer, Context, Result, Stream};

use crate::support::{assert_fails, graph_of, load_module, raw};
use crate::{close_gate, gpu};

/// Frees its memory when it drops, with no wait, and then hangs up.
struct Owner {
    address: u64,
    _alive: Sender<()>,
}

impl Drop for Owner {
    fn drop(&mut self) {
        // SAFETY: the memory is its own.
        unsafe { raw!(cuMemFree_v2(self.address)) };
    }
}

fn borrow_word(stream: &Stream) -> Result<(Buffer<u32>, Receiver<()>)> {
    let ((_alive, witness), mut address) = (mpsc::channel(), 0);
    // SAFETY: the word is allocated and set here, and only its owner frees it.
    unsafe {
        stream.context().with_current(|| {
            raw!(cuMemAlloc_v2(&mut address, 4));
            raw!(cuMemsetD32Async(address, 5, 1, stream.as_raw()));
        })?;
        Ok((Buffer::from_raw_with_owner(stream, address, 1, Owner { address, _alive })?, witness))
    }
}

pub(crate) fn is_alive(witness: &Receiver<()>) -> bool {
    witness.try_recv() == Err(TryRecvError::Empty)
}

#[track_caller]
pub(crate) fn wait_for_drop(witness: &Receiver<()>) {
    let outcome = witness.recv_timeout(Duration::from_secs(10));
    assert_eq!(outcome, Err(mpsc::RecvTimeoutError::Disconnected));
}

#[test]
fn gated_an_owner_outlives_the_last_graph_and_its_work_and_no_drop_blocks() -> Result<()> {
    let gpu = gpu();
    let (borrowed, witness) = borrow_word(&gpu.first)?;
    let mut target = gpu.second.upload(&[0])?;
    let graph = graph_of(&gpu.ctx, |on| on.copy(&borrowed, &mut target))?;
    drop(borrowed);
    gpu.ctx.synchronize()?;
    assert!(is_alive(&witness));
    let gate = close_gate(&gpu.second);
    gpu.second.replay(&graph)?;
    drop(graph);
    assert!(is_alive(&witness) && !gpu.first.is_complete()?);
    drop(gate);
    wait_for_drop(&witness);
    assert_eq!(gpu.first.download(&target)?, [5]);
    Ok(())
}

#[test]
fn an_idle_owner_drops_at_once_unless_a_capture_is_under_way() -> Result<()> {
    let gpu = gpu();
    let (now, later) = (borrow_word(&gpu.first)?, borrow_word(&gpu.first)?);
    gpu.first.synchronize()?;
    drop(now.0);
    assert!(!is_alive(&now.1));
    graph_of(&gpu.ctx, |_| -> Result<()> {
        drop(later.0);
        assert!(is_alive(&later.1));
        Ok(())
    })?;
    assert!(!is_alive(&later.1));
    Ok(())
}

#[test]
fn gated_one_owners_panic_strands_no_other() -> Result<()> {
    struct Panics;
    impl Drop for Panics {
        fn drop(&mut self) {
            std::panic::resume_unwind(Box::new(()));
        }
    }
    let gpu = gpu();
    let (mut borrowed, witness) = borrow_word(&gpu.first)?;
    let gate = close_gate(&gpu.first);
    gpu.first.fill(&mut borrowed, 1)?;
    // SAFETY: it has no memory.
    drop(unsafe { Buffer::<u8>::from_raw_with_owner(&gpu.first, 0, 0, Panics) }?);
    drop((borrowed, gate));
    wait_for_drop(&witness);
    Ok(())
}

fn in_use(ctx: &Context) -> Result<usize> {
    Ok(ctx.memory_pool().stats()?.in_use)
}

#[test]
fn memory_that_is_given_away_is_ordered_and_never_reused_or_counted() -> Result<()> {
    let gpu = gpu();
    let (before, mut buffer) = (in_use(&gpu.ctx)?, gpu.first.upload(&[0_u32; 3])?);
    gpu.first.fill(&mut buffer, 4)?;
    let address = buffer.take_raw(&gpu.second)?;
    assert!(buffer.is_empty());
    assert_eq!((buffer.take_raw(&gpu.second)?, in_use(&gpu.ctx)?), (0, before));
    drop(buffer);
    assert_ne!(gpu.first.alloc_zeroed::<u32>(3)?.as_raw(), address);
    let mut result = [0_u32; 3];
    // SAFETY: the memory is ours, and is freed once the copy is complete.
    unsafe {
        raw!(cuMemcpyDtoHAsync_v2(result.as_mut_ptr().cast(), address, 12, gpu.second.as_raw()));
        gpu.second.synchronize()?;
        raw!(cuMemFree_v2(address));
    }
    assert_eq!(result, [4; 3]);
    Ok(())
}

#[test]
fn memory_that_something_else_holds_is_not_given_away() -> Result<()> {
    let gpu = gpu();
    let mut held = gpu.first.upload(&[1])?;
    let _graph = graph_of(&gpu.ctx, |on| on.fill(&mut held, 2))?;
    assert_fails!(held.take_raw(&gpu.first), Busy, "graph");
    assert_eq!(gpu.first.download(&held)?, [1]);
    let mut variable = load_module(&gpu.ctx)?.constant::<u32>("steps")?;
    assert_fails!(variable.take_raw(&gpu.first), InvalidArgument, "duplicate");
    let (mut borrowed, _) = borrow_word(&gpu.first)?;
    assert_fails!(borrowed.take_raw(&gpu.first), InvalidArgument, "duplicate");
    gpu.first.synchronize()
}
