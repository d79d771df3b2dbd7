//! The element types, and which of them go together.

use std::ptr;

use bytemuck::Pod;
use cuda_sys::cublas::{
    Api, cublasComputeType_t as Compute, cublasHandle_t as Handle, cudaDataType_t as DataType,
};
use half::{bf16, f16};
use num_complex::Complex;

use crate::gemm::Product;
use crate::routines::HasRoutines;
use crate::{F8E4M3, F8E5M2, Result};

/// A type that cuBLAS can hold in a vector or a matrix.
pub trait Element: sealed::Element + Pod + Send + Sync {}

/// An element type that has every routine: `f32`, `f64`, and [`Complex`] of either.
#[diagnostic::on_unimplemented(
    message = "cuBLAS has this routine only for f32, f64 and their complex types, not `{Self}`",
    note = "convert the operands to f32; some routines have a `_half` form, and `Blas::gemm` and `Matmul` also take narrower types"
)]
pub trait Field: Element + HasRoutines {
    /// The type of a norm.
    type Real: Field;
}

/// An input type that [`Blas::gemm`](crate::Blas::gemm) multiplies into an output of `Output`.
///
/// | Inputs | Output | Scalars and accumulation |
/// |---|---|---|
/// | a [`Field`] | the same | the same |
/// | `f16` or `bf16` | the same, or `f32` | `f32` |
/// | `i8` | `i32` | `i32` |
///
/// Other pairs do not compile. These are from the table of
/// [`cublasGemmEx`](https://docs.nvidia.com/cuda/cublas/index.html#cublasgemmex).
#[diagnostic::on_unimplemented(
    message = "cuBLAS has no GEMM from `{Self}` to `{Output}`",
    note = "f16 and bf16 go to themselves or f32, i8 goes to i32, and FP8 needs a `Matmul`"
)]
pub trait GemmInput<Output>: Element + sealed::GemmInput<Output> {
    /// The type of `alpha` and `beta`.
    type Scalar: Element;
}

#[allow(unreachable_pub)]
pub(crate) mod sealed {
    use super::{Api, DataType, Handle, Product, Result};

    pub trait Element {
        const CUDA_DATA_TYPE: DataType;
    }

    pub trait GemmInput<Output> {
        /// # Safety
        ///
        /// As for [`Product::run_mixed`].
        unsafe fn cublas_multiply(product: &Product, api: &Api, handle: Handle) -> Result<()>;
    }
}

#[inline(always)]
pub(crate) const fn is_complex<T: Element>() -> bool {
    matches!(T::CUDA_DATA_TYPE, DataType::CUDA_C_32F | DataType::CUDA_C_64F)
}

/// The name and the size in bytes of an [`Element`].
#[inline]
pub(crate) fn describe(element: DataType) -> (&'static str, usize) {
    match element {
        DataType::CUDA_R_64F => ("f64", 8),
        DataType::CUDA_C_32F => ("Complex<f32>", 8),
        DataType::CUDA_C_64F => ("Complex<f64>", 16),
        DataType::CUDA_R_32I => ("i32", 4),
        DataType::CUDA_R_16F => ("f16", 2),
        DataType::CUDA_R_16BF => ("bf16", 2),
        DataType::CUDA_R_8I => ("i8", 1),
        DataType::CUDA_R_8F_E4M3 => ("F8E4M3", 1),
        DataType::CUDA_R_8F_E5M2 => ("F8E5M2", 1),
        _ => ("f32", 4),
    }
}

/// An `alpha` or `beta` with its type erased. Its bytes come first, so a pointer to this is a
/// pointer to the scalar.
pub(crate) type Bits = u128;

#[inline]
pub(crate) fn bits<T: Element>(value: T) -> Bits {
    let mut bytes = [0; size_of::<Bits>()];
    bytes[..size_of::<T>()].copy_from_slice(bytemuck::bytes_of(&value));
    Bits::from_ne_bytes(bytes)
}

