//! Device addresses with no element type.

use bytemuck::Pod;
use cuda_driver::{Result, View};

use crate::types::invalid;

/// A place in device memory.
#[allow(unreachable_pub)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Address(pub(crate) u64);

impl Address {
    pub(crate) const NULL: Self = Self(0);

    /// Where `view` starts, if cuBLAS can load a `T` from there.
    pub(crate) fn of<T: Pod>(view: View<'_, T>) -> Result<Self> {
        Self(view.as_raw()).aligned_for::<T>()
    }

    /// As [`of`](Self::of), for a view that must hold exactly one element.
    pub(crate) fn of_scalar<T: Pod>(view: View<'_, T>) -> Result<Self> {
        match view.len() {
            1 => Self::of(view),
            len => Err(invalid!(
                "a scalar on the device is one element, not {len}. Pick one with slice(i..=i)."
            )),
        }
    }

    /// The device loads a complex number whole, which takes twice the alignment that Rust gives it.
    pub(super) fn aligned_for<T>(self) -> Result<Self> {
        let size = size_of::<T>();
        if size > align_of::<T>() && !self.0.is_multiple_of(size as u64) {
            return Err(invalid!(
                "cuBLAS needs complex elements aligned to their {size} bytes, and {:#x} is not. \
                 Cast from an even offset.",
                self.0
            ));
        }
        Ok(self)
    }

    pub(crate) fn pointer<Raw>(self) -> *mut Raw {
        std::ptr::without_provenance_mut(self.0 as usize)
    }
}
