//! The element types with their tables of routines, and the errors for bad arguments.

mod element;
mod error;
mod field;
mod matmul;

pub(crate) use element::{
    Bits, HasDataType, bits, compute_type, describe, is_complex, is_fp8, is_half, one,
};
pub use element::{Element, Field, Float, Fp8, GemmInput};
pub(crate) use error::{int, invalid, is_wide, unsupported};
pub(crate) use field::HasRoutines;
pub use matmul::{EpilogueInput, MatmulInput};
