//! Making a matrix of a buffer or a view.

use cuda_driver::{Buffer, Result, View, ViewMut};

use super::{Layout, Matrix, MatrixMut};
use crate::types::Element;

/// Reads a buffer or a view as a [`Matrix`].
///
/// The matrix starts at the first element and need not reach the last.
pub trait AsMatrix<'a, T: Element>: Into<View<'a, T>> + sealed::Sealed {
    /// A dense row-major matrix.
    fn matrix(self, rows: usize, columns: usize) -> Result<Matrix<'a, T>> {
        self.matrix_with(Layout::row_major(rows, columns))
    }

    /// A matrix, or a batch of them, with any layout.
    fn matrix_with(self, layout: Layout) -> Result<Matrix<'a, T>> {
        Matrix::new(self.into(), layout)
    }
}

/// Writes a buffer or a view as a [`MatrixMut`].
///
/// The matrix starts at the first element and need not reach the last.
pub trait AsMatrixMut<'a, T: Element>: Into<ViewMut<'a, T>> + sealed::Sealed {
    /// A dense row-major matrix.
    fn matrix_mut(self, rows: usize, columns: usize) -> Result<MatrixMut<'a, T>> {
        self.matrix_mut_with(Layout::row_major(rows, columns))
    }

    /// A matrix, or a batch of them, with any layout in which no two elements share a place.
    fn matrix_mut_with(self, layout: Layout) -> Result<MatrixMut<'a, T>> {
        MatrixMut::new(self.into(), layout)
    }
}

impl<'a, T: Element> AsMatrix<'a, T> for &'a Buffer<T> {}
impl<'a, T: Element> AsMatrix<'a, T> for View<'a, T> {}
impl<'a, T: Element> AsMatrix<'a, T> for &'a ViewMut<'_, T> {}
impl<'a, T: Element> AsMatrixMut<'a, T> for &'a mut Buffer<T> {}
impl<'a, T: Element> AsMatrixMut<'a, T> for ViewMut<'a, T> {}
impl<'a, T: Element> AsMatrixMut<'a, T> for &'a mut ViewMut<'_, T> {}

#[allow(unreachable_pub)]
mod sealed {
    use super::{Buffer, View, ViewMut};

    pub trait Sealed {}

    impl<T> Sealed for &Buffer<T> {}
    impl<T> Sealed for &mut Buffer<T> {}
    impl<T> Sealed for View<'_, T> {}
    impl<T> Sealed for ViewMut<'_, T> {}
    impl<T> Sealed for &ViewMut<'_, T> {}
    impl<T> Sealed for &mut ViewMut<'_, T> {}
}
