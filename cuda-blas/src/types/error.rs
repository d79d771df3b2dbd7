//! The errors that any layer may raise before it calls cuBLAS.

use std::ffi::c_int;

use cuda_driver::Result;

/// An `InvalidArgument` error with a formatted message.
macro_rules! invalid {
    ($($message:tt)*) => {
        ::cuda_driver::Error::new(::cuda_driver::ErrorKind::InvalidArgument, format_args!($($message)*))
    };
}

/// An `Unsupported` error with a formatted message.
macro_rules! unsupported {
    ($($message:tt)*) => {
        ::cuda_driver::Error::new(::cuda_driver::ErrorKind::Unsupported, format_args!($($message)*))
    };
}

pub(crate) use {invalid, unsupported};

/// Whether any of `sizes` needs the `_64` form of a routine.
pub(crate) fn is_wide<const N: usize>(sizes: [usize; N]) -> bool {
    sizes.iter().any(|&size| size > c_int::MAX as usize)
}

/// A size as the integer that a routine takes. Every size goes through here, so none is truncated.
pub(crate) fn int<I: TryFrom<usize>>(size: usize) -> Result<I> {
    I::try_from(size).map_err(|_| {
        unsupported!(
            "the size or stride {size} is more than this cuBLAS call takes. Split the work."
        )
    })
}
