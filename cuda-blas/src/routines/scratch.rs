//! Copies of inputs, for the orders and directions that a cuBLAS routine cannot read.

use cuda_driver::{Buffer, Complex, Result, Stream};
use cuda_sys::cublas::{cublasOperation_t as Operation, cudaDataType_t as DataType};

use super::blas::Blas;
use crate::ffi::dispatch;
use crate::types::{Element, Field, int};
use crate::view::{Address, Grid, Layout, Matrix, Place, Scalar, Vector};

impl Blas {
    /// `x`, or if it is reversed a copy in `scratch` that is not.
    pub(super) fn forward<'a, T: Field>(
        &self,
        stream: &Stream,
        x: Vector<'a, T>,
        scratch: &'a mut Option<Buffer<T>>,
    ) -> Result<Vector<'a, T>> {
        if !x.line.is_reversed {
            return Ok(x);
        }
        let copy = scratch.insert(stream.alloc_zeroed(x.len())?);
        self.copy(stream, x, &mut *copy)?;
        Ok(Vector::from(&*copy))
    }

    /// The values of `input`, in an order and with a conjugation that `suits`. They are copied to
    /// `scratch` if need be. `input` is not empty, and `T` is a [`Field`] unless it suits as it is.
    pub(super) fn stored_as<'a, T: Element>(
        &self,
        stream: &Stream,
        input: Matrix<'a, T>,
        scratch: &'a mut Option<Buffer<T>>,
        suits: impl Fn(Grid) -> bool,
    ) -> Result<Matrix<'a, T>> {
        if suits(input.grid) {
            return Ok(input);
        }
        // Each copy changes the order, so it takes two to change the conjugation alone.
        let (other_order, mut first) = (input.grid.t(), None);
        if suits(other_order) {
            self.reorder(stream, input, false, scratch)
        } else if suits(Grid { is_conjugated: !other_order.is_conjugated, ..other_order }) {
            self.reorder(stream, input, true, scratch)
        } else {
            let halfway = self.reorder(stream, input, false, &mut first)?;
            self.reorder(stream, halfway, true, scratch)
        }
    }

    /// The values of `input`, stored densely in the other order.
    fn reorder<'a, T: Element>(
        &self,
        stream: &Stream,
        input: Matrix<'_, T>,
        conjugates: bool,
        scratch: &'a mut Option<Buffer<T>>,
    ) -> Result<Matrix<'a, T>> {
        let Layout { inner, outer, count, .. } = input.layout();
        let layout = Layout { inner: outer, outer: inner, leading: outer, ..input.layout().t() }
            .batched(count, inner * outer);
        let copy = scratch.insert(stream.alloc_zeroed(count.saturating_mul(inner * outer))?);
        let is_conjugated = input.is_conjugated() != conjugates;
        let grid = Grid { address: Address(copy.as_raw()), layout, is_conjugated };
        let operation = if conjugates { Operation::CUBLAS_OP_C } else { Operation::CUBLAS_OP_T };
        for index in 0..count {
            let to = grid.part(layout.item(index)?, size_of::<T>()).address;
            let job = (operation, input.item(index)?, &mut *copy, to);
            match T::CUDA_DATA_TYPE {
                DataType::CUDA_R_32F => self.transpose(stream, 1.0_f32, job),
                DataType::CUDA_R_64F => self.transpose(stream, 1.0_f64, job),
                DataType::CUDA_C_32F => self.transpose(stream, Complex::<f32>::ONE, job),
                DataType::CUDA_C_64F => self.transpose(stream, Complex::<f64>::ONE, job),
                _ => {
                    unreachable!("only a field is conjugated or has a routine that fixes an order")
                }
            }?;
        }
        Ok(Matrix { owner: copy.view(), grid })
    }

    /// `F` is `T`, and `to` is a place in `copy` with room for `input`.
    fn transpose<T: Element, F: Field + Scalar<F>>(
        &self,
        stream: &Stream,
        one: F,
        (operation, input, copy, to): (Operation, Matrix<'_, T>, &mut Buffer<T>, Address),
    ) -> Result<()> {
        let (zero, from, stored) = (F::zeroed(), input.grid.address, input.layout());
        let (one, zero) = (one.cublas_factor()?, zero.cublas_factor()?);
        let accesses = [input.owner.read_access(), copy.write_access()];
        // SAFETY: both matrices lie within their buffers. With a beta of zero, `b` is not read.
        unsafe {
            self.run(stream, Place::Host, &accesses, |api, handle| {
                dispatch!(api, [stored.outer, stored.leading], F.geam {
                    handle, operation, operation, int(stored.outer)?, int(stored.inner)?,
                    one.pointer(), from.pointer(), int(stored.leading)?,
                    zero.pointer(), from.pointer(), int(stored.leading)?,
                    to.pointer(), int(stored.outer)?,
                })
            })
        }
    }
}
