//! Registered memory, and polling and awaiting pinned memory.

use std::fs::File;
use std::io::Write;
use std::sync::Arc;

use cuda_driver::Result;
use cuda_sys::Version;
use cuda_sys::driver::CUdevice_attribute;
use futures_lite::future::{block_on, poll_once};
use memmap2::{Mmap, MmapMut, MmapOptions};

use crate::support::{assert_fails, graph_of};
use crate::{close_gate, gpu};

/// The numbers from 0 to 2999, which fill no whole number of pages.
fn file_of_numbers() -> File {
    let mut file = tempfile::tempfile().unwrap();
    file.write_all(bytemuck::cast_slice(&Vec::from_iter(0..3000_u32))).unwrap();
    file
}

/// A copy-on-write mapping, since not every device can register a read-only one.
fn mapped_file() -> Arc<MmapMut> {
    // SAFETY: nothing else has the file.
    Arc::new(unsafe { MmapOptions::new().map_copy(&file_of_numbers()) }.unwrap())
}

#[test]
fn a_read_only_mapping_loads_or_is_refused_as_the_device_says() -> Result<()> {
    // SAFETY: nothing else has the file.
    let (gpu, file) = (gpu(), Arc::new(unsafe { Mmap::map(&file_of_numbers()) }.unwrap()));
    let attribute = CUdevice_attribute::CU_DEVICE_ATTRIBUTE_READ_ONLY_HOST_REGISTER_SUPPORTED;
    if gpu.ctx.driver_version() < Version::new(11, 1) || gpu.ctx.device().attribute(attribute)? == 0
    {
        assert_fails!(gpu.ctx.register(file), Unsupported, "Stream::upload");
        // The harness hides what `eprintln!` prints in a test that passes.
        let notice = "skipped the load of a read-only mapping: this device cannot register one";
        writeln!(std::io::stderr(), "{notice}").unwrap();
        return Ok(());
    }
    let registered = gpu.ctx.register(file)?;
    let numbers = gpu.first.duplicate(registered.view().cast::<u32>()?)?;
    assert_eq!(gpu.first.download(&numbers)?, Vec::from_iter(0..3000));
    Ok(())
}

#[test]
fn gated_a_mapped_file_loads_with_no_blocking_and_is_kept_until_it_has() -> Result<()> {
    let (gpu, file) = (gpu(), mapped_file());
    let registered = gpu.ctx.register(file.clone())?;
    let mut weights = gpu.first.alloc_zeroed::<u32>(2000)?;
    let gate = close_gate(&gpu.first);
    gpu.first.copy(registered.view().cast::<u32>()?.slice(1000..)?, &mut weights)?;
    assert!(!gpu.first.is_complete()?);
    assert_eq!(Arc::strong_count(&file), 2);
    drop((gate, registered));
    drop(Arc::into_inner(file).expect("the drop has let go of it"));
    assert_eq!(gpu.second.download(&weights)?, Vec::from_iter(1000..3000));
    Ok(())
}

#[test]
fn a_graph_keeps_registered_memory() -> Result<()> {
    let (gpu, numbers) = (gpu(), Arc::<[u16]>::from([1, 2, 3]));
    let registered = gpu.ctx.register(numbers.clone())?;
    let mut target = gpu.first.alloc_zeroed(3)?;
    let graph = graph_of(&gpu.ctx, |on| on.copy(registered.view(), &mut target))?;
    drop(registered);
    gpu.second.replay(&graph)?;
    assert_eq!(Arc::strong_count(&numbers), 2);
    drop(graph);
    assert_eq!(Arc::strong_count(&numbers), 1);
    assert_eq!(gpu.first.download(&target)?, [1, 2, 3]);
    Ok(())
}

#[test]
fn memory_is_registered_once_at_a_time() -> Result<()> {
    let (gpu, file) = (gpu(), mapped_file());
    let registered = gpu.ctx.register(file.clone())?;
    assert_fails!(gpu.ctx.register(file.clone()), Busy, "12000 bytes", "only once");
    assert_eq!(Arc::strong_count(&file), 2);
    drop(registered);
    assert_eq!(gpu.ctx.register(file)?.view().len(), 12_000);
    Ok(())
}

#[test]
fn empty_memory_can_be_registered() -> Result<()> {
    let gpu = gpu();
    let nothing = gpu.ctx.register(Arc::new(Vec::<f32>::new()))?;
    assert!(gpu.first.duplicate(nothing.view())?.is_empty());
    Ok(())
}

#[test]
fn gated_a_pinned_buffer_completes_with_its_own_copies_on_every_stream() -> Result<()> {
    let gpu = gpu();
    let mut pinned = gpu.ctx.alloc_pinned::<u32>(1)?;
    let (mut near, mut far) = (gpu.first.upload(&[5])?, gpu.second.upload(&[0])?);
    assert!(pinned.is_complete()?);
    let gate = close_gate(&gpu.first);
    gpu.first.copy(&near, &mut pinned)?;
    assert!(!pinned.is_complete()?);
    drop(gate);
    block_on((&pinned).into_future())?;
    assert!(pinned.is_complete()?);

    let gates = (close_gate(&gpu.first), close_gate(&gpu.second));
    gpu.first.copy(&pinned, &mut near)?;
    gpu.second.copy(&pinned, &mut far)?;
    let later_work = [close_gate(&gpu.first), close_gate(&gpu.second)];
    let mut future = (&pinned).into_future();
    assert!(block_on(poll_once(&mut future)).is_none());
    drop(gates.1);
    assert!(block_on(poll_once(&mut future)).is_none() && !pinned.is_complete()?);
    drop(gates.0);
    block_on(future)?;
    assert!(pinned.is_complete()?);
    assert_eq!(*pinned.write()?, [5]);
    drop(later_work);
    assert_eq!(gpu.first.download(&far)?, [5]);
    Ok(())
}

#[test]
fn awaiting_a_pinned_buffer_covers_a_replay() -> Result<()> {
    let gpu = gpu();
    let (source, mut pinned) = (gpu.first.upload(&[8])?, gpu.ctx.alloc_pinned::<u32>(1)?);
    let graph = graph_of(&gpu.ctx, |on| on.copy(&source, &mut pinned))?;
    for _ in 0..3 {
        gpu.second.replay(&graph)?;
        block_on((&pinned).into_future())?;
        assert!(pinned.is_complete()?);
    }
    assert_eq!(*pinned.read()?, [8]);
    Ok(())
}
