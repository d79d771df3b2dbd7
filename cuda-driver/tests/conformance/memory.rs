use std::fmt::Debug;

use bytemuck::Pod;
use cuda_driver::{Context, Device, Region2d, Result, Stream};
use half::{bf16, f16};

use crate::gpu;
use crate::support::{assert_fails, graph_of};

#[test]
fn a_device_describes_itself() -> Result<()> {
    let gpu = gpu();
    let device = Device::all()?[0];
    assert_eq!(device, *gpu.ctx.device());
    assert_eq!(Context::new(0)?, gpu.ctx);
    assert!(!device.name()?.is_empty());
    assert!(device.compute_capability().major() >= 3);
    assert!(device.total_memory()? > 0 && device.multiprocessor_count()? > 0);
    assert_ne!(device.uuid()?, [0; 16]);
    assert_fails!(Context::new(usize::MAX), InvalidArgument, "CUDA_VISIBLE_DEVICES");
    Ok(())
}

#[test]
fn elements_of_every_width_survive_a_round_trip() -> Result<()> {
    fn check<T: Pod + PartialEq + Debug>(stream: &Stream, values: &[T]) -> Result<()> {
        assert_eq!(stream.download(&stream.upload(values)?)?, values);
        Ok(())
    }
    let gpu = gpu();
    check(&gpu.first, &[1_u8, 2, 255])?;
    check(&gpu.first, &[f16::from_f32(1.5), f16::MIN])?;
    check(&gpu.first, &[bf16::from_f32(-2.5), bf16::MAX])?;
    check(&gpu.first, &[[1.0_f64, 2.0, 3.0]; 5])
}

#[test]
fn new_memory_is_zero_even_when_it_is_reused() -> Result<()> {
    let gpu = gpu();
    drop(gpu.first.upload(&[u32::MAX; 100])?);
    assert_eq!(gpu.first.download(&gpu.first.alloc_zeroed::<u32>(100)?)?, [0; 100]);
    assert_eq!(*gpu.ctx.alloc_pinned::<u32>(100)?.read()?, [0; 100]);
    Ok(())
}

#[test]
fn fill_sets_exactly_its_range_for_any_element() -> Result<()> {
    fn check<T: Pod + PartialEq + Debug>(stream: &Stream, value: T) -> Result<()> {
        for (start, end) in [(0, 23), (1, 2), (3, 14), (5, 5)] {
            let mut buffer = stream.alloc_zeroed::<T>(23)?;
            stream.fill(buffer.slice_mut(start..end)?, value)?;
            let mut expected = [T::zeroed(); 23];
            expected[start..end].fill(value);
            assert_eq!(stream.download(&buffer)?, expected);
        }
        Ok(())
    }
    let gpu = gpu();
    check(&gpu.first, 7_u8)?;
    check(&gpu.first, f16::from_f32(0.1))?;
    check(&gpu.first, 0.1_f32)?;
    check(&gpu.first, 0.1_f64)?;
    check(&gpu.first, -1_i64)?;
    check(&gpu.first, [0.1_f32; 4])?;
    check(&gpu.first, [1_u8, 2, 3])?;
    check(&gpu.first, [1_u16, 2, 3])?;

    // Its size is a word, and its address is not a word's.
    let mut bytes = gpu.first.alloc_zeroed::<u8>(10)?;
    gpu.first.fill(bytes.slice_mut(1..9)?.cast()?, [1_u8, 2, 3, 4])?;
    assert_eq!(gpu.first.download(&bytes)?, [0, 1, 2, 3, 4, 1, 2, 3, 4, 0]);
    Ok(())
}

#[test]
fn views_check_their_ranges_and_casts() -> Result<()> {
    let gpu = gpu();
    let mut bytes = gpu.first.upload(&[1_u8, 0, 0, 0, 2, 0, 0, 0, 3])?;
    assert_eq!(gpu.first.download(bytes.slice(4..=7)?.cast::<u32>()?)?, [2]);
    assert!(bytes.slice(9..)?.is_empty());
    assert_fails!(bytes.slice(..10), InvalidArgument, "0..10", "9 elements");
    assert_fails!(bytes.slice(..=usize::MAX), InvalidArgument);
    assert_fails!(bytes.slice(bytes.len()..3), InvalidArgument);
    assert_fails!(bytes.split_at_mut(10), InvalidArgument);
    assert_fails!(bytes.view().cast::<u32>(), InvalidArgument, "whole number");
    assert_fails!(bytes.slice(1..)?.cast::<u32>(), InvalidArgument, "alignment");
    assert_fails!(bytes.view().cast::<()>(), InvalidArgument, "no size");
    Ok(())
}

#[test]
fn empty_buffers_work_everywhere() -> Result<()> {
    let gpu = gpu();
    let source = gpu.first.upload::<u32>(&[])?;
    let mut target = gpu.first.alloc_zeroed::<u32>(0)?;
    let mut pinned = gpu.ctx.alloc_pinned::<u32>(0)?;
    gpu.second.copy(&source, &mut target)?;
    gpu.second.copy(&target, &mut pinned)?;
    gpu.second.copy_2d(&source, &mut target, Region2d::new(0, 9))?;
    gpu.second.fill(&mut target, 1)?;
    gpu.mix.run(&gpu.first, &mut target, &source)?;
    assert_eq!(gpu.first.download(&target)?, []);
    assert_eq!(*pinned.write()?, []);
    gpu.ctx.synchronize()
}

