//! [`Blas`], and the routines that users call on it.

mod blas;
mod gemm;
mod grouped;
mod level1;
mod level2;
mod level3;
mod matmul;
mod mirror;
mod reduce;
mod scratch;

pub use blas::Blas;
