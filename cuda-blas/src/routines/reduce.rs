//! Routines that reduce vectors to a number.
//!
//! cuBLAS always writes the result to the device. The forms that return it then download it, so
//! that no failure can leave the device with the address of a dead stack slot.

use bytemuck::{Pod, Zeroable};
use cuda_driver::{Result, Stream, ViewMut};

use super::blas::Blas;
use super::level1::common_len;
use crate::ffi::{call, dispatch};
use crate::types::{Field, Float, HasDataType, HasRoutines, int, invalid, is_half, unsupported};
use crate::view::{Address, Place, Vector};

impl Blas {
    /// Waits for the sum of `x[i] * y[i]`.
    #[doc(alias = "cublasSdot", alias = "cublasDdot", alias = "cublasCdotu", alias = "cublasDotEx")]
    pub fn dot<'x, 'y, T: Float>(
        &self,
        stream: &Stream,
        x: impl Into<Vector<'x, T>>,
        y: impl Into<Vector<'y, T>>,
    ) -> Result<T> {
        self.fetch(stream, |out| self.dot_into(stream, x, y, out))
    }

    /// As [`dot`](Self::dot), into one element on the device, with no wait.
    pub fn dot_into<'x, 'y, 'r, T: Float>(
        &self,
        stream: &Stream,
        x: impl Into<Vector<'x, T>>,
        y: impl Into<Vector<'y, T>>,
        result: impl Into<ViewMut<'r, T>>,
    ) -> Result<()> {
        self.inner_product(stream, false, x.into(), y.into(), result.into())
    }

    /// Waits for the sum of `conj(x[i]) * y[i]`.
    #[doc(alias = "cublasCdotc", alias = "cublasZdotc")]
    pub fn dotc<'x, 'y, T: Field>(
        &self,
        stream: &Stream,
        x: impl Into<Vector<'x, T>>,
        y: impl Into<Vector<'y, T>>,
    ) -> Result<T> {
        self.fetch(stream, |out| self.dotc_into(stream, x, y, out))
    }

    /// As [`dotc`](Self::dotc), into one element on the device, with no wait.
    pub fn dotc_into<'x, 'y, 'r, T: Field>(
        &self,
        stream: &Stream,
        x: impl Into<Vector<'x, T>>,
        y: impl Into<Vector<'y, T>>,
        result: impl Into<ViewMut<'r, T>>,
    ) -> Result<()> {
        self.inner_product(stream, true, x.into(), y.into(), result.into())
    }

    /// Waits for the Euclidean length of `x`.
    #[doc(alias = "cublasSnrm2", alias = "cublasDnrm2", alias = "cublasNrm2Ex")]
    pub fn nrm2<'x, T: Float>(
        &self,
        stream: &Stream,
        x: impl Into<Vector<'x, T>>,
    ) -> Result<T::Norm> {
        self.fetch(stream, |out| self.nrm2_into(stream, x, out))
    }

    /// As [`nrm2`](Self::nrm2), into one element on the device, with no wait.
    pub fn nrm2_into<'x, 'r, T: Float>(
        &self,
        stream: &Stream,
        x: impl Into<Vector<'x, T>>,
        result: impl Into<ViewMut<'r, T::Norm>>,
    ) -> Result<()> {
        self.norm(stream, Norm::Euclidean, x.into(), result.into())
    }

    /// Waits for the sum of the magnitudes in `x`. A complex number's is `|re| + |im|`.
    #[doc(alias = "cublasSasum", alias = "cublasDasum")]
    pub fn asum<'x, T: Field>(
        &self,
        stream: &Stream,
        x: impl Into<Vector<'x, T>>,
    ) -> Result<T::Real> {
        self.fetch(stream, |out| self.asum_into(stream, x, out))
    }

    /// As [`asum`](Self::asum), into one element on the device, with no wait.
    pub fn asum_into<'x, 'r, T: Field>(
        &self,
        stream: &Stream,
        x: impl Into<Vector<'x, T>>,
        result: impl Into<ViewMut<'r, T::Real>>,
    ) -> Result<()> {
        self.norm(stream, Norm::Sum, x.into(), result.into())
    }

    /// Waits for the zero-based index of the first element of largest magnitude, measured as in
    /// [`asum`](Self::asum). An empty vector is an error.
    #[doc(alias = "cublasIsamax", alias = "cublasIdamax")]
    pub fn iamax<'x, T: Field>(
        &self,
        stream: &Stream,
        x: impl Into<Vector<'x, T>>,
    ) -> Result<usize> {
        let rank = self.fetch(stream, |out| self.rank(stream, x.into(), out))?;
        Ok(rank.saturating_sub(1) as usize)
    }

    /// As [`iamax`](Self::iamax), into one element on the device, with no wait.
    pub fn iamax_into<'x, 'r, T: Field>(
        &self,
        stream: &Stream,
        x: impl Into<Vector<'x, T>>,
        result: impl Into<ViewMut<'r, u64>>,
    ) -> Result<()> {
        let mut result = result.into();
        self.rank(stream, x.into(), result.view_mut())?;
        // cuBLAS counts from 1 and has no integer axpy. But the bits of an integer n below 2^52,
        // read as a double, are n times the smallest subnormal, and the device does not flush such
        // doubles to zero. So a double axpy on the two integers subtracts 1 exactly.
        let (one, index) = (Address(self.setup().one.as_raw()), Address(result.as_raw()));
        let accesses = [self.setup().one.view().read_access(), result.write_access()];
        // SAFETY: each is one aligned word.
        unsafe {
            self.run(stream, Place::Host, &accesses, |api, handle| {
                call!(api, cublasDaxpy_v2(handle, 1, &-1.0, one.pointer(), 1, index.pointer(), 1))
            })
        }
    }

    /// Lets `reduce` write to scratch memory, and waits for the value.
    fn fetch<R: Pod>(
        &self,
        stream: &Stream,
        reduce: impl FnOnce(ViewMut<'_, R>) -> Result<()>,
    ) -> Result<R> {
        if stream.is_capture() {
            return Err(unsupported!(
                "a reduction that returns its value waits for the device, so it cannot be captured. \
                 Use its `_into` form."
            ));
        }
        // The memory is taken out of the handle, so that other threads can use that during the wait.
        let kept = self.lock(stream)?.handle.result.take();
        let mut scratch = kept.map_or_else(|| stream.alloc_zeroed(2), Ok)?;
        let mut place = scratch.view_mut().cast::<R>()?.into_slice(..1)?;
        let mut value = [R::zeroed()];
        let fetched =
            reduce(place.view_mut()).and_then(|()| stream.download_into(&place, &mut value));
        self.lock(stream)?.handle.result = Some(scratch);
        fetched.map(|()| value[0])
    }

    fn inner_product<T: Float>(
        &self,
        stream: &Stream,
        conjugates: bool,
        first: Vector<'_, T>,
        second: Vector<'_, T>,
        mut result: ViewMut<'_, T>,
    ) -> Result<()> {
        let (x, y, out) = (first.line()?, second.line()?, Address::of_scalar(result.view())?);
        let n @ 1.. = common_len("dot", x, y)? else { return stream.fill(result, T::zeroed()) };
        let accesses =
            [first.owner.read_access(), second.owner.read_access(), result.write_access()];
        // SAFETY: both vectors have `n` elements within their buffers, and the result has one.
        unsafe {
            self.run(stream, Place::Device, &accesses, |api, handle| {
                if is_half::<T>() {
                    return dispatch!(api, [x.extent(), y.extent()], cublasDotEx | cublasDotEx_64 {
                        handle, int(n)?, x.address.pointer(), T::CUDA_DATA_TYPE, x.increment()?,
                        y.address.pointer(), T::CUDA_DATA_TYPE, y.increment()?,
                        out.pointer(), T::CUDA_DATA_TYPE, f32::CUDA_DATA_TYPE,
                    });
                }
                dispatch!(api, [x.extent(), y.extent()], T::Scalar.dotc if conjugates else dot {
                    handle, int(n)?, x.address.pointer(), x.increment()?,
                    y.address.pointer(), y.increment()?, out.pointer(),
                })
            })
        }
    }

    /// `T` is a [`Field`] if the norm is the sum.
    fn norm<T: Float>(
        &self,
        stream: &Stream,
        norm: Norm,
        input: Vector<'_, T>,
        mut result: ViewMut<'_, T::Norm>,
    ) -> Result<()> {
        let (x, out) = (input.line()?, Address::of_scalar(result.view())?);
        if x.len == 0 {
            return stream.fill(result, T::Norm::zeroed());
        }
        let (accesses, sums) =
            ([input.owner.read_access(), result.write_access()], norm == Norm::Sum);
        // SAFETY: the vector lies within its buffer, and the result has one element.
        unsafe {
            self.run(stream, Place::Device, &accesses, |api, handle| {
                if is_half::<T>() {
                    return dispatch!(api, [x.extent()], cublasNrm2Ex | cublasNrm2Ex_64 {
                        handle, int(x.len)?, x.address.pointer(), T::CUDA_DATA_TYPE, int(x.stride)?,
                        out.pointer(), T::CUDA_DATA_TYPE, f32::CUDA_DATA_TYPE,
                    });
                }
                dispatch!(api, [x.extent()], T::Scalar.asum if sums else nrm2 {
                    handle, int(x.len)?, x.address.pointer(), int(x.stride)?, out.pointer(),
                })
            })
        }
    }

    /// The index of the largest element as cuBLAS gives it, counted from 1.
    fn rank<T: Field>(
        &self,
        stream: &Stream,
        input: Vector<'_, T>,
        mut result: ViewMut<'_, u64>,
    ) -> Result<()> {
        let mut copy = None;
        let input = self.forward(stream, input, &mut copy)?;
        let (x, out) = (input.line()?, Address::of_scalar(result.view())?);
        if x.len == 0 {
            return Err(invalid!("iamax needs an element to point at, and the vector is empty"));
        }
        // The 32-bit routine writes only the low half.
        stream.fill(result.view_mut().cast::<u32>()?, 0)?;
        let accesses = [input.owner.read_access(), result.write_access()];
        // SAFETY: the vector lies within its buffer, and the result fits either width.
        unsafe {
            self.run(stream, Place::Device, &accesses, |api, handle| {
                dispatch!(api, [x.extent()], T.iamax {
                    handle, int(x.len)?, x.address.pointer(), int(x.stride)?, out.pointer(),
                })
            })
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Norm {
    Sum,
    Euclidean,
}
