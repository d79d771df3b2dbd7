//! Copies to and from pinned memory, alone and overlapped with a kernel.

use std::cell::RefCell;
use std::ops::Range;
use std::ptr;
use std::rc::Rc;
use std::time::Duration;

use cuda_safe::driver::{Buffer, PinnedBuffer, Stream};

use super::data::{Random, check_equal};
use super::kernels::{Form, Saxpy};
use super::raw::{call, driver};
use super::{Benchmark, Comparison, Result, Scale, Timer, Work};

pub(super) fn all(scale: Scale) -> Vec<Benchmark> {
    let len = scale.pick(1 << 26, 1 << 10);
    let (chunks, chunk_len) = scale.pick((64, 1 << 21), (5, 1 << 8));
    vec![
        Benchmark::new("transfer/upload", move |gpu| upload(&gpu.stream, len)),
        Benchmark::new("transfer/download", move |gpu| download(&gpu.stream, len)),
        Benchmark::new("transfer/pipeline", move |gpu| pipeline(&gpu.stream, chunks, chunk_len)),
    ]
}

fn pinned(stream: &Stream, values: &Random, len: usize) -> Result<PinnedBuffer<f32>> {
    let mut buffer = stream.context().alloc_pinned(len)?;
    buffer.write()?.iter_mut().zip(values.iter()).for_each(|(slot, value)| *slot = value);
    Ok(buffer)
}

fn against_raw_copy(ours: Timer, baseline: Timer) -> Comparison {
    Comparison { ours, baseline, baseline_name: "raw copy", target: Some(0.98) }
}

fn upload(stream: &Stream, len: usize) -> Result<Comparison> {
    let (api, values, bytes) = (driver()?, Random::new(1, len), len * size_of::<f32>());
    let (host, mut device) = (pinned(stream, &values, len)?, stream.alloc_zeroed(len)?);
    let (from, to) = (ptr::with_exposed_provenance(host.as_raw() as usize), device.as_raw());
    let raw_copy = move |stream: &Stream| {
        // SAFETY: the other side keeps both buffers, which are this long, on this stream too.
        unsafe { call!(api, cuMemcpyHtoDAsync_v2(to, from, bytes, stream.as_raw())) }
    };
    raw_copy(stream)?;
    check_equal(&stream.download(&device)?, values.iter())?;
    stream.fill(&mut device, 0.0)?;
    stream.copy(&host, &mut device)?;
    check_equal(&stream.download(&device)?, values.iter())?;

    let work = Work::Bytes(bytes);
    let ours = Timer::on(stream, work, move |stream| Ok(stream.copy(&host, &mut device)?));
    Ok(against_raw_copy(ours, Timer::on(stream, work, raw_copy)))
}

fn download(stream: &Stream, len: usize) -> Result<Comparison> {
    let (api, values, bytes) = (driver()?, Random::new(2, len), len * size_of::<f32>());
    let (device, mut host) = (values.upload(stream)?, stream.context().alloc_pinned(len)?);
    let (from, to) = (device.as_raw(), ptr::with_exposed_provenance_mut(host.as_raw() as usize));
    let raw_copy = move |stream: &Stream| {
        // SAFETY: the other side keeps both buffers, which are this long, on this stream too. The
        // host waits for the stream before it looks.
        unsafe { call!(api, cuMemcpyDtoHAsync_v2(to, from, bytes, stream.as_raw())) }
    };
    raw_copy(stream)?;
    stream.synchronize()?;
    check_equal(&host.read()?, values.iter())?;
    host.write()?.fill(0.0);
    stream.copy(&device, &mut host)?;
    check_equal(&host.read()?, values.iter())?;

    let work = Work::Bytes(bytes);
    let ours = Timer::on(stream, work, move |stream| Ok(stream.copy(&device, &mut host)?));
    Ok(against_raw_copy(ours, Timer::on(stream, work, raw_copy)))
}

/// Adds `offsets` to each chunk of `input`, on the device.
struct Pipeline {
    input: PinnedBuffer<f32>,
    output: PinnedBuffer<f32>,
    offsets: Buffer<f32>,
    /// One for each stage.
    slots: [Buffer<f32>; STAGES.len()],
    saxpy: Saxpy,
}

type Stage = fn(&mut Pipeline, &Stream, usize) -> Result;

const STAGES: [Stage; 3] = [Pipeline::upload, Pipeline::compute, Pipeline::download];

impl Pipeline {
    fn range(&self, chunk: usize) -> Range<usize> {
        chunk * self.offsets.len()..(chunk + 1) * self.offsets.len()
    }

    fn upload(&mut self, stream: &Stream, chunk: usize) -> Result {
        let source = self.input.slice(self.range(chunk))?;
        Ok(stream.copy(source, &mut self.slots[chunk % STAGES.len()])?)
    }

    fn compute(&mut self, stream: &Stream, chunk: usize) -> Result {
        self.saxpy.run(stream, 1.0, &self.offsets, &mut self.slots[chunk % STAGES.len()])
    }

    fn download(&mut self, stream: &Stream, chunk: usize) -> Result {
        let target = self.output.slice_mut(self.range(chunk))?;
        Ok(stream.copy(&self.slots[chunk % STAGES.len()], target)?)
    }
}

/// A stream for each stage, ordered by the borrows alone, against the slowest stage by itself.
fn pipeline(stream: &Stream, chunks: usize, chunk_len: usize) -> Result<Comparison> {
    let (context, len) = (stream.context(), chunks * chunk_len);
    let (values, offsets) = (Random::new(3, len), Random::new(4, chunk_len));
    let slot = || stream.alloc_zeroed(chunk_len);
    let pipeline = Rc::new(RefCell::new(Pipeline {
        input: pinned(stream, &values, len)?,
        output: context.alloc_pinned(len)?,
        offsets: offsets.upload(stream)?,
        slots: [slot()?, slot()?, slot()?],
        saxpy: Saxpy::new(context, Form::Unchecked)?,
    }));
    let work = Work::Bytes(len * size_of::<f32>());

    let (shared, compute, download) = (pipeline.clone(), context.stream()?, context.stream()?);
    let mut ours = Timer::on(stream, work, move |upload| {
        for chunk in 0..chunks {
            for (stage, stream) in STAGES.iter().zip([upload, &compute, &download]) {
                stage(&mut shared.borrow_mut(), stream, chunk)?;
            }
        }
        // The timer's events are on the first stream.
        Ok(upload.wait(&download.record()?)?)
    });
    ours.time(1)?;
    let expected = (0..len).map(|index| values.at(index) + offsets.at(index % chunk_len));
    check_equal(&pipeline.borrow().output.read()?, expected)?;

    let mut alone = STAGES.map(|stage| {
        let shared = pipeline.clone();
        Timer::on(stream, work, move |stream| {
            (0..chunks).try_for_each(|chunk| stage(&mut shared.borrow_mut(), stream, chunk))
        })
    });
    let baseline = Timer::new(work, move |runs| {
        alone.iter_mut().try_fold(Duration::ZERO, |most, stage| Ok(most.max(stage.time(runs)?)))
    });
    Ok(Comparison { ours, baseline, baseline_name: "slowest stage", target: Some(0.9) })
}
