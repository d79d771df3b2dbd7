//! What a [`Matmul`] saves for the backward pass, and what it computes in that pass.

use cuda_driver::ViewMut;

use super::job::Extra;
use super::matmul::Matmul;
use super::problem::{Activation, Bias, Preactivation, Summed};
use crate::types::{Element, EpilogueInput};
use crate::view::{Address, Matrix, MatrixMut};

/// These are not for FP8. cuBLASLt fuses them where it can, and otherwise a kernel of this crate
/// follows the product. That is always so for ReLU, of whose input cuBLASLt keeps only a bit mask.
///
/// ```
/// use cuda_blas::{Activation::Relu, AsMatrix, AsMatrixMut, Blas, Matmul};
///
/// let ctx = cuda_driver::Context::new(0)?;
/// let (stream, blas) = (ctx.stream()?, Blas::new(&ctx)?);
/// let (x, w) = (stream.upload(&[3.0_f32])?, stream.upload(&[1.0_f32, -1.0])?);
/// let (x, w) = (x.matrix(1, 1)?, w.matrix(1, 2)?);
/// let (mut y, mut z) = (stream.alloc_zeroed::<f32>(2)?, stream.alloc_zeroed::<f32>(2)?);
///
/// let forward = Matmul::new(x, w, y.matrix_mut(1, 2)?).activation(Relu);
/// blas.matmul(&stream, forward.save_preactivation(z.matrix_mut(1, 2)?))?;
/// assert_eq!(stream.download(&z)?, [3.0, -3.0]);
/// let backward = Matmul::new(x, w, y.matrix_mut(1, 2)?).alpha(2.0);
/// blas.matmul(&stream, backward.activation_gradient(Relu, z.matrix(1, 2)?))?;
/// assert_eq!(stream.download(&y)?, [6.0, 0.0]);
/// # Ok::<(), cuda_blas::Error>(())
/// ```
impl<'a, A: EpilogueInput<B, D, Bias = D>, B: Element, D: Element> Matmul<'a, A, B, D> {
    /// Stores the input of the activation in `z`, which has the shape, order and batch of `d`.
    /// cuBLASLt can if the strides of `z` are multiples of 8.
    #[doc(alias = "GELU_AUX", alias = "RELU_AUX")]
    pub fn save_preactivation(mut self, z: MatrixMut<'a, D>) -> Self {
        self.job.problem.preactivation = Preactivation::Saved(z.layout());
        (self.job.pointers.preactivation, self.job.preactivation) =
            (z.grid.address, Extra::output(z.owner));
        self
    }

    /// Multiplies each element by the derivative of `activation` at the `z` that the forward pass
    /// [saved](Self::save_preactivation), in place of applying it. That of ReLU is 0 at 0.
    #[doc(alias = "DGELU", alias = "DRELU")]
    pub fn activation_gradient(mut self, activation: Activation, z: Matrix<'a, D>) -> Self {
        self.job.problem.preactivation = Preactivation::Given(z.layout());
        (self.job.pointers.preactivation, self.job.preactivation) =
            (z.grid.address, Extra::input(z.owner));
        self.activation(activation)
    }

    /// Stores the sum of the rows of a row-major `d`, or of the columns of a column-major one.
    ///
    /// A product has one bias or bias gradient, so this and the next two replace any other. They
    /// take no batch.
    #[doc(alias = "DGELU_BGRAD", alias = "DRELU_BGRAD")]
    pub fn bias_gradient(self, sums: impl Into<ViewMut<'a, D>>) -> Self {
        self.with_sums(Summed::D, sums.into())
    }

    /// Stores the sum of each row of `a`. In `dw = dyᵀ * x`, that is the gradient of the bias.
    #[doc(alias = "BGRADA")]
    pub fn bias_gradient_of_a(self, sums: impl Into<ViewMut<'a, D>>) -> Self {
        self.with_sums(Summed::A, sums.into())
    }

    /// Stores the sum of each column of `b`. In `dw = xᵀ * dy`, that is the gradient of the bias.
    #[doc(alias = "BGRADB")]
    pub fn bias_gradient_of_b(self, sums: impl Into<ViewMut<'a, D>>) -> Self {
        self.with_sums(Summed::B, sums.into())
    }

    fn with_sums(mut self, summed: Summed, sums: ViewMut<'a, D>) -> Self {
        self.job.problem.bias = Bias::Gradient(summed, sums.len());
        (self.job.pointers.bias, self.job.bias) = (Address(sums.as_raw()), Extra::output(sums));
        self
    }
}
