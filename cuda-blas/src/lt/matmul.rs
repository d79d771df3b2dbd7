//! The operands of one fused product.

use std::fmt;
use std::marker::PhantomData;

use cuda_driver::{View, ViewMut};

use super::job::{Extra, Job, bytes, bytes_mut};
use super::problem::{Activation, Addend, Bias};
use super::scales::Scales;
use crate::types::{Element, EpilogueInput, Fp8, HasDataType, MatmulInput, bits};
use crate::view::{Address, Matrix, MatrixMut};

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
/// let (stream, blas) = (ctx.stream()?, Blas::new(&ctx)?);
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
    pub(crate) job: Job<'a>,
    types: PhantomData<(A, B, D)>,
}

impl<'a, A: MatmulInput<B, D>, B: Element, D: Element> Matmul<'a, A, B, D> {
    /// `d = a * b`.
    pub fn new(a: Matrix<'a, A>, b: Matrix<'a, B>, d: MatrixMut<'a, D>) -> Self {
        let job = Job::new((a, b, d), A::Addend::CUDA_DATA_TYPE, A::Scalar::CUDA_DATA_TYPE);
        Self { job, types: PhantomData }
    }

    /// Multiplies the product by `alpha`.
    pub fn alpha(mut self, alpha: A::Scalar) -> Self {
        self.job.scalars[0] = bits(alpha);
        self
    }

    /// Adds `beta * c`, where `c` has the shape of `d` and is row-major if `d` is.
    #[doc(alias = "residual")]
    pub fn plus(mut self, beta: A::Scalar, c: Matrix<'a, A::Addend>) -> Self {
        (self.job.scalars[1], self.job.problem.addend) = (bits(beta), Addend::Separate(c.layout()));
        (self.job.c, self.job.pointers.c) = (Some(bytes(c.owner)), c.grid.address);
        self
    }

    /// Adds `beta` times what `d` holds, in place of any `c`.
    pub fn accumulate(mut self, beta: A::Scalar) -> Self
    where
        A: MatmulInput<B, D, Addend = D>,
    {
        (self.job.scalars[1], self.job.problem.addend) = (bits(beta), Addend::InPlace);
        (self.job.c, self.job.pointers.c) = (None, Address::NULL);
        self
    }

    /// Takes `alpha` and `beta` from the device when the work runs, in place of any numbers. Each is
    /// one element. `beta` multiplies the `c` of [`plus`](Self::plus), or else what `d` holds.
    #[doc(alias = "CUBLASLT_POINTER_MODE_DEVICE")]
    pub fn device_factors(
        mut self,
        alpha: impl Into<View<'a, A::Scalar>>,
        beta: impl Into<View<'a, A::Scalar>>,
    ) -> Self
    where
        A: MatmulInput<B, D, Addend = D>,
    {
        if self.job.problem.addend == Addend::None {
            self.job.problem.addend = Addend::InPlace;
        }
        self.job.set_device_factors([alpha.into(), beta.into()]);
        self
    }
}

// The bounds below are on each method and not on the `impl`, since only then does rustc print their
// `on_unimplemented` advice.
impl<'a, A: MatmulInput<B, D>, B: Element, D: Element> Matmul<'a, A, B, D> {
    /// Adds `bias` to every row of a row-major `d`. It has an element for each column.
    pub fn bias(self, bias: impl Into<View<'a, A::Bias>>) -> Self
    where
        A: EpilogueInput<B, D>,
    {
        self.with_bias(Bias::Row, bias.into())
    }

    /// Adds `bias` to every column of a column-major `d`. It has an element for each row.
    pub fn column_bias(self, bias: impl Into<View<'a, A::Bias>>) -> Self
    where
        A: EpilogueInput<B, D>,
    {
        self.with_bias(Bias::Column, bias.into())
    }

    fn with_bias<T: Element>(mut self, shape: fn(usize) -> Bias, bias: View<'a, T>) -> Self {
        self.job.problem.bias = shape(bias.len());
        (self.job.bias, self.job.pointers.bias) = (Extra::input(bias), Address(bias.as_raw()));
        self
    }

    /// Applies `activation` to the sum.
    pub fn activation(mut self, activation: Activation) -> Self
    where
        A: EpilogueInput<B, D>,
    {
        self.job.problem.activation = Some(activation);
        self
    }
}

/// FP8 needs compute capability 8.9 and cuBLAS 12.1.3, or 9.0 and cuBLAS 11.11. Offsets and lines
/// are multiples of 16 bytes, and so are the offsets of the scales from cuBLAS 12.9 to 13.2.0.
/// Except at compute capability 10 and 11, `a` must be row-major and `b` column-major.
impl<'a, A: MatmulInput<B, D>, B: Element, D: Element> Matmul<'a, A, B, D> {
    /// Multiplies `a` and `b` by numbers on the device, which undoes their quantisation. A buffer or
    /// a view of one element scales the whole input, and [`Scales`] has those for rows and blocks.
    pub fn scales(mut self, a: impl Into<Scales<'a>>, b: impl Into<Scales<'a>>) -> Self
    where
        A: Fp8,
    {
        let job = &mut self.job;
        for (index, (scales, input)) in
            [(a.into(), job.problem.a), (b.into(), job.problem.b)].into_iter().enumerate()
        {
            job.problem.scaling[index] = scales.scaling();
            job.pointers.scales[index] = job.or_defer(scales.address(input, index == 1));
            job.scales[index] = Some(bytes(scales.owner()));
        }
        self
    }

    /// Multiplies the result by a number on the device, just before it is rounded to FP8.
    pub fn output_scale(mut self, d: impl Into<View<'a, f32>>) -> Self
    where
        D: Fp8,
    {
        let (job, d) = (&mut self.job, d.into());
        job.pointers.scales[2] = job.or_defer(Address::of_scalar(d));
        (job.problem.has_output_scale, job.scales[2]) = (true, Some(bytes(d)));
        self
    }

    /// Stores the largest magnitude of the result before the output scale is applied. Use it to
    /// choose the scale of the next run.
    pub fn amax(mut self, amax: impl Into<ViewMut<'a, f32>>) -> Self
    where
        D: Fp8,
    {
        let (job, amax) = (&mut self.job, amax.into());
        job.pointers.amax = job.or_defer(Address::of_scalar(amax.view()));
        (job.problem.has_amax, job.amax) = (true, Some(bytes_mut(amax)));
        self
    }

    /// Keeps partial sums in the tensor cores' own precision, which is faster and less exact.
    pub fn fast_accumulation(mut self, enabled: bool) -> Self
    where
        A: Fp8,
    {
        self.job.problem.fast_accumulation = enabled;
        self
    }
}

impl<A, B, D> fmt::Debug for Matmul<'_, A, B, D> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Matmul({})", self.job.problem)
    }
}
