use std::ptr::{self, NonNull};
use std::sync::mpsc::{self, Receiver};
use std::thread;

use cuda_driver::dlpack::{
    self, DLDataType, DLManagedTensor, DLManagedTensorVersioned, Element, Tensor, stream_number,
};
use cuda_driver::{Buffer, Complex, F8E4M3, F8E5M2, Result, Stream};
use dlpack_rs::safe::{TensorInfo, cuda_device, pack_versioned};

use crate::ownership::{is_alive, wait_for_drop};
use crate::support::{assert_fails, raw};
use crate::{Gpu, close_gate, gpu};

type Versioned = NonNull<DLManagedTensorVersioned>;

/// Plays another library, which makes a tensor of `u32` over `memory` and then changes it.
fn produce(
    memory: &Buffer<u32>,
    shape: &[i64],
    strides: Option<&[i64]>,
    change: impl FnOnce(&mut DLManagedTensorVersioned),
) -> (Versioned, Receiver<()>) {
    let (alive, witness) = mpsc::channel();
    let data = ptr::without_provenance_mut(memory.as_raw() as usize);
    let mut tensor = TensorInfo::contiguous(data, cuda_device(0), u32::DATA_TYPE, shape.to_vec());
    tensor.strides = strides.map(<[i64]>::to_vec);
    let mut managed = NonNull::new(pack_versioned(alive, tensor, 0)).unwrap();
    // SAFETY: it was just made.
    change(unsafe { managed.as_mut() });
    (managed, witness)
}

fn twelve_numbers(gpu: &Gpu) -> Result<Buffer<u32>> {
    gpu.first.upload(&Vec::from_iter(0..12))
}

fn import(stream: &Stream, managed: Versioned) -> Result<Tensor> {
    // SAFETY: each test imports a tensor once, and leaves its memory alone meanwhile.
    unsafe { Tensor::import(stream, managed) }
}

#[test]
fn gated_an_import_is_ordered_both_ways_and_deleted_after_its_work() -> Result<()> {
    let gpu = gpu();
    let (memory, ones) = (twelve_numbers(&gpu)?, gpu.first.upload(&[1; 4])?);
    let (managed, witness) = produce(&memory, &[2, 2], None, |it| it.dl_tensor.byte_offset = 8);
    let gate = close_gate(&gpu.first);
    // SAFETY: the producer writes its own memory.
    unsafe { raw!(cuMemsetD32Async(memory.as_raw(), 2, 4, gpu.first.as_raw())) };
    let mut tensor = import(&gpu.first, managed)?;
    assert_eq!((tensor.shape(), tensor.strides()), (&[2, 2][..], &[2, 1][..]));
    gpu.mix.run(&gpu.second, tensor.view_mut()?, &ones)?;
    drop(tensor.into_buffer::<u32>()?);
    assert!(is_alive(&witness) && !gpu.second.is_complete()?);
    drop(gate);
    assert_eq!(gpu.first.download(memory.slice(..7)?)?, [2, 2, 7, 7, 13, 16, 6]);
    wait_for_drop(&witness);
    Ok(())
}

