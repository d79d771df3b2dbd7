use std::thread;
use std::time::{Duration, Instant};

use cuda_driver::Result;

use crate::support::assert_fails;
use crate::{close_gate, gpu};

#[test]
fn gated_read_waits_for_the_write_on_the_device_and_not_on_the_host() -> Result<()> {
    let gpu = gpu();
    let (mut source, mut target) = (gpu.first.upload(&[0])?, gpu.second.upload(&[1])?);
    let gate = close_gate(&gpu.first);
    gpu.first.fill(&mut source, 7)?;
    gpu.mix.run(&gpu.second, &mut target, &source)?;
    assert!(!gpu.second.is_complete()?);
    drop(gate);
    assert_eq!(gpu.second.download(&target)?, [10]);
    Ok(())
}

#[test]
fn gated_write_waits_for_every_earlier_reader() -> Result<()> {
    let gpu = gpu();
    let writer = gpu.ctx.stream()?;
    let mut shared = writer.upload(&[5])?;
    let (mut early, mut late) = (writer.upload(&[0])?, writer.upload(&[0])?);
    let gate = close_gate(&gpu.first);
    gpu.mix.run(&gpu.first, &mut early, &shared)?;
    gpu.mix.run(&gpu.second, &mut late, &shared)?;
    writer.fill(&mut shared, 9)?;
    assert!(!writer.is_complete()?);
    drop(gate);
    assert_eq!([writer.download(&early)?, writer.download(&late)?], [[5], [5]]);
    Ok(())
}

#[test]
fn gated_readers_do_not_wait_for_each_other() -> Result<()> {
    let gpu = gpu();
    let weights = gpu.first.upload(&[5])?;
    let (mut held, mut free) = (gpu.first.upload(&[0])?, gpu.second.upload(&[1])?);
    gpu.first.synchronize()?;
    let _gate = close_gate(&gpu.first);
    gpu.mix.run(&gpu.first, &mut held, &weights)?;
    gpu.mix.run(&gpu.second, &mut free, &weights)?;
    gpu.second.synchronize()?;
    assert!(!gpu.first.is_complete()?);
    Ok(())
}

#[test]
fn gated_an_explicit_event_keeps_a_reader_from_waiting_for_later_work() -> Result<()> {
    let gpu = gpu();
    let (mut source, mut target) = (gpu.first.upload(&[0])?, gpu.second.upload(&[0])?);
    gpu.first.fill(&mut source, 4)?;
    gpu.first.record()?;
    let gate = close_gate(&gpu.first);
    gpu.mix.run(&gpu.second, &mut target, &source)?;
    gpu.second.synchronize()?;
    drop(gate);
    assert_eq!(gpu.second.download(&target)?, [4]);
    Ok(())
}

#[test]
fn gated_a_free_does_not_hold_up_a_stream_that_has_finished_with_the_buffer() -> Result<()> {
    let gpu = gpu();
    let (mut quick, mut slow) = (gpu.first.upload(&[0])?, gpu.second.upload(&[0])?);
    let (read_by_one, read_by_both) = (gpu.first.upload(&[1])?, gpu.first.upload(&[1])?);
    // Without pools the drop waits on the host.
    let gate = gpu.ctx.memory_pool().is_stream_ordered().then(|| close_gate(&gpu.second));
    gpu.mix.run(&gpu.second, &mut slow, &read_by_one)?;
    gpu.mix.run(&gpu.second, &mut slow, &read_by_both)?;
    gpu.mix.run(&gpu.first, &mut quick, &read_by_both)?;
    drop((read_by_one, read_by_both));
    gpu.first.synchronize()?;
    drop(gate);
    assert_eq!(gpu.first.download(&slow)?, [4]);
    Ok(())
}

#[test]
fn gated_work_outlives_its_stream() -> Result<()> {
    let gpu = gpu();
    let mut buffer = gpu.first.upload(&[0])?;
    let short_lived = gpu.ctx.stream()?;
    let gate = close_gate(&short_lived);
    short_lived.fill(&mut buffer, 3)?;
    drop((short_lived, gate));
    assert_eq!(gpu.first.download(&buffer)?, [3]);
    Ok(())
}

