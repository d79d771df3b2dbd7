//! Factors such as `alpha` and `beta`, from the host or from the device.

use std::ptr;

use cuda_driver::{Access, Buffer, View};
use cuda_sys::cublas::cudaDataType_t as DataType;

use crate::error::invalid;
use crate::view::Address;
use crate::{Element, Error, Result};

/// A factor of a routine: a `T` itself, or a `&Buffer<T>` or [`View`] of one element.
///
/// One on the device is read when the work runs, so an earlier reduction can produce it and a
/// graph sees its new value on each replay. cuBLAS takes both factors of a call from the host or
/// both from the device, so they have one type. See NVIDIA's
/// [pointer modes](https://docs.nvidia.com/cuda/cublas/index.html#cublaspointermode-t).
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be a factor of this routine",
    note = "pass a `{T}`, or a `&Buffer<{T}>` or a view of one element"
)]
pub trait Scalar<T>: Copy + sealed::Scalar<T> {}

impl<T: Element> Scalar<T> for T {}
impl<T: Element> Scalar<T> for &Buffer<T> {}
impl<T: Element> Scalar<T> for View<'_, T> {}

pub(crate) use sealed::Factor;

#[allow(unreachable_pub, missing_debug_implementations)]
mod sealed {
    use super::{Address, Result, View};

    pub trait Scalar<T> {
        fn cublas_factor(&self) -> Result<Factor<'_, T>>;
    }

    pub enum Factor<'a, T> {
        Host(Aligned<T>),
        Device(View<'a, T>, Address),
    }

    /// cuBLAS's complex types are aligned to their size, and Rust's are not.
    #[repr(align(16))]
    pub struct Aligned<T>(pub(super) T);
}

impl<T: Element> sealed::Scalar<T> for T {
    #[inline]
    fn cublas_factor(&self) -> Result<Factor<'_, T>> {
        Ok(Factor::Host(sealed::Aligned(*self)))
    }
}

impl<T: Element> sealed::Scalar<T> for &Buffer<T> {
    #[inline]
    fn cublas_factor(&self) -> Result<Factor<'_, T>> {
        Factor::on_device(self.view())
    }
}

impl<T: Element> sealed::Scalar<T> for View<'_, T> {
    #[inline]
    fn cublas_factor(&self) -> Result<Factor<'_, T>> {
        Factor::on_device(*self)
    }
}

impl<'a, T: Element> Factor<'a, T> {
    #[inline]
    fn on_device(view: View<'a, T>) -> Result<Self> {
        Ok(Self::Device(view, single(view)?))
    }

    #[inline]
    pub(crate) fn is_on_device(&self) -> bool {
        matches!(self, Self::Device(..))
    }

    #[inline]
    pub(crate) fn on_host(&self) -> Option<T> {
        match self {
            Self::Host(value) => Some(value.0),
            Self::Device(..) => None,
        }
    }

    pub(crate) fn view(&self) -> Option<View<'a, T>> {
        match self {
            Self::Host(_) => None,
            Self::Device(view, _) => Some(*view),
        }
    }

    /// Whether it is on the host, is real, and has this value.
    pub(crate) fn is(&self, value: f32) -> bool {
        let Some(factor) = self.on_host() else { return false };
        match T::CUDA_DATA_TYPE {
            DataType::CUDA_R_32F => bytemuck::try_cast(factor) == Ok(value),
            DataType::CUDA_R_64F => bytemuck::try_cast(factor) == Ok(f64::from(value)),
            _ => false,
        }
    }

    #[inline]
    pub(crate) fn access(&self) -> Access<'a> {
        match self {
            Self::Host(_) => Access::none(),
            Self::Device(view, _) => view.read_access(),
        }
    }

    #[inline]
    pub(crate) fn pointer<Raw>(&self) -> *const Raw {
        match self {
            Self::Host(value) => ptr::from_ref(&value.0).cast(),
            Self::Device(_, address) => address.pointer(),
        }
    }
}

/// The address of a view that must hold exactly one element.
#[inline]
pub(crate) fn single<T: bytemuck::Pod>(view: View<'_, T>) -> Result<Address> {
    if view.len() != 1 {
        return Err(not_single(view.len()));
    }
    Address::of(view)
}

#[cold]
fn not_single(len: usize) -> Error {
    invalid!("a scalar on the device is one element, not {len}. Pick one with slice(i..=i).")
}
