//! Routines that change vectors.

use cuda_driver::{Result, Stream};

use super::blas::Blas;
use crate::ffi::dispatch;
use crate::types::{Field, Float, HasDataType, HasRoutines, int, invalid, is_half};
use crate::view::{Line, Place, Scalar, Vector, VectorMut};

/// The length that two vectors share.
pub(super) fn common_len(routine: &str, x: Line, y: Line) -> Result<usize> {
    if x.len != y.len {
        return Err(invalid!("{routine} needs vectors of one length, not {} and {}", x.len, y.len));
    }
    Ok(x.len)
}

impl Blas {
    /// `y += alpha * x`.
    #[doc(alias = "cublasSaxpy", alias = "cublasDaxpy", alias = "cublasAxpyEx")]
    pub fn axpy<'x, 'y, T: Float>(
        &self,
        stream: &Stream,
        alpha: impl Scalar<T::Scalar>,
        x: impl Into<Vector<'x, T>>,
        y: impl Into<VectorMut<'y, T>>,
    ) -> Result<()> {
        let (alpha, input, mut output) = (alpha.cublas_factor()?, x.into(), y.into());
        let (x, y) = (input.line()?, output.line()?);
        let n @ 1.. = common_len("axpy", x, y)? else { return Ok(()) };
        let accesses = [input.owner.read_access(), output.owner.write_access(), alpha.access()];
        // SAFETY: both vectors have `n` elements within their buffers.
        unsafe {
            self.run(stream, alpha.place(), &accesses, |api, handle| {
                if is_half::<T>() {
                    return dispatch!(api, [x.extent(), y.extent()], cublasAxpyEx | cublasAxpyEx_64 {
                        handle, int(n)?, alpha.pointer(), f32::CUDA_DATA_TYPE,
                        x.address.pointer(), T::CUDA_DATA_TYPE, x.increment()?,
                        y.address.pointer(), T::CUDA_DATA_TYPE, y.increment()?, f32::CUDA_DATA_TYPE,
                    });
                }
                dispatch!(api, [x.extent(), y.extent()], T::Scalar.axpy {
                    handle, int(n)?, alpha.pointer(),
                    x.address.pointer(), x.increment()?, y.address.pointer(), y.increment()?,
                })
            })
        }
    }

    /// `x *= alpha`.
    #[doc(alias = "cublasSscal", alias = "cublasDscal", alias = "cublasScalEx")]
    pub fn scal<'x, T: Float>(
        &self,
        stream: &Stream,
        alpha: impl Scalar<T::Scalar>,
        x: impl Into<VectorMut<'x, T>>,
    ) -> Result<()> {
        let (alpha, mut output) = (alpha.cublas_factor()?, x.into());
        let x @ Line { len: 1.., .. } = output.line()? else { return Ok(()) };
        let accesses = [output.owner.write_access(), alpha.access()];
        // SAFETY: the vector lies within its buffer.
        unsafe {
            self.run(stream, alpha.place(), &accesses, |api, handle| {
                if is_half::<T>() {
                    return dispatch!(api, [x.extent()], cublasScalEx | cublasScalEx_64 {
                        handle, int(x.len)?, alpha.pointer(), f32::CUDA_DATA_TYPE,
                        x.address.pointer(), T::CUDA_DATA_TYPE, int(x.stride)?, f32::CUDA_DATA_TYPE,
                    });
                }
                dispatch!(api, [x.extent()], T::Scalar.scal {
                    handle, int(x.len)?, alpha.pointer(), x.address.pointer(), int(x.stride)?,
                })
            })
        }
    }

    /// `y = x`.
    #[doc(alias = "cublasScopy", alias = "cublasDcopy")]
    pub fn copy<'x, 'y, T: Field>(
        &self,
        stream: &Stream,
        x: impl Into<Vector<'x, T>>,
        y: impl Into<VectorMut<'y, T>>,
    ) -> Result<()> {
        let (input, mut output) = (x.into(), y.into());
        let (x, y) = (input.line()?, output.line()?);
        let n @ 1.. = common_len("copy", x, y)? else { return Ok(()) };
        let accesses = [input.owner.read_access(), output.owner.write_access()];
        // SAFETY: both vectors have `n` elements within their buffers.
        unsafe {
            self.run(stream, Place::Anywhere, &accesses, |api, handle| {
                dispatch!(api, [x.extent(), y.extent()], T.copy {
                    handle, int(n)?,
                    x.address.pointer(), x.increment()?, y.address.pointer(), y.increment()?,
                })
            })
        }
    }

    /// Exchanges the elements of `x` and `y`.
    #[doc(alias = "cublasSswap", alias = "cublasDswap")]
    pub fn swap<'x, 'y, T: Field>(
        &self,
        stream: &Stream,
        x: impl Into<VectorMut<'x, T>>,
        y: impl Into<VectorMut<'y, T>>,
    ) -> Result<()> {
        let (mut first, mut second) = (x.into(), y.into());
        let (x, y) = (first.line()?, second.line()?);
        let n @ 1.. = common_len("swap", x, y)? else { return Ok(()) };
        let accesses = [first.owner.write_access(), second.owner.write_access()];
        // SAFETY: both vectors have `n` elements within their buffers.
        unsafe {
            self.run(stream, Place::Anywhere, &accesses, |api, handle| {
                dispatch!(api, [x.extent(), y.extent()], T.swap {
                    handle, int(n)?,
                    x.address.pointer(), x.increment()?, y.address.pointer(), y.increment()?,
                })
            })
        }
    }

    /// A plane rotation: `(x, y) = (cos * x + sin * y, cos * y - sin * x)`.
    #[doc(alias = "cublasSrot", alias = "cublasDrot", alias = "cublasCsrot")]
    pub fn rot<'x, 'y, T: Field, S: Scalar<T::Real>>(
        &self,
        stream: &Stream,
        x: impl Into<VectorMut<'x, T>>,
        y: impl Into<VectorMut<'y, T>>,
        cos: S,
        sin: S,
    ) -> Result<()> {
        let (mut first, mut second, cos, sin) =
            (x.into(), y.into(), cos.cublas_factor()?, sin.cublas_factor()?);
        let (x, y) = (first.line()?, second.line()?);
        let n @ 1.. = common_len("rot", x, y)? else { return Ok(()) };
        let accesses =
            [first.owner.write_access(), second.owner.write_access(), cos.access(), sin.access()];
        // SAFETY: both vectors have `n` elements within their buffers.
        unsafe {
            self.run(stream, cos.place(), &accesses, |api, handle| {
                dispatch!(api, [x.extent(), y.extent()], T.rot {
                    handle, int(n)?,
                    x.address.pointer(), x.increment()?, y.address.pointer(), y.increment()?,
                    cos.pointer(), sin.pointer(),
                })
            })
        }
    }
}
