//! Timing cuBLASLt's candidates to find the fastest.

use std::time::Duration;

use cuda_driver::{Buffer, Enqueue, Stream, View};
use cuda_sys::driver::CUdevice_attribute;

use super::agreement::{majority, sample, tolerance};
use super::algorithm::{Algorithm, MAX_CANDIDATES, usable};
use super::kernel::Kernel;
use super::problem::{Bias, Pointers, Preactivation};
use super::rules::check_fp8_run;
use super::tuned::{Entry, Timed};
use crate::element::Bits;
use crate::error::unsupported;
use crate::handle::Handle;
use crate::view::Address;
use crate::{Blas, Element, ErrorKind, Layout, Matmul, MatmulInput, Plan, Result};

/// A short kernel is repeated for about this long, so that the timer's resolution does not decide.
const SAMPLE: Duration = Duration::from_millis(2);
/// The most launches in a graph, and so the most copies of the inputs.
const MAX_LAUNCHES: usize = 64;

/// What [`Blas::autotune`] measured.
#[derive(Clone, Debug, Default)]
pub struct Tuning {
    times: Vec<Duration>,
}

impl Tuning {
    /// The time of each candidate that ran and agreed with the rest, in cuBLASLt's order of preference.
    pub fn times(&self) -> &[Duration] {
        &self.times
    }

    /// The time of the candidate that the plan kept. `None` for a product that is empty or that
    /// goes to cuBLAS's GEMM, which has no candidates.
    pub fn fastest(&self) -> Option<Duration> {
        self.times.iter().min().copied()
    }
}

impl Blas {
    /// Times up to 32 of cuBLASLt's candidates on `matmul`, and keeps the fastest in `plan`.
    ///
    /// It blocks, so it cannot be captured. A candidate that fails or disagrees with the others is
    /// dropped, so give it inputs like the real ones. The rest are timed through a graph, on copies
    /// of the inputs that take turns, so that neither launching nor a warm cache decides. Results
    /// go to scratch memory, so no operand changes. On failure the plan keeps its algorithm.
    ///
    /// The times are kept on disk for this form, device and cuBLAS, and a later call that finds
    /// them runs nothing. `CUDA_SAFE_CACHE_DIR` moves the folder, and `CUDA_SAFE_NO_CACHE=1` turns
    /// that off.
    pub fn autotune<A: MatmulInput<B, D>, B: Element, D: Element>(
        &mut self,
        stream: &Stream,
        plan: &mut Plan,
        matmul: &Matmul<'_, A, B, D>,
    ) -> Result<Tuning> {
        if stream.is_capture() {
            return Err(unsupported!(
                "autotune waits for the device, so it cannot be captured. Tune the plan before the capture."
            ));
        }
        let mut pointers = matmul.pointers()?;
        plan.check(&self.handle, &matmul.problem(), &mut pointers)?;
        let mut scalars = [matmul.alpha, matmul.beta];
        if plan.problem.is_fp8() && plan.kernel.is_some() {
            check_fp8_run(self.handle.errata, &pointers, matmul.beta)?;
        } else if plan.problem.is_integer() {
            // cuBLASLt takes only 0 and 1, so those are the runs that the choice is for.
            scalars = scalars.map(|bits| bits.min(1));
        }
        if plan.is_staged() {
            (pointers, scalars) = pointers.staged(plan.problem.types, Address::NULL);
        }
        let times = self.handle.tune(stream, plan, (pointers, scalars), matmul.reads())?;
        Ok(Tuning { times })
    }
}