#[test]
fn gated_pinned_guards_wait_for_the_copies_in_their_way() -> Result<()> {
    let gpu = gpu();
    let (mut host, mut device) = (gpu.ctx.alloc_pinned::<u32>(1)?, gpu.first.upload(&[0])?);
    host.write()?[0] = 1;
    let gate = close_gate(&gpu.first);
    gpu.first.copy(&host, &mut device)?;
    assert_eq!(*host.read()?, [1], "a read does not wait for another");
    drop(gate);
    host.write()?[0] = 2;
    gpu.second.copy(&device, &mut host)?;
    assert_eq!(*host.read()?, [1]);
    Ok(())
}

#[test]
fn a_pinned_buffer_dropped_in_flight_outlives_its_copy() -> Result<()> {
    let gpu = gpu();
    let (mut host, mut device) = (gpu.ctx.alloc_pinned::<u32>(4)?, gpu.first.upload(&[0; 4])?);
    host.write()?.fill(6);
    gpu.first.copy(&host, &mut device)?;
    drop(host);
    assert_eq!(gpu.first.download(&device)?, [6; 4]);
    Ok(())
}

// Checked by the compiler.
const _: () = {
    use cuda_driver::*;
    const fn check<T: Send + Sync + std::fmt::Debug>() {}
    check::<(Context, Stream, Event, Module, Kernel<(In<f32>,)>, Graph, Completion, Error)>();
    check::<(Buffer<f32>, PinnedBuffer<f32>, View<f32>, ViewMut<f32>, WriteGuard<f32>, Tracked<u8>)>(
    );
};

#[test]
fn threads_share_weights_and_split_an_output() -> Result<()> {
    let gpu = gpu();
    let weights = gpu.first.upload(&[1, 2])?;
    let mut output = gpu.first.upload(&[0; 4])?;
    let (front, back) = output.split_at_mut(2)?;
    thread::scope(|scope| {
        for (stream, mut half) in [(&gpu.first, front), (&gpu.second, back)] {
            let (mix, weights) = (&gpu.mix, &weights);
            scope.spawn(move || (0..4).for_each(|_| mix.run(stream, &mut half, weights).unwrap()));
        }
    });
    assert_eq!(gpu.ctx.stream()?.download(&output)?, [40, 80, 40, 80]);
    Ok(())
}

#[test]
fn gated_events_order_streams_and_time_work() -> Result<()> {
    let gpu = gpu();
    let began = Instant::now();
    let start = gpu.first.record_timed()?;
    start.synchronize()?;
    let gate = close_gate(&gpu.first);
    let end = gpu.first.record_timed()?;
    gpu.second.wait(&end)?;
    assert!(!end.is_complete()? && !gpu.second.is_complete()?);
    // Far more than a tick of the device's clock.
    thread::sleep(Duration::from_millis(10));
    drop(gate);
    gpu.second.synchronize()?;
    assert!(end.is_complete()?);
    let elapsed = end.elapsed_since(&start)?;
    assert!(!elapsed.is_zero() && elapsed <= began.elapsed(), "{elapsed:?}");
    assert!(start.elapsed_since(&end)?.is_zero());
    assert_fails!(gpu.first.record()?.elapsed_since(&start), InvalidArgument, "record_timed");
    Ok(())
}

#[test]
fn gated_a_held_event_is_not_recycled() -> Result<()> {
    let gpu = gpu();
    let held = gpu.first.record()?;
    held.synchronize()?;
    let _gate = close_gate(&gpu.first);
    (0..100).try_for_each(|_| gpu.first.record().map(drop))?;
    assert!(held.is_complete()?);
    Ok(())
}

#[test]
fn a_stream_gets_the_priority_asked_for() -> Result<()> {
    let gpu = gpu();
    let priorities = gpu.ctx.stream_priorities()?;
    for wanted in [*priorities.start(), 0] {
        let stream = gpu.ctx.stream_with_priority(wanted)?;
        let mut priority = i32::MAX;
        // SAFETY: the stream is live and the output is valid.
        unsafe { crate::support::raw!(cuStreamGetPriority(stream.as_raw(), &mut priority)) };
        assert_eq!(priority, wanted);
    }
    assert_fails!(gpu.ctx.stream_with_priority(priorities.end() + 1), InvalidArgument, "urgent");
    Ok(())
}
