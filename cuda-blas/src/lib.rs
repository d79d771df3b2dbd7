//! Safe cuBLAS and cuBLASLt, over checked vector and matrix views.
//!
//! Matrices are row-major unless a [`Layout`] says otherwise, and any mix of layouts gives the
//! right result, as a rule with no copy. Every routine joins the driver's stream ordering, and runs on a
//! stream and under graph capture alike.
//!
//! ```
//! use cuda_blas::{AsMatrix, AsMatrixMut, Blas};
//!
//! let ctx = cuda_driver::Context::new(0)?;
//! let (stream, blas) = (ctx.stream()?, Blas::new(&ctx)?);
//! let a = stream.upload(&[1.0_f32, 2.0, 3.0, 4.0, 5.0, 6.0])?;
//! let mut c = stream.alloc_zeroed::<f32>(4)?;
//! blas.gemm(&stream, 1.0, a.matrix(2, 3)?, a.matrix(2, 3)?.t(), 0.0, c.matrix_mut(2, 2)?)?;
//! assert_eq!(stream.download(&c)?, [14.0, 32.0, 32.0, 77.0]);
//! # Ok::<(), cuda_blas::Error>(())
//! ```
//!
//! | To | See |
//! |---|---|
//! | describe operands | [`AsMatrix`], [`AsMatrixMut`], [`Layout`], [`Matrix`], [`Vector`], [`Scalar`] |
//! | call BLAS | [`Blas`], which any thread may use on any stream |
//! | fuse a bias and an activation, train, or use FP8 | [`Matmul`], [`Blas::matmul`], [`Scales`] |

// The layers. Each uses only those before it in this order: types, view, ffi, handle, product, lt,
// routines.
mod ffi;
mod handle;
mod lt;
mod product;
mod routines;
mod types;
mod view;

pub use cuda_driver::{Complex, Error, ErrorKind, F8E4M3, F8E5M2, Result};
pub use lt::{Activation, Matmul, Scales, Tuning};
pub use routines::Blas;
pub use types::{Element, EpilogueInput, Field, Float, Fp8, GemmInput, MatmulInput};
pub use view::{
    AsMatrix, AsMatrixMut, Diagonal, Layout, Matrix, MatrixMut, Scalar, Side, Triangle, Vector,
    VectorMut,
};
