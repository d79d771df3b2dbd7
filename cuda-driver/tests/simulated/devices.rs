use std::thread;

use cuda_driver::{Context, Result};
use cuda_sim::Config;

use crate::support::{Gate, Mix};
use crate::{calls_of, names, simulate};

#[test]
fn a_peer_copy_is_ordered_on_both_devices_without_blocking() {
    simulate(Config::new().devices(2), |sim, near| {
        let far = Context::new(1)?;
        let (here, there, mix) = (near.stream()?, far.stream()?, Mix::new(near)?);
        let (mut source, mut copy) = (there.upload(&[0])?, here.upload(&[0])?);
        let mut result = here.upload(&[1])?;
        let calls = calls_of(sim, || {
            there.fill(&mut source, 4)?;
            here.copy(&source, &mut copy)?;
            there.fill(&mut source, 9)?;
            mix.run(&near.stream()?, &mut result, &copy)?;
            here.copy(&source, &mut copy)?;
            drop(source);
            Ok(())
        })?;
        assert!(!names(&calls).iter().any(|name| name.contains("Synchronize")), "{calls:?}");
        assert_eq!([here.download(&result)?, here.download(&copy)?], [[7], [9]]);
        Ok(())
    });
}

#[test]
fn peer_copies_in_opposite_directions_do_not_deadlock() {
    simulate(Config::new().devices(2), |_, near| {
        let far = Context::new(1)?;
        for _ in 0..2 {
            near.enable_peer_access(&far)?;
        }
        let (here, there) = (near.stream()?, far.stream()?);
        let (mut ours, mut theirs) = (here.upload(&[1, 0])?, there.upload(&[2, 0])?);
        let (our_source, mut our_target) = ours.split_at_mut(1)?;
        let (their_source, mut their_target) = theirs.split_at_mut(1)?;
        thread::scope(|scope| -> Result<()> {
            let back = scope
                .spawn(|| (0..500).try_for_each(|_| there.copy(&our_source, &mut their_target)));
            (0..500).try_for_each(|_| here.copy(&their_source, &mut our_target))?;
            back.join().unwrap()
        })?;
        assert_eq!([here.download(&ours)?, there.download(&theirs)?], [[1, 2], [2, 1]]);
        Ok(())
    });
}

#[test]
fn a_peer_copy_does_not_wait_for_one_to_another_stream() {
    simulate(Config::new().devices(2), |_, near| {
        let (busy, idle) = (near.stream()?, near.stream()?);
        let source = Context::new(1)?.stream()?.upload(&[3])?;
        let (mut late, mut early) = (busy.upload(&[0])?, idle.upload(&[0])?);
        let _gate = Gate::close(&busy);
        busy.copy(&source, &mut late)?;
        idle.copy(&source, &mut early)?;
        assert_eq!(idle.download(&early)?, [3]);
        Ok(())
    });
}

#[test]
fn a_buffer_can_be_duplicated_onto_another_device() {
    simulate(Config::new().devices(2), |_, near| {
        let (here, source) = (near.stream()?, Context::new(1)?.stream()?.upload(&[3])?);
        assert_eq!(here.download(&here.duplicate(&source)?)?, [3]);
        Ok(())
    });
}

#[test]
fn a_stream_can_wait_for_another_devices_event() {
    simulate(Config::new().devices(2), |_, near| {
        let (here, there) = (near.stream()?, Context::new(1)?.stream()?);
        let _work = there.alloc_zeroed::<u8>(1)?;
        let event = there.record()?;
        here.wait(&event)?;
        here.synchronize()?;
        assert!(event.is_complete()?);
        Ok(())
    });
}
