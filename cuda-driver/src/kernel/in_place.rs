//! One buffer as both an input and an output of a kernel.

use std::fmt;
use std::marker::PhantomData;

use bytemuck::Pod;

use crate::memory::{Buffer, Memory, OnDevice, Span, ViewMut};

/// An exclusive borrow that can be copied, and passed for any number of a kernel's
/// [`In`](crate::In) and [`InOut`](crate::InOut) parameters.
///
/// The kernel must be right when those pointers are equal, or its results are unspecified. An
/// elementwise kernel is, unless it declares them `__restrict__`.
///
/// ```no_run
/// # use cuda_driver::{Buffer, In, InOut, Kernel, Result, Stream};
/// # fn run(stream: &Stream, relu: &Kernel<(In<f32>, InOut<f32>, u32)>, x: &mut Buffer<f32>) -> Result<()> {
/// let (n, x) = (x.len(), x.in_place());
/// stream.launch(relu, relu.cover(n)?, (x, x, n))
/// # }
/// ```
pub struct InPlace<'a, T, M: Memory = OnDevice> {
    pub(super) span: Span<'a>,
    /// A pointer, since copies on two threads could both write.
    contents: PhantomData<*const (T, M)>,
}

impl<T: Pod, M: Memory> Buffer<T, M> {
    /// All of it, as both an input and an output of a kernel.
    #[inline]
    pub fn in_place(&mut self) -> InPlace<'_, T, M> {
        self.view_mut().in_place()
    }
}

impl<'a, T: Pod, M: Memory> ViewMut<'a, T, M> {
    /// All of it, as both an input and an output of a kernel.
    #[inline]
    pub fn in_place(self) -> InPlace<'a, T, M> {
        InPlace { span: self.span, contents: PhantomData }
    }
}

impl<T, M: Memory> Clone for InPlace<'_, T, M> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T, M: Memory> Copy for InPlace<'_, T, M> {}

impl<T: Pod, M: Memory> fmt::Debug for InPlace<'_, T, M> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        crate::memory::describe::<T, M>("InPlace", self.span, f)
    }
}
