//! What NCCL can move, and how it can combine it.

use bytemuck::Pod;
use cuda_driver::{Complex, F8E4M3, F8E5M2};
use cuda_sys::nccl::{ncclDataType_t, ncclRedOp_t};
use half::{bf16, f16};

/// A type that NCCL has: `i8`, `u8`, `i32`, `u32`, `i64`, `u64`, `f16`, `bf16`, `f32`, `f64`, the FP8
/// types, `Complex<f32>` and `Complex<f64>`. To move another, cast its view to `u8`.
///
/// Reducing FP8 needs NCCL 2.24 and compute capability 9.0. Complex numbers have only a sum and an
/// average.
#[doc(alias = "ncclDataType_t")]
pub trait Element: Pod + sealed::Element {}

pub(crate) use sealed::Type;

mod sealed {
    #[derive(Debug, PartialEq, Eq)]
    pub struct Type {
        pub(crate) name: &'static str,
        pub(crate) size: usize,
        /// How many of `raw` it is: 2 for a complex number, which NCCL lacks, and otherwise 1.
        pub(crate) lanes: usize,
        pub(crate) raw: super::ncclDataType_t,
    }

    pub trait Element {
        const TYPE: &'static Type;
    }
}

impl Type {
    pub(crate) fn is_fp8(&self) -> bool {
        matches!(self.raw, ncclDataType_t::ncclFloat8e4m3 | ncclDataType_t::ncclFloat8e5m2)
    }
}

macro_rules! elements {
    ($lanes:literal: $($element:ty => $raw:ident),*) => {$(
        impl Element for $element {}

        impl sealed::Element for $element {
            const TYPE: &'static Type = &Type {
                name: stringify!($element),
                size: size_of::<Self>(),
                lanes: $lanes,
                raw: ncclDataType_t::$raw,
            };
        }
    )*};
}

elements! { 1:
    i8 => ncclInt8, u8 => ncclUint8, i32 => ncclInt32, u32 => ncclUint32, i64 => ncclInt64,
    u64 => ncclUint64, f16 => ncclFloat16, bf16 => ncclBfloat16, f32 => ncclFloat32, f64 => ncclFloat64,
    F8E4M3 => ncclFloat8e4m3, F8E5M2 => ncclFloat8e5m2
}

elements!(2: Complex<f32> => ncclFloat32, Complex<f64> => ncclFloat64);

/// How the ranks' elements are combined. The order in which they are is up to NCCL.
#[doc(alias = "ncclRedOp_t")]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Reduction {
    /// Their sum.
    Sum,
    /// Their product.
    Product,
    /// The least.
    Min,
    /// The greatest.
    Max,
    /// Their sum, divided by the number of ranks.
    Average,
}

impl Reduction {
    pub(crate) fn raw(self) -> ncclRedOp_t {
        match self {
            Self::Sum => ncclRedOp_t::ncclSum,
            Self::Product => ncclRedOp_t::ncclProd,
            Self::Min => ncclRedOp_t::ncclMin,
            Self::Max => ncclRedOp_t::ncclMax,
            Self::Average => ncclRedOp_t::ncclAvg,
        }
    }
}
