//! The matrices of a GEMM benchmark, which both of its sides use, and the check of their results.

use std::cell::{Cell, RefCell};
use std::rc::Rc;

use cuda_safe::blas::F8E4M3;
use cuda_safe::bytemuck::Pod;
use cuda_safe::driver::{Buffer, Stream, View};
use cuda_safe::half::{bf16, f16};
use cuda_safe::sys::cublas::{cublasComputeType_t, cudaDataType};

use super::data::{Random, check_near};
use super::differences::{Comparer, Differences};
use super::kernels::Shape;
use super::raw::{GemmEx, LtMatmul, Problem, RawGemm};
use super::{Gpu, Result, Timer, Work};

/// This many elements of cuBLAS's product are checked against the host's.
const SAMPLED_ELEMENTS: usize = 512;

pub(crate) trait Number: Pod {
    const RAW: cudaDataType;

    fn nearest(value: f32) -> Self;

    fn widen(self) -> f32;
}

macro_rules! numbers {
    ($($type:ty: $raw:ident, $nearest:expr, $widen:expr;)*) => {$(
        impl Number for $type {
            const RAW: cudaDataType = cudaDataType::$raw;

            fn nearest(value: f32) -> Self {
                $nearest(value)
            }

            fn widen(self) -> f32 {
                $widen(self)
            }
        }
    )*};
}

numbers! {
    f32: CUDA_R_32F, f32::from, f32::from;
    f16: CUDA_R_16F, f16::from_f32, f16::to_f32;
    bf16: CUDA_R_16BF, bf16::from_f32, bf16::to_f32;
    F8E4M3: CUDA_R_8F_E4M3, F8E4M3::from_f32, F8E4M3::to_f32;
}

/// `c = a * b`, all row-major, with inputs of `I` and an output of `O`.
pub(crate) struct Product<I, O> {
    stream: Stream,
    pub(super) shape: Shape,
    b_transposed: bool,
    /// The error allowed in an element of `c`, over the square root of `k`.
    tolerance: f64,
    /// Runs take turns among this many `a`s and `b`s, so that none finds its inputs in the cache.
    pub(super) copies: usize,
    values: [Random<I>; 2],
    inputs: [Buffer<I>; 2],
    output: RefCell<Buffer<O>>,
    reference: Reference<O>,
}

/// cuBLAS's product, with which every element of an output is compared.
struct Reference<O> {
    gemm: Box<dyn RawGemm>,
    output: RefCell<Buffer<O>>,
    /// Whose product `output` holds.
    copy: Cell<Option<usize>>,
    comparer: Comparer,
}

impl<I: Number, O: Number> Product<I, O> {
    pub(crate) fn new(
        gpu: &Gpu,
        shape: Shape,
        b_transposed: bool,
        tolerance: f64,
    ) -> Result<Rc<Self>> {
        let (Shape { m, n, k }, stream) = (shape, gpu.stream.clone());
        let copies = gpu.uncached_bytes.div_ceil((m + n) * k * size_of::<I>());
        let values = [(1, m), (2, n)]
            .map(|(seed, size)| Random::converted(seed, copies * size * k, I::nearest));
        let inputs = [values[0].upload(&stream)?, values[1].upload(&stream)?];
        let output = RefCell::new(stream.alloc_zeroed(m * n)?);
        let compute = cublasComputeType_t::CUBLAS_COMPUTE_32F;
        let problem = Problem { shape, b_transposed, input: I::RAW, output: O::RAW, compute };
        let reference = Reference {
            // Only cuBLASLt multiplies FP8.
            gemm: match size_of::<I>() {
                1 => Box::new(LtMatmul::new(&stream, problem)?),
                _ => Box::new(GemmEx::new(&stream, problem)?),
            },
            output: RefCell::new(stream.alloc_zeroed(m * n)?),
            copy: Cell::new(None),
            comparer: Comparer::new(stream.context())?,
        };
        let product = Self {
            stream,
            shape,
            b_transposed,
            tolerance,
            copies,
            values,
            inputs,
            output,
            reference,
        };
        product.check_reference()?;
        Ok(Rc::new(product))
    }

    pub(super) fn work(&self, products: usize) -> Work {
        Work::Flop(products * 2 * self.shape.m * self.shape.n * self.shape.k)
    }

    pub(super) fn problem(&self, compute: cublasComputeType_t) -> Problem {
        let Self { shape, b_transposed, .. } = *self;
        Problem { shape, b_transposed, input: I::RAW, output: O::RAW, compute }
    }

