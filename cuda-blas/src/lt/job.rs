//! One run of a product, with its types erased.

use bytemuck::Pod;
use cuda_driver::internal::Access;
use cuda_driver::{Error, Result, View, ViewMut};
use cuda_sys::cublas::cudaDataType_t as DataType;

use super::problem::{Addend, Pointers, Problem, Types};
use crate::types::{Bits, Element, bits, one};
use crate::view::{Address, Factor, Matrix, MatrixMut};

/// What a [`Matmul`](crate::Matmul) or a `gemm` asks for. The views keep the buffers borrowed and
/// declare accesses to them; `problem` and `pointers` say where the elements are.
pub(crate) struct Job<'a> {
    pub(super) problem: Problem,
    pub(super) pointers: Pointers,
    /// `alpha` and `beta`, unless they are on the device.
    pub(super) scalars: [Bits; 2],
    /// `alpha` and `beta`, if they are on the device.
    pub(super) factors: [Option<View<'a, u8>>; 2],
    /// `a` and `b`.
    pub(super) inputs: [View<'a, u8>; 2],
    pub(super) c: Option<View<'a, u8>>,
    pub(super) d: ViewMut<'a, u8>,
    /// The bias, or its gradient.
    pub(super) bias: Extra<'a>,
    pub(super) preactivation: Extra<'a>,
    /// The FP8 scales of `a`, `b` and `d`.
    pub(super) scales: [Option<View<'a, u8>>; 3],
    pub(super) amax: Option<ViewMut<'a, u8>>,
    /// What was wrong with an operand. A builder's methods cannot fail, so the run reports it.
    error: Option<Error>,
}

impl<'a> Job<'a> {
    /// `d = a * b`. `addend` and `scalar` are the types of any `c`, and of `alpha` and `beta`.
    pub(super) fn new<A: Element, B: Element, D: Element>(
        (a, b, d): (Matrix<'a, A>, Matrix<'a, B>, MatrixMut<'a, D>),
        addend: DataType,
        scalar: DataType,
    ) -> Self {
        let types = Types {
            a: A::CUDA_DATA_TYPE,
            b: B::CUDA_DATA_TYPE,
            c: addend,
            d: D::CUDA_DATA_TYPE,
            scalar,
        };
        let addresses = Pointers { a: a.grid.address, b: b.grid.address, ..Pointers::default() };
        Self {
            problem: Problem::new(types, a.grid, b.grid, d.layout()),
            pointers: Pointers { d: d.grid.address, ..addresses },
            scalars: [one(scalar), 0],
            factors: [None; 2],
            inputs: [bytes(a.owner), bytes(b.owner)],
            c: None,
            d: bytes_mut(d.owner),
            bias: Extra::default(),
            preactivation: Extra::default(),
            scales: [None; 3],
            amax: None,
            error: None,
        }
    }

    /// A `gemm` that runs as a plan, because cuBLAS's own GEMM could meet a defect.
    pub(crate) fn of_gemm<I: Element, O: Element, F: Element>(
        factors: [Factor<'a, F>; 2],
        a: Matrix<'a, I>,
        b: Matrix<'a, I>,
        c: MatrixMut<'a, O>,
    ) -> Self {
        let mut job = Self::new((a, b, c), O::CUDA_DATA_TYPE, F::CUDA_DATA_TYPE);
        job.problem.addend = Addend::InPlace;
        job.scalars = factors.each_ref().map(|factor| factor.on_host().map_or(0, bits));
        if let [Factor::Device(alpha, _), Factor::Device(beta, _)] = factors {
            job.set_device_factors([alpha, beta]);
        }
        job
    }

    pub(super) fn set_device_factors<F: Element>(&mut self, factors: [View<'a, F>; 2]) {
        self.problem.has_device_factors = true;
        self.pointers.factors = factors.map(|factor| self.or_defer(Address::of_scalar(factor)));
        self.factors = factors.map(|factor| Some(bytes(factor)));
    }

    /// The address, or else null, with the error kept for [`check`](Self::check).
    pub(super) fn or_defer(&mut self, address: Result<Address>) -> Address {
        address.unwrap_or_else(|error| {
            self.error.get_or_insert(error);
            Address::NULL
        })
    }

    pub(crate) fn check(&self) -> Result<()> {
        self.error.clone().map_or(Ok(()), Err)
    }

    /// All that it reads.
    pub(super) fn reads(&self) -> impl Iterator<Item = View<'a, u8>> + use<'a> {
        let others = [self.c, self.bias.input, self.preactivation.input];
        let optional = others.into_iter().chain(self.factors).chain(self.scales);
        self.inputs.into_iter().chain(optional.flatten())
    }

    /// Declares all that it touches, and `scratch`.
    #[rustfmt::skip]
    pub(super) fn accesses<'s>(&'s mut self, scratch: Access<'s>) -> [Access<'s>; 13] {
        let [a, b] = self.inputs.map(|input| input.read_access());
        let ([alpha, beta], [a_scale, b_scale, d_scale]) = (self.factors.map(read), self.scales.map(read));
        [
            a, b, read(self.c), self.d.write_access(), self.bias.access(),
            self.preactivation.access(), alpha, beta, a_scale, b_scale, d_scale,
            self.amax.as_mut().map_or(Access::none(), ViewMut::write_access), scratch,
        ]
    }
}

/// An optional operand that is read or written, and not both.
#[derive(Default)]
pub(super) struct Extra<'a> {
    pub(super) input: Option<View<'a, u8>>,
    pub(super) output: Option<ViewMut<'a, u8>>,
}

impl<'a> Extra<'a> {
    pub(super) fn input<T: Pod>(view: View<'a, T>) -> Self {
        Self { input: Some(bytes(view)), output: None }
    }

    pub(super) fn output<T: Pod>(view: ViewMut<'a, T>) -> Self {
        Self { input: None, output: Some(bytes_mut(view)) }
    }

    fn access(&mut self) -> Access<'_> {
        self.output.as_mut().map_or(read(self.input), ViewMut::write_access)
    }
}

pub(super) fn bytes<T: Pod>(view: View<'_, T>) -> View<'_, u8> {
    view.cast().expect("any view is a whole number of bytes")
}

pub(super) fn bytes_mut<T: Pod>(view: ViewMut<'_, T>) -> ViewMut<'_, u8> {
    view.cast().expect("any view is a whole number of bytes")
}

pub(super) fn read(view: Option<View<'_, u8>>) -> Access<'_> {
    view.map_or(Access::none(), |view| view.read_access())
}
