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
//! let (stream, mut blas) = (ctx.stream()?, Blas::new(&ctx)?);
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
//! | call BLAS | [`Blas`], or from many threads [`SharedBlas`] |
//! | fuse a bias and an activation, train, or use FP8 | [`Matmul`], [`Plan`], [`Scales`] |

mod blas;
mod element;
mod errata;
mod error;

mod gemm;
mod grouped;
mod handle;
mod level1;
mod level1_half;
mod level2;
mod level3;
mod lt;
mod mirror;
mod options;
mod precision;
mod reduce;
mod routines;
mod scalar;
mod scratch;
mod shared;
mod split;
mod view;

pub use blas::Blas;
pub use cuda_driver::ErrorKind;
pub use element::{Element, Field, GemmInput};
pub use error::{Error, Result};
pub use fp8::{F8E4M3, F8E5M2, Fp8};
pub use level1_half::Half;
pub use lt::{Activation, EpilogueInput, Matmul, MatmulInput, Plan, Scales, Tuning};
pub use num_complex::Complex;
pub use options::{Diagonal, Side, Triangle};
pub use scalar::Scalar;
pub use shared::SharedBlas;
pub use view::{AsMatrix, AsMatrixMut, Layout, Matrix, MatrixMut, Vector, VectorMut};