impl Handle {
    /// `reads` hold the inputs of a run at `pointers`, which has passed the plan's check.
    #[inline]
    fn tune(
        &mut self,
        stream: &Stream,
        plan: &mut Plan,
        (pointers, scalars): (Pointers, [Bits; 2]),
        reads: Vec<View<'_, u8>>,
    ) -> Result<Vec<Duration>> {
        let (entry, mut reads) = (Entry::of(self, plan)?, reads);
        let Plan { kernel: Some(kernel), alignments, zeros, precision, .. } = plan else {
            return Ok(Vec::new());
        };
        self.check_may_search()?;
        let search = || kernel.search(self, pointers, *alignments, MAX_CANDIDATES);
        let candidates = usable(&self.context().with_current(search)??);
        let timed = match entry.as_ref().and_then(|entry| entry.read(&candidates)) {
            Some(timed) => timed,
            None => {
                let tolerance = tolerance(kernel.problem.types, precision.tf32);
                reads.extend(zeros.as_ref().map(Buffer::view));
                let mut trial = Trial::new(self, stream, kernel, (pointers, scalars), reads)?;
                let timed = trial.race(stream, &candidates, tolerance)?;
                entry.inspect(|entry| entry.write(&timed));
                timed
            }
        };
        let fastest = timed.iter().min_by_key(|(_, time)| *time).ok_or_else(|| {
            unsupported!("no candidate for {} runs in this workspace. Enlarge it.", plan.problem)
        })?;
        plan.algorithm = fastest.0;
        Ok(timed.into_iter().map(|(_, time)| time).collect())
    }
}

/// A product whose outputs are replaced with scratch memory.
struct Trial<'a> {
    handle: &'a mut Handle,
    kernel: &'a mut Kernel,
    pointers: Pointers,
    scalars: [Bits; 2],
    /// All its inputs, with `a` and `b` first.
    inputs: Vec<View<'a, u8>>,
    /// For `d`, the preactivation, the bias gradient and amax. Those that it lacks are empty.
    outputs: [Buffer<u8>; 4],
    /// Of `a` and `b`.
    copies: Vec<[Buffer<u8>; 2]>,
}

