//! The operands of one fused product.

use std::fmt;

use cuda_driver::{Access, View, ViewMut};

use super::parts::{Extra, Parts, bytes, bytes_mut, read};
use super::problem::{Addend, Bias, Pointers, Preactivation, Problem, Types, is_fp8};
use super::scales::{Scales, Scaling};
use crate::element::sealed::Element as _;
use crate::element::{Bits, bits};
use crate::scalar::single;
use crate::view::Address;
use crate::{Element, EpilogueInput, Fp8, MatmulInput, Matrix, MatrixMut, Result};

/// A function that a [`Matmul`] applies to each element last.
///
/// See NVIDIA's [`cublasLtEpilogue_t`](https://docs.nvidia.com/cuda/cublas/index.html#cublasltepilogue-t).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Activation {
    /// `max(x, 0)`.
    Relu,
    /// GELU in its tanh approximation, as GPT-2 uses it.
    Gelu,
}

/// `d = activation(alpha * a * b + beta * c + bias)`, for [`Blas::matmul`](crate::Blas::matmul).
///
/// It only borrows its operands, so make one for each run. [`MatmulInput`] lists the types.
/// Layouts and batches are as for [`Blas::gemm`](crate::Blas::gemm). It runs as
/// [`cublasLtMatmul`](https://docs.nvidia.com/cuda/cublas/index.html#cublasltmatmul).
///
/// ```
/// use cuda_blas::{Activation, AsMatrix, AsMatrixMut, Blas, Matmul};
///
/// let ctx = cuda_driver::Context::new(0)?;
/// let (stream, mut blas) = (ctx.stream()?, Blas::new(&ctx)?);
/// let x = stream.upload(&[1.0_f32, 2.0])?;
/// let weights = stream.upload(&[1.0_f32, 1.0, -1.0, -1.0])?;
/// let bias = stream.upload(&[0.5_f32, 0.5])?;
/// let mut y = stream.alloc_zeroed::<f32>(2)?;
///
/// let layer = Matmul::new(x.matrix(1, 2)?, weights.matrix(2, 2)?.t(), y.matrix_mut(1, 2)?)
///     .bias(&bias)
///     .activation(Activation::Relu);
/// blas.matmul(&stream, layer)?;
/// assert_eq!(stream.download(&y)?, [3.5, 0.0]);
/// # Ok::<(), cuda_blas::Error>(())
/// ```
#[must_use = "it does nothing until Blas::matmul runs it"]
pub struct Matmul<'a, A, B = A, D = A> {
    a: Matrix<'a, A>,
    b: Matrix<'a, B>,
    d: MatrixMut<'a, D>,
    pub(super) alpha: Bits,
    pub(super) beta: Bits,
    /// An `alpha` and a `beta` on the device, which replace those two.
    factors: Option<[View<'a, u8>; 2]>,
    addend: Addend,
    c: Extra<'a>,
    pub(super) bias_shape: Bias,
    /// The bias, or its gradient.
    pub(super) bias: Extra<'a>,
    activation: Option<Activation>,
    pub(super) preactivation_shape: Preactivation,
    pub(super) preactivation: Extra<'a>,
    /// The FP8 scales of `a` and `b`.
    scales: Option<[Scales<'a>; 2]>,
    output_scale: Option<View<'a, f32>>,
    amax: Option<ViewMut<'a, f32>>,
    fast_accumulation: bool,
}

impl<'a, A: MatmulInput<B, D>, B: Element, D: Element> Matmul<'a, A, B, D> {
    /// `d = a * b`.
    #[inline]
    pub fn new(a: Matrix<'a, A>, b: Matrix<'a, B>, d: MatrixMut<'a, D>) -> Self {
        Self {
            a,
            b,
            d,
            alpha: A::unit_scalar_bits(),
            beta: 0,
            factors: None,
            addend: Addend::None,
            c: Extra::NONE,
            bias_shape: Bias::None,
            bias: Extra::NONE,
            activation: None,
            preactivation_shape: Preactivation::None,
            preactivation: Extra::NONE,
            scales: None,
            output_scale: None,
            amax: None,
            fast_accumulation: false,
        }
    }

    /// Multiplies the product by `alpha`.
    #[inline]
    pub fn alpha(self, alpha: A::Scalar) -> Self {
        Self { alpha: bits(alpha), ..self }
    }

    /// Adds `beta * c`, where `c` has the shape of `d` and is row-major if `d` is.
    #[doc(alias = "residual")]
    #[inline]
    pub fn plus(self, beta: A::Scalar, c: Matrix<'a, A::Addend>) -> Self {
        let (addend, c) = (Addend::Separate(c.layout()), Extra::input(c.owner, c.as_raw()));
        Self { beta: bits(beta), addend, c, ..self }
    }

    /// Adds `beta` times what `d` holds, in place of any `c`.
    #[inline]
    pub fn accumulate(self, beta: A::Scalar) -> Self
    where
        A: MatmulInput<B, D, Addend = D>,
    {
        Self { beta: bits(beta), addend: Addend::InPlace, c: Extra::NONE, ..self }
    }

    /// Takes `alpha` and `beta` from the device when the work runs, in place of any numbers. Each is
    /// one element. `beta` multiplies the `c` of [`plus`](Self::plus), or else what `d` holds.
    #[doc(alias = "CUBLASLT_POINTER_MODE_DEVICE")]
    #[inline]
    pub fn device_factors(
        self,
        alpha: impl Into<View<'a, A::Scalar>>,
        beta: impl Into<View<'a, A::Scalar>>,
    ) -> Self
    where
        A: MatmulInput<B, D, Addend = D>,
    {
        let addend = if self.addend == Addend::None { Addend::InPlace } else { self.addend };
        Self { factors: Some([bytes(alpha.into()), bytes(beta.into())]), addend, ..self }
    }

    #[inline(always)]
    pub(super) fn problem(&self) -> Problem {
        let (c, scalar) = (A::Addend::CUDA_DATA_TYPE, A::Scalar::CUDA_DATA_TYPE);
        Problem {
            types: Types {
                a: A::CUDA_DATA_TYPE,
                b: B::CUDA_DATA_TYPE,
                c,
                d: D::CUDA_DATA_TYPE,
                scalar,
                compute: A::CUBLAS_COMPUTE,
            },
            a: self.a.layout(),
            b: self.b.layout(),
            d: self.d.layout(),
            conjugates: [false; 2],
            addend: self.addend,
            bias: self.bias_shape,
            activation: self.activation,
            preactivation: self.preactivation_shape,
            has_device_factors: self.factors.is_some(),
            scaling: self.scales.map_or([Scaling::None; 2], |scales| scales.map(Scales::scaling)),
            has_output_scale: self.output_scale.is_some(),
            has_amax: self.amax.is_some(),
            fast_accumulation: self.fast_accumulation,
        }
    }

    #[inline(always)]
    pub(super) fn pointers(&self) -> Result<Pointers> {
        let optional = |view: Option<View<'_, f32>>| view.map_or(Ok(Address::NULL), single);
        let factor = |view: View<'_, u8>| single(view.cast::<A::Scalar>()?);
        let mut pointers = Pointers {
            a: self.a.grid.address,
            b: self.b.grid.address,
            c: self.c.address,
            d: self.d.grid.address,
            bias: self.bias.address,
            preactivation: self.preactivation.address,
            factors: match self.factors {
                Some([alpha, beta]) => [factor(alpha)?, factor(beta)?],
                None => [Address::NULL; 2],
            },
            scales: [Address::NULL; 3],
            amax: Address::NULL,
        };
        if is_fp8(A::CUDA_DATA_TYPE) {
            if let Some([a, b]) = self.scales {
                pointers.scales[0] = a.address(self.a.layout(), false)?;
                pointers.scales[1] = b.address(self.b.layout(), true)?;
            }
            pointers.scales[2] = optional(self.output_scale)?;
            pointers.amax = optional(self.amax.as_ref().map(ViewMut::view))?;
        }
        Ok(pointers)
    }

    /// `a` and `b`.
    #[inline]
    fn inputs(&self) -> [View<'a, u8>; 2] {
        [bytes(self.a.owner), bytes(self.b.owner)]
    }

    /// All that it reads, with `a` and `b` first.
    pub(super) fn reads(&self) -> Vec<View<'a, u8>> {
        let extras = [&self.c, &self.bias, &self.preactivation].map(|extra| extra.input);
        let scales = self.scales.into_iter().flatten().map(Scales::owner).chain(self.output_scale);
        let factors = self.factors.into_iter().flatten();
        let views = self.inputs().into_iter().chain(extras.into_iter().flatten()).chain(factors);
        views.chain(scales.map(bytes)).collect()
    }

    /// Declares `a`, `b`, `d`, `c` and the bias, in that order after `first`.
    #[inline(always)]
    pub(super) fn usual_accesses<'s>(&'s mut self, first: Access<'s>) -> [Access<'s>; 6] {
        let (a, b, c) = (self.a.read_access(), self.b.read_access(), read(self.c.input));
        [first, a, b, self.d.write_access(), c, self.bias.access()]
    }

    #[inline(always)]
    pub(super) fn into_parts(self, pointers: Pointers) -> Parts<'a> {
        let scale = |index: usize| self.scales.map(|scales| scales[index].owner());
        Parts {
            scales: [scale(0), scale(1), self.output_scale],
            pointers,
            scalars: [self.alpha, self.beta],
            factors: self.factors,
            inputs: self.inputs(),
            c: self.c,
            bias: self.bias,
            preactivation: self.preactivation,
            d: bytes_mut(self.d.owner),
            amax: self.amax,
        }
    }
}

