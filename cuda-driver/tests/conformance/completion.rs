use std::pin::Pin;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, Sender};
use std::task::{Context, Poll, Wake, Waker};
use std::time::Duration;

use cuda_driver::{Completion, Result};

use crate::{close_gate, gpu};

struct Notify(Sender<()>);

impl Wake for Notify {
    fn wake(self: Arc<Self>) {
        let _ = self.0.send(());
    }
}

/// Polls once with a new waker, whose wake-ups arrive at the receiver.
fn poll(future: &mut Completion) -> (Poll<Result<()>>, Receiver<()>) {
    let (sender, receiver) = mpsc::channel();
    let waker = Waker::from(Arc::new(Notify(sender)));
    (Pin::new(future).poll(&mut Context::from_waker(&waker)), receiver)
}

const PATIENCE: Duration = Duration::from_secs(10);

#[test]
fn gated_the_latest_waker_is_woken_once_when_the_work_is_done() -> Result<()> {
    let gpu = gpu();
    let gate = close_gate(&gpu.first);
    let mut future = gpu.first.into_future();
    let (first_poll, replaced) = poll(&mut future);
    let (second_poll, woken) = poll(&mut future);
    assert!(first_poll.is_pending() && second_poll.is_pending());
    assert!(woken.try_recv().is_err());
    drop(gate);
    woken.recv_timeout(PATIENCE).unwrap();
    assert!(matches!(poll(&mut future).0, Poll::Ready(Ok(()))));
    assert!(replaced.try_recv().is_err() && woken.try_recv().is_err());
    Ok(())
}

#[test]
fn gated_an_earlier_event_completes_while_a_later_one_is_awaited() -> Result<()> {
    let gpu = gpu();
    let first_gate = close_gate(&gpu.first);
    let mut early = gpu.first.record()?.into_future();
    let second_gate = close_gate(&gpu.first);
    let mut late = gpu.first.record()?.into_future();
    assert!(poll(&mut late).0.is_pending());
    assert!(poll(&mut early).0.is_pending());
    drop(first_gate);
    futures_lite::future::block_on(early)?;
    assert!(poll(&mut late).0.is_pending());
    drop(second_gate);
    futures_lite::future::block_on(late)
}

#[test]
fn gated_dropping_or_forgetting_a_future_leaves_the_work_alone() -> Result<()> {
    let gpu = gpu();
    let mut buffer = gpu.first.upload(&[0])?;
    let gate = close_gate(&gpu.first);
    gpu.first.fill(&mut buffer, 1)?;
    let mut futures: Vec<Completion> = (0..100).map(|_| gpu.first.into_future()).collect();
    assert!(futures.iter_mut().all(|future| poll(future).0.is_pending()));
    let kept = futures.pop().unwrap();
    std::mem::forget(futures.pop());
    drop((futures, gate));
    futures_lite::future::block_on(kept)?;
    assert_eq!(gpu.second.download(&buffer)?, [1]);
    Ok(())
}