impl<'a> Trial<'a> {
    #[inline]
    fn new(
        handle: &'a mut Handle,
        stream: &Stream,
        kernel: &'a mut Kernel,
        (mut pointers, scalars): (Pointers, [Bits; 2]),
        inputs: Vec<View<'a, u8>>,
    ) -> Result<Self> {
        let (problem, [a, b, _, (d, size)]) = (kernel.problem, kernel.problem.matrices());
        let bytes =
            |layout: Layout, size: usize| layout.extent().map_or(usize::MAX, |len| len * size);
        let saved =
            if let Preactivation::Saved(z) = problem.preactivation { bytes(z, size) } else { 0 };
        let sums = if let Bias::Gradient(_, len) = problem.bias { len * size } else { 0 };
        let amax = if problem.has_amax { size_of::<f32>() } else { 0 };
        let [d, saved, sums, amax] =
            [bytes(d, size), saved, sums, amax].map(|len| stream.alloc_zeroed(len));
        let outputs = [d?, saved?, sums?, amax?];
        let places =
            [&mut pointers.d, &mut pointers.preactivation, &mut pointers.bias, &mut pointers.amax];
        for (place, output) in places.into_iter().zip(&outputs).filter(|(_, it)| !it.is_empty()) {
            *place = Address(output.as_raw());
        }
        // The zeros of a k of 0, and some halves of a split, lie outside their views.
        let span = |view: View<'_, u8>, start: Address, (layout, size)| {
            let offset = start.0.checked_sub(view.as_raw())? as usize;
            Some(offset..offset + bytes(layout, size)).filter(|span| span.end <= view.len())
        };
        let copies = match span(inputs[0], pointers.a, a).zip(span(inputs[1], pointers.b, b)) {
            Some((a, b)) => copies(stream, [inputs[0].slice(a)?, inputs[1].slice(b)?])?,
            None => Vec::new(),
        };
        Ok(Self { handle, kernel, pointers, scalars, inputs, outputs, copies })
    }

    /// The time of each candidate that runs and agrees with the rest.
    #[inline]
    fn race(&mut self, stream: &Stream, candidates: &[Algorithm], tolerance: f64) -> Result<Timed> {
        let (mut ran, mut results, mut failure) = (Vec::new(), Vec::new(), None);
        for candidate in candidates {
            stream.fill(&mut self.outputs[0], 0)?;
            match self.run(stream, candidate, 0) {
                // cuBLASLt offers some algorithms that then fail. If one has taken the context down
                // with it, the wait reports that.
                Err(error) if error.status().is_some() => {
                    stream.synchronize()?;
                    log::debug!("an algorithm for {} is dropped: {error}", self.kernel.problem);
                    failure = Some(error);
                    continue;
                }
                result => result?,
            }
            results.push(sample(stream, self.outputs[0].view(), self.kernel.problem.types.d)?);
            ran.push(*candidate);
        }
        if let Some(error) = failure.filter(|_| ran.is_empty()) {
            return Err(error);
        }
        let mut timed = Timed::new();
        for (candidate, agrees) in ran.into_iter().zip(majority(&results, tolerance)) {
            match agrees {
                true => timed.push((candidate, self.time(stream, &candidate, 1)?)),
                false => log::warn!(
                    "an algorithm for {} disagrees with the others, and is dropped",
                    self.kernel.problem
                ),
            }
        }
        // A second pass, by when the device's clock has risen for the early candidates too. The
        // first found its inputs in the cache, so it only sets the length of this one.
        let quickest = timed.iter().map(|(_, time)| *time).min().unwrap_or(SAMPLE);
        let launches = (SAMPLE.div_duration_f32(quickest) as usize).clamp(1, MAX_LAUNCHES);
        for (candidate, time) in &mut timed {
            *time = self.time(stream, candidate, launches)?;
        }
        Ok(timed)
    }

    #[inline]
    fn time(
        &mut self,
        stream: &Stream,
        candidate: &Algorithm,
        launches: usize,
    ) -> Result<Duration> {
        let graph = stream.context().capture(|capture| {
            (0..launches).try_for_each(|turn| self.run(capture, candidate, turn))
        })?;
        // The first replay uploads the graph, and keeps the device busy while the next is queued.
        stream.replay(&graph)?;
        let start = stream.record_timed()?;
        stream.replay(&graph)?;
        Ok(stream.record_timed()?.elapsed_since(&start)? / launches as u32)
    }

    #[inline]
    fn run(&mut self, queue: &impl Enqueue, algorithm: &Algorithm, turn: usize) -> Result<()> {
        let (mut pointers, copy) = (self.pointers, self.copies.get(turn % (self.copies.len() + 1)));
        if let Some([a, b]) = copy {
            (pointers.a, pointers.b) = (Address(a.as_raw()), Address(b.as_raw()));
        }
        self.handle.await_factors(queue, self.kernel.problem.has_device_factors)?;
        let call = self.kernel.prepare(self.handle, algorithm, &self.scalars, &pointers)?;
        let mut accesses = vec![self.handle.resources.write_access()];
        accesses.extend(self.inputs.iter().map(View::read_access));
        accesses.extend(copy.into_iter().flatten().map(Buffer::read_access));
        accesses.extend(self.outputs.iter_mut().map(Buffer::write_access));
        // SAFETY: the operands are as planned, the scratch buffers are as large as what they
        // replace and fully aligned, and the search kept to this workspace.
        unsafe { queue.submit(&accesses, |stream| call.run(stream)) }?
    }
}

/// Enough that with the originals they are twice the size of the L2 cache, if there is room.
#[inline]
fn copies(stream: &Stream, inputs: [View<'_, u8>; 2]) -> Result<Vec<[Buffer<u8>; 2]>> {
    let cache = stream
        .context()
        .device()
        .attribute(CUdevice_attribute::CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE)?;
    let count = 2 * cache.unsigned_abs() as usize / (inputs[0].len() + inputs[1].len());
    let copy = |input: View<'_, u8>| {
        let mut copy = stream.alloc_zeroed(input.len())?;
        stream.copy(input, &mut copy).map(|()| copy)
    };
    let mut copies = Vec::new();
    for _ in 0..count.min(MAX_LAUNCHES - 1) {
        match copy(inputs[0]).and_then(|a| Ok([a, copy(inputs[1])?])) {
            Err(error) if error.kind() == ErrorKind::OutOfMemory => break,
            pair => copies.push(pair?),
        }
    }
    Ok(copies)
}