// The bounds below are on each method and not on the `impl`, since only then does rustc print their
// `on_unimplemented` advice.
impl<'a, A: MatmulInput<B, D>, B: Element, D: Element> Matmul<'a, A, B, D> {
    /// Adds `bias` to every row of a row-major `d`. It has an element for each column.
    #[inline]
    pub fn bias(self, bias: impl Into<View<'a, A::Bias>>) -> Self
    where
        A: EpilogueInput<B, D>,
    {
        self.with_bias(Bias::Row, bias.into())
    }

    /// Adds `bias` to every column of a column-major `d`. It has an element for each row.
    #[inline]
    pub fn column_bias(self, bias: impl Into<View<'a, A::Bias>>) -> Self
    where
        A: EpilogueInput<B, D>,
    {
        self.with_bias(Bias::Column, bias.into())
    }

    #[inline]
    fn with_bias<T: Element>(self, shape: fn(usize) -> Bias, bias: View<'a, T>) -> Self {
        let bias_shape = shape(bias.len());
        Self { bias_shape, bias: Extra::input(bias, bias.as_raw()), ..self }
    }

    /// Applies `activation` to the sum.
    #[inline]
    pub fn activation(self, activation: Activation) -> Self
    where
        A: EpilogueInput<B, D>,
    {
        Self { activation: Some(activation), ..self }
    }
}

/// FP8 needs compute capability 8.9 and cuBLAS 12.1.3, or 9.0 and cuBLAS 11.11. Offsets and lines
/// are multiples of 16 bytes, and so are the offsets of the scales from cuBLAS 12.9 to 13.2.0.
/// Except at compute capability 10 and 11, `a` must be row-major and `b` column-major.
impl<'a, A: MatmulInput<B, D>, B: Element, D: Element> Matmul<'a, A, B, D> {
    /// Multiplies `a` and `b` each by a number on the device, which undoes their quantisation.
    #[inline]
    pub fn input_scales(self, a: impl Into<View<'a, f32>>, b: impl Into<View<'a, f32>>) -> Self
    where
        A: Fp8,
    {
        self.scales(Scales::Tensor(a.into()), Scales::Tensor(b.into()))
    }

    /// As [`input_scales`](Self::input_scales), where a scale may cover a row or a block.
    #[inline]
    pub fn scales(self, a: Scales<'a>, b: Scales<'a>) -> Self
    where
        A: Fp8,
    {
        Self { scales: Some([a, b]), ..self }
    }

    /// Multiplies the result by a number on the device, just before it is rounded to FP8.
    #[inline]
    pub fn output_scale(self, d: impl Into<View<'a, f32>>) -> Self
    where
        D: Fp8,
    {
        Self { output_scale: Some(d.into()), ..self }
    }

    /// Stores the largest magnitude of the result before the output scale is applied. Use it to
    /// choose the scale of the next run.
    #[inline]
    pub fn amax(self, amax: impl Into<ViewMut<'a, f32>>) -> Self
    where
        D: Fp8,
    {
        Self { amax: Some(amax.into()), ..self }
    }

    /// Keeps partial sums in the tensor cores' own precision, which is faster and less exact.
    #[inline]
    pub fn fast_accumulation(self, enabled: bool) -> Self
    where
        A: Fp8,
    {
        Self { fast_accumulation: enabled, ..self }
    }
}

impl<A: MatmulInput<B, D>, B: Element, D: Element> fmt::Debug for Matmul<'_, A, B, D> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Matmul({})", self.problem())
    }
}