#[test]
fn pitched_copies_move_only_their_rows() -> Result<()> {
    let gpu = gpu();
    let mut host = gpu.ctx.alloc_pinned::<u16>(8)?;
    host.write()?.copy_from_slice(&[1, 2, 3, 4, 5, 6, 7, 8]);
    let mut device = gpu.first.alloc_zeroed::<u16>(10)?;
    let region = Region2d::new(3, 2).source_pitch(3).target_pitch(4);
    gpu.first.copy_2d(&host, &mut device, region)?;
    assert_eq!(gpu.second.download(&device)?, [1, 2, 0, 0, 4, 5, 0, 0, 7, 8]);

    gpu.second.copy_2d(device.slice(1..)?, &mut host, Region2d::new(3, 1).source_pitch(4))?;
    assert_eq!(*host.read()?, [2, 5, 8, 4, 5, 6, 7, 8]);

    let mut copy = |region| gpu.first.copy_2d(&host, &mut device, region);
    assert_fails!(copy(region.target_pitch(5)), InvalidArgument, "target's 10");
    assert_fails!(copy(region.source_pitch(1)), InvalidArgument, "less than the width");
    assert_fails!(copy(region.source_pitch(usize::MAX)), InvalidArgument, "source's 8");
    Ok(())
}

#[test]
fn pitched_copies_within_the_device_take_any_pitch() -> Result<()> {
    let gpu = gpu();
    let source = gpu.first.upload(&[1_u8, 2, 3, 4, 5, 6])?;
    let (mut direct, mut replayed) = (gpu.first.alloc_zeroed(4)?, gpu.first.alloc_zeroed(4)?);
    let region = Region2d::new(2, 2).source_pitch(3);
    gpu.first.copy_2d(&source, &mut direct, region)?;
    gpu.first.replay(&graph_of(&gpu.ctx, |on| on.copy_2d(&source, &mut replayed, region))?)?;
    assert_eq!([gpu.first.download(&direct)?, gpu.first.download(&replayed)?], [[1, 2, 4, 5]; 2]);
    Ok(())
}

#[test]
fn pinned_buffers_copy_to_each_other() -> Result<()> {
    let gpu = gpu();
    let (mut source, mut target) = (gpu.ctx.alloc_pinned::<u8>(2)?, gpu.ctx.alloc_pinned(2)?);
    source.write()?.fill(9);
    gpu.first.copy(&source, &mut target)?;
    assert_eq!(*target.read()?, [9, 9]);
    Ok(())
}

#[test]
fn the_pool_counts_limits_and_trims() -> Result<()> {
    const SIZE: usize = 4 << 20;
    let gpu = gpu();
    let pool = gpu.ctx.memory_pool();
    let before = pool.stats()?.in_use;
    let buffer = gpu.first.alloc_zeroed::<u8>(SIZE)?;
    let stats = pool.stats()?;
    assert_eq!(stats.in_use, before + SIZE);
    assert!(stats.peak >= stats.in_use && stats.reserved >= Some(SIZE));

    pool.set_limit(Some(before + SIZE));
    let refused = gpu.first.alloc_zeroed::<u8>(1);
    drop(buffer);
    let allowed = gpu.first.alloc_zeroed::<u8>(SIZE).map(drop);
    pool.set_limit(None);
    assert_fails!(refused, OutOfMemory, "set_limit");
    allowed?;

    pool.trim(0)?;
    assert_eq!(pool.stats()?.in_use, before);
    assert!(pool.stats()?.reserved < stats.reserved);
    Ok(())
}

#[test]
fn running_out_of_memory_is_an_error_that_the_context_survives() -> Result<()> {
    let gpu = gpu();
    let too_much = gpu.ctx.device().total_memory()? + (1 << 30);
    let before = gpu.ctx.memory_pool().stats()?.in_use;
    assert_fails!(gpu.first.alloc_zeroed::<u8>(too_much), OutOfMemory, &too_much.to_string());
    assert_eq!(gpu.ctx.memory_pool().stats()?.in_use, before);
    assert_eq!(gpu.first.download(&gpu.first.upload(&[1])?)?, [1]);
    Ok(())
}

#[test]
fn gated_a_staged_upload_takes_its_bytes_at_once_and_waits_for_nothing() -> Result<()> {
    let gpu = gpu();
    // Pinning the staging memory may synchronize, which it must not do behind a gate.
    let mut buffer = gpu.first.upload(&[0_u32; 8])?;
    let gate = crate::close_gate(&gpu.first);
    for (index, mut value) in (0..8).zip((1..).map(|value| [value])) {
        gpu.first.upload_into(&value, buffer.slice_mut(index..=index)?)?;
        *std::hint::black_box(&mut value) = [0];
    }
    drop(gate);
    assert_eq!(gpu.second.download(&buffer)?, [1, 2, 3, 4, 5, 6, 7, 8]);
    let large = vec![7_u8; 3 << 20];
    assert!(gpu.second.download(&gpu.first.upload(&large)?)? == large);
    Ok(())
}
