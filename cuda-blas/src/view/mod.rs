//! Vectors, matrices and factors over a buffer's elements, checked against its length when they are
//! made.

mod address;
mod buffers;
mod layout;
mod matrix;
mod operand;
mod options;
mod scalar;
mod strides;
mod vector;

pub(crate) use address::Address;
pub use buffers::{AsMatrix, AsMatrixMut};
pub use layout::Layout;
pub(crate) use matrix::Grid;
pub use matrix::{Matrix, MatrixMut};
pub use options::{Diagonal, Side, Triangle};
pub use scalar::Scalar;
pub(crate) use scalar::{Factor, Place};
pub(crate) use vector::Line;
pub use vector::{Vector, VectorMut};