    /// Lends the output, and the inputs of this copy.
    pub(super) fn with<R>(
        &self,
        copy: usize,
        work: impl FnOnce([View<'_, I>; 2], &mut Buffer<O>) -> Result<R>,
    ) -> Result<R> {
        let (Shape { m, n, k }, [a, b]) = (self.shape, &self.inputs);
        let range = |size: usize| copy * size * k..(copy + 1) * size * k;
        work([a.slice(range(m))?, b.slice(range(n))?], &mut self.output.borrow_mut())
    }

    /// Makes a timer of `multiply` that checks its whole output: now, and after each timing.
    pub(crate) fn timer(
        self: &Rc<Self>,
        mut multiply: impl FnMut(&Stream, [View<'_, I>; 2], &mut Buffer<O>) -> Result + 'static,
    ) -> Result<Timer> {
        let last_copy = Rc::new(Cell::new(self.copies - 1));
        let (product, copy) = (self.clone(), last_copy.clone());
        let timer = Timer::on(&self.stream, self.work(1), move |stream| {
            copy.set((copy.get() + 1) % product.copies);
            product.with(copy.get(), |inputs, output| multiply(stream, inputs, output))
        });
        self.checked(timer, move || last_copy.get())
    }

    /// The same, where a run is the replay of a graph that multiplies each copy once.
    pub(super) fn graph_timer(
        self: &Rc<Self>,
        mut multiply: impl FnMut(&Stream, [View<'_, I>; 2], &mut Buffer<O>) -> Result + 'static,
    ) -> Result<Timer> {
        let (graph, recorded) = self.stream.capture(&self.stream.context().graph_pool(), || {
            Ok((0..self.copies).try_for_each(|copy| {
                self.with(copy, |inputs, output| multiply(&self.stream, inputs, output))
            }))
        })?;
        recorded?;
        let replay = move |stream: &Stream| Ok(stream.replay(&graph)?);
        let timer = Timer::on(&self.stream, self.work(self.copies), replay).keeping(multiply);
        let last_copy = self.copies - 1;
        self.checked(timer, move || last_copy)
    }

    /// `gemm` was made for this product's [`problem`](Self::problem) and stream.
    pub(super) fn raw_timer(self: &Rc<Self>, gemm: impl RawGemm + 'static) -> Result<Timer> {
        // SAFETY: these are the problem's matrices, and they are used on one stream.
        self.timer(move |_, [a, b], c| unsafe { gemm.run([a.as_raw(), b.as_raw(), c.as_raw()]) })
    }

    /// `last_copy` tells whose product the latest run of `timer` left in the output.
    fn checked(
        self: &Rc<Self>,
        mut timer: Timer,
        last_copy: impl Fn() -> usize + 'static,
    ) -> Result<Timer> {
        let product = self.clone();
        let mut checked = Timer::new(timer.work, move |runs| {
            // The other side's right result would hide an element that this side never writes.
            product.stream.fill(&mut *product.output.borrow_mut(), O::nearest(f32::NAN))?;
            let time = timer.time(runs)?;
            product.check_output(last_copy())?;
            Ok(time)
        });
        checked.time(1)?;
        Ok(checked)
    }

    /// Compares every element of the output with cuBLAS's product of this copy.
    fn check_output(&self, copy: usize) -> Result {
        self.make_reference(copy)?;
        let (got, expected) = (self.output.borrow(), self.reference.output.borrow());
        // Both are allowed their error, and the two may point in opposite directions.
        let tolerance = 2.0 * self.allowed_error() as f32;
        let Some(Differences { count, first_index }) =
            self.reference.comparer.differences(&self.stream, [&got, &expected], tolerance)?
        else {
            return Ok(());
        };
        let (row, column) = (first_index / self.shape.n, first_index % self.shape.n);
        Err(format!(
            "wrong result: {count} of {} elements differ from cuBLAS's. The first, in row {row} \
             and column {column}, is {}, where cuBLAS has {} and the host {:.4}",
            got.len(),
            self.element(&got, first_index)?,
            self.element(&expected, first_index)?,
            self.on_host(copy, first_index),
        )
        .into())
    }

    /// Compares a sample of cuBLAS's product, from all over the matrix, with the host's.
    fn check_reference(&self) -> Result {
        self.make_reference(0)?;
        let (reference, mut random) = (self.reference.output.borrow(), fastrand::Rng::with_seed(0));
        for _ in 0..SAMPLED_ELEMENTS.min(reference.len()) {
            let index = random.usize(..reference.len());
            let (got, expected) = (self.element(&reference, index)?, self.on_host(0, index));
            check_near(index, got, expected, self.allowed_error())
                .map_err(|error| format!("cuBLAS gave a {error}"))?;
        }
        Ok(())
    }

    fn make_reference(&self, copy: usize) -> Result {
        let Reference { gemm, output, copy: held, .. } = &self.reference;
        if held.get() != Some(copy) {
            let c = output.borrow().as_raw();
            // SAFETY: these are the problem's matrices, and they are used on one stream.
            self.with(copy, |[a, b], _| unsafe { gemm.run([a.as_raw(), b.as_raw(), c]) })?;
            held.set(Some(copy));
        }
        Ok(())
    }

    fn allowed_error(&self) -> f64 {
        self.tolerance * (self.shape.k as f64).sqrt()
    }

    fn element(&self, matrix: &Buffer<O>, index: usize) -> Result<f32> {
        Ok(self.stream.download(matrix.slice(index..index + 1)?)?[0].widen())
    }

    /// An element of this copy's product, in `f64`.
    fn on_host(&self, copy: usize, index: usize) -> f64 {
        let (Shape { m, n, k }, [a, b]) = (self.shape, &self.values);
        let (row, column) = (index / n, index % n);
        let term = |step: usize| {
            let in_b = if self.b_transposed { column * k + step } else { step * n + column };
            let (a, b) = (a.at((copy * m + row) * k + step), b.at(copy * n * k + in_b));
            f64::from(a.widen()) * f64::from(b.widen())
        };
        (0..k).map(term).sum()
    }
}