#[test]
fn strides_are_taken_only_on_request_and_the_view_spans_the_gaps() -> Result<()> {
    let gpu = gpu();
    let memory = twelve_numbers(&gpu)?;
    // The shape, the producer's strides, ours, the view's length, and whether it is row-major.
    type Case = (&'static [i64], &'static [i64], &'static [usize], usize, bool);
    let cases: [Case; 7] = [
        (&[3, 4], &[4, 1], &[4, 1], 12, true),
        (&[1, 4, 1], &[-9, 1, 77], &[4, 1, 1], 4, true),
        (&[], &[], &[], 1, true),
        (&[3, 0], &[-1, 5], &[1, 1], 0, true),
        (&[4, 3], &[1, 4], &[1, 4], 12, false),
        (&[2, 2], &[8, 2], &[8, 2], 11, false),
        (&[100, 2], &[0, 1], &[0, 1], 2, false),
    ];
    for (shape, theirs, ours, len, is_row_major) in cases {
        let make = || produce(&memory, shape, Some(theirs), |_| ()).0;
        // SAFETY: it is only read.
        let tensor = unsafe { Tensor::import_strided(&gpu.first, make()) }?;
        assert_eq!(tensor.strides(), ours);
        assert_eq!(gpu.second.download(tensor.view::<u32>()?)?, Vec::from_iter(0..len as u32));
        if is_row_major {
            import(&gpu.first, make())?;
        } else {
            assert_fails!(import(&gpu.first, make()), InvalidArgument, "import_strided");
        }
    }
    Ok(())
}

#[test]
fn a_tensor_that_cannot_be_imported_is_named_and_deleted() -> Result<()> {
    let gpu = gpu();
    let memory = twelve_numbers(&gpu)?;
    macro_rules! refused {
        ($shape:expr, $strides:expr, $change:expr, $kind:ident, $words:literal) => {
            let (managed, witness) = produce(&memory, &$shape, $strides, $change);
            // SAFETY: its memory is never reached.
            assert_fails!(unsafe { Tensor::import_strided(&gpu.first, managed) }, $kind, $words);
            assert!(!is_alive(&witness));
        };
    }
    refused!([2], None, |it| it.version.major = 2, Unsupported, "max_version");
    refused!([2], None, |it| it.dl_tensor.device.device_type = 1, InvalidArgument, "to the GPU");
    refused!([2], None, |it| it.dl_tensor.device.device_id = 1, WrongContext, "device 1");
    refused!([2], None, |it| it.dl_tensor.dtype.bits = 4, Unsupported, "uint4");
    refused!([2], None, |it| it.dl_tensor.dtype.lanes = 0, Unsupported, "whole number");
    refused!([2], None, |it| it.dl_tensor.ndim = -1, InvalidArgument, "not -1");
    refused!([2], None, |it| it.dl_tensor.ndim = 257, InvalidArgument, "0 to 256");
    refused!([2], None, |it| it.dl_tensor.shape = ptr::null_mut(), InvalidArgument, "null");
    refused!([2], None, |it| it.dl_tensor.data = ptr::null_mut(), InvalidArgument, "0x0");
    refused!([2], None, |it| it.dl_tensor.byte_offset = u64::MAX, InvalidArgument, "bytes after");
    refused!([2, -1], None, |_| (), InvalidArgument, "negative");
    refused!([2], Some(&[-1]), |_| (), Unsupported, "backwards");
    refused!([i64::MAX, 3], None, |_| (), InvalidArgument, "overflows");
    refused!([3], Some(&[i64::MAX]), |_| (), InvalidArgument, "overflows");
    refused!([i64::MAX / 3], None, |_| (), InvalidArgument, "overflows");
    Ok(())
}

#[test]
fn a_view_needs_the_type_the_alignment_and_to_write_the_permission() -> Result<()> {
    let gpu = gpu();
    let memory = twelve_numbers(&gpu)?;
    let mut read_only = import(&gpu.first, produce(&memory, &[2], None, |it| it.flags = 1).0)?;
    assert!(read_only.is_read_only() && read_only.data_type().bits == 32);
    assert_fails!(read_only.view::<f32>(), InvalidArgument, "holds uint32, not f32");
    assert_fails!(read_only.view_mut::<u32>(), InvalidArgument, "read-only");
    assert_fails!(read_only.into_buffer::<u32>(), InvalidArgument, "read-only");
    let shifted = produce(&memory, &[2], None, |it| it.dl_tensor.byte_offset = 2).0;
    assert_fails!(import(&gpu.first, shifted)?.view::<u32>(), InvalidArgument, "alignment");

    #[derive(Clone, Copy)]
    struct Narrow(#[allow(dead_code)] u8);
    // SAFETY: it is a byte.
    unsafe impl bytemuck::Zeroable for Narrow {}
    // SAFETY: as above.
    unsafe impl bytemuck::Pod for Narrow {}
    impl Element for Narrow {
        const DATA_TYPE: DLDataType = u32::DATA_TYPE;
    }
    let narrow = memory.view().cast::<Narrow>()?;
    // SAFETY: no tensor comes of it.
    assert_fails!(unsafe { dlpack::export(narrow, &[48], None, None) }, InvalidArgument, "size");
    Ok(())
}

#[test]
fn gated_an_export_is_ordered_both_ways_and_deleted_on_any_thread() -> Result<()> {
    let gpu = gpu();
    let in_use = || gpu.ctx.memory_pool().stats().map(|stats| stats.in_use);
    let result = gpu.second.upload(&[0_u32; 4])?;
    let (before, mut buffer) = (in_use()?, twelve_numbers(&gpu)?);
    let (address, consumer) = (buffer.as_raw(), Some(stream_number(&gpu.second)));
    let gate = close_gate(&gpu.first);
    gpu.first.fill(&mut buffer, 3)?;
    // SAFETY: the consumer works on its stream, which outlives the tensor.
    let managed: NonNull<DLManagedTensor> =
        unsafe { dlpack::export_mut(buffer.slice_mut(8..)?, &[2, 2], None, consumer) }?;
    drop(buffer);
    assert_eq!(in_use()?, before + 48);
    // SAFETY: the tensor is live, and the consumer stays within it.
    unsafe {
        let tensor = managed.as_ref().dl_tensor;
        assert_eq!((tensor.data.addr() as u64, tensor.byte_offset), (address + 32, 0));
        assert_eq!((tensor.ndim, *tensor.shape, *tensor.strides), (2, 2, 2));
        assert_eq!((tensor.device.device_type, tensor.device.device_id), (2, 0));
        raw!(cuMemcpyDtoDAsync_v2(result.as_raw(), address + 32, 16, gpu.second.as_raw()));
    }
    assert!(!gpu.second.is_complete()?);
    let pointer = managed.as_ptr().expose_provenance();
    let delete = move || {
        let managed = ptr::with_exposed_provenance_mut::<DLManagedTensor>(pointer);
        // SAFETY: it is deleted once.
        unsafe { (*managed).deleter.unwrap()(managed) }
    };
    thread::spawn(delete).join().unwrap();
    assert_eq!(in_use()?, before);
    drop(gate);
    gpu.first.alloc_zeroed::<u32>(12)?;
    assert_eq!(gpu.second.download(&result)?, [3; 4]);
    Ok(())
}

#[test]
fn our_work_after_the_deleter_follows_the_consumer_on_each_default_stream() -> Result<()> {
    let gpu = gpu();
    // SAFETY: the legacy stream always exists.
    assert_eq!(stream_number(&unsafe { Stream::from_raw(&gpu.ctx, ptr::null_mut()) }?), 1);
    for (number, handle) in [(None, 0), (Some(1), 1), (Some(2), 2)] {
        let mut buffer = gpu.first.upload(&[0_u32; 2])?;
        gpu.first.fill(&mut buffer, 1)?;
        // SAFETY: the consumer writes the tensor on the stream that it named, and deletes it once.
        unsafe {
            let managed: Versioned = dlpack::export_mut(&mut buffer, &[2], None, number)?;
            assert_eq!(managed.as_ref().flags, 0);
            raw!(cuMemsetD32Async(buffer.as_raw(), 9, 1, ptr::without_provenance_mut(handle)));
            managed.as_ref().deleter.unwrap()(managed.as_ptr());
        }
        assert_eq!(gpu.second.download(&buffer)?, [9, 1]);
    }
    Ok(())
}

#[test]
fn an_export_must_fit_its_view_and_name_a_stream() -> Result<()> {
    let gpu = gpu();
    let mut buffer = twelve_numbers(&gpu)?;
    // SAFETY: the upload is complete, and the tensors are only read.
    let export = |shape: &[usize], strides: Option<&[usize]>, stream| unsafe {
        dlpack::export(&buffer, shape, strides, Some(stream))
    };
    assert_fails!(export(&[13], None, 1), InvalidArgument, "spans 13", "has 12");
    assert_fails!(export(&[11], None, 1), InvalidArgument, "spans 11");
    assert_fails!(export(&[3, 2], Some(&[6, 1]), 1), InvalidArgument, "spans 14");
    assert_fails!(export(&[12], Some(&[1, 1]), 1), InvalidArgument, "differ in length");
    assert_fails!(export(&[0, usize::MAX], None, 1), InvalidArgument, "overflows");
    assert_fails!(export(&[12], None, 0), InvalidArgument, "no stream 0");
    assert_fails!(export(&[12], None, -2), InvalidArgument, "no stream -2");
    let managed = export(&[2, 3], Some(&[1, 4]), -1)?;
    assert_fails!(buffer.take_raw(&gpu.first), Busy, "exported");
    // SAFETY: it is only read.
    let tensor = unsafe { Tensor::import_strided(&gpu.first, managed) }?;
    assert!(tensor.is_read_only());
    assert_eq!((tensor.strides(), tensor.view::<u32>()?.len()), (&[1, 4][..], 10));
    gpu.first.synchronize()
}

#[test]
fn a_graphs_result_can_be_lent_and_its_next_replay_follows_the_consumer() -> Result<()> {
    let gpu = gpu();
    let (mut input, copy) = (gpu.first.upload(&[1_u32])?, gpu.second.upload(&[0_u32])?);
    let (graph, output) =
        gpu.first.capture(&gpu.ctx.graph_pool(), || gpu.first.duplicate(&input))?;
    let consumer = Some(stream_number(&gpu.second));
    // SAFETY: the consumer only reads, on its stream, and deletes the tensor once.
    unsafe {
        assert_fails!(dlpack::export(&output, &[1], None, consumer), InvalidArgument, "replayed");
        gpu.first.replay(&graph)?;
        let managed = dlpack::export(&output, &[1], None, consumer)?;
        raw!(cuMemcpyDtoDAsync_v2(copy.as_raw(), output.as_raw(), 4, gpu.second.as_raw()));
        managed.as_ref().deleter.unwrap()(managed.as_ptr());
    }
    gpu.first.fill(&mut input, 2)?;
    gpu.first.replay(&graph)?;
    assert_eq!((gpu.first.download(&output)?, gpu.second.download(&copy)?), (vec![2], vec![1]));
    Ok(())
}

#[test]
fn fp8_and_complex_numbers_cross_under_their_own_codes() -> Result<()> {
    fn cross<T: Element + PartialEq + std::fmt::Debug>(value: T, code: u8, bits: u8) -> Result<()> {
        let gpu = gpu();
        let stream = gpu.first.clone();
        let buffer = stream.upload(&[value; 4])?;
        // SAFETY: the stream outlives the tensor, which is only read.
        let managed = unsafe { dlpack::export(&buffer, &[4], None, Some(stream_number(&stream))) }?;
        let tensor = import(&stream, managed)?;
        assert_eq!((tensor.data_type().code, tensor.data_type().bits), (code, bits));
        assert_eq!(stream.download(tensor.view::<T>()?)?, [value; 4]);
        assert_fails!(tensor.view::<u8>(), InvalidArgument, "not u8");
        Ok(())
    }
    // The codes are those of `DLDataTypeCode` in dlpack.h.
    cross(F8E4M3::from_f32(2.0), 10, 8)?;
    cross(F8E5M2::from_f32(2.0), 12, 8)?;
    cross(Complex::new(1.0_f32, -2.0), 5, 64)
}