/// The number 1 in a type that factors have.
#[inline]
pub(crate) fn one(scalar: DataType) -> Bits {
    match scalar {
        DataType::CUDA_R_64F | DataType::CUDA_C_64F => bits(1.0_f64),
        DataType::CUDA_R_32I => bits(1_i32),
        _ => bits(1.0_f32),
    }
}

/// What a product of such inputs keeps its sums in.
pub(crate) fn compute_type(input: DataType, allows_tf32: bool) -> Compute {
    match input {
        DataType::CUDA_R_64F | DataType::CUDA_C_64F => Compute::CUBLAS_COMPUTE_64F,
        DataType::CUDA_R_8I => Compute::CUBLAS_COMPUTE_32I,
        DataType::CUDA_R_32F if allows_tf32 => Compute::CUBLAS_COMPUTE_32F_FAST_TF32,
        _ => Compute::CUBLAS_COMPUTE_32F,
    }
}

macro_rules! elements {
    ($($element:ty: $name:ident,)*) => {$(
        impl Element for $element {}

        impl sealed::Element for $element {
            const CUDA_DATA_TYPE: DataType = DataType::$name;
        }
    )*};
}

elements! {
    f32: CUDA_R_32F,
    f64: CUDA_R_64F,
    Complex<f32>: CUDA_C_32F,
    Complex<f64>: CUDA_C_64F,
    f16: CUDA_R_16F,
    bf16: CUDA_R_16BF,
    F8E4M3: CUDA_R_8F_E4M3,
    F8E5M2: CUDA_R_8F_E5M2,
    i8: CUDA_R_8I,
    i32: CUDA_R_32I,
}

impl Field for f32 {
    type Real = f32;
}

impl Field for f64 {
    type Real = f64;
}

impl Field for Complex<f32> {
    type Real = f32;
}

impl Field for Complex<f64> {
    type Real = f64;
}

impl<T: Field> GemmInput<T> for T {
    type Scalar = T;
}

impl<T: Field> sealed::GemmInput<T> for T {
    #[inline(always)]
    unsafe fn cublas_multiply(product: &Product, api: &Api, handle: Handle) -> Result<()> {
        // SAFETY: the contract is the same.
        unsafe {
            if T::CUDA_DATA_TYPE == DataType::CUDA_R_32F && product.precision.tf32 {
                product.run_mixed(
                    api,
                    handle,
                    [T::CUDA_DATA_TYPE; 2],
                    Compute::CUBLAS_COMPUTE_32F_FAST_TF32,
                )
            } else {
                product.run::<T>(api, handle)
            }
        }
    }
}

macro_rules! mixed_products {
    ($($input:ty => $output:ty, $scalar:ty, $compute:ident;)*) => {$(
        impl GemmInput<$output> for $input {
            type Scalar = $scalar;
        }

        impl sealed::GemmInput<$output> for $input {
            #[inline(always)]
            unsafe fn cublas_multiply(product: &Product, api: &Api, handle: Handle) -> Result<()> {
                let types = [<Self as sealed::Element>::CUDA_DATA_TYPE, <$output as sealed::Element>::CUDA_DATA_TYPE];
                // SAFETY: the contract is the same, and the scalars go with the compute type.
                unsafe {
                    if types == [DataType::CUDA_R_16F; 2]
                        && let Some(narrow) = product.scalars_in_f16()
                    {
                        let scalars = narrow.each_ref().map(|scalar| ptr::from_ref(scalar).cast());
                        let product = Product { scalars, ..*product };
                        return product.run_mixed(api, handle, types, Compute::CUBLAS_COMPUTE_16F);
                    }
                    product.run_mixed(api, handle, types, Compute::$compute)
                }
            }
        }
    )*};
}

mixed_products! {
    f16 => f16, f32, CUBLAS_COMPUTE_32F;
    f16 => f32, f32, CUBLAS_COMPUTE_32F;
    bf16 => bf16, f32, CUBLAS_COMPUTE_32F;
    bf16 => f32, f32, CUBLAS_COMPUTE_32F;
    i8 => i32, i32, CUBLAS_COMPUTE_32I;
}
