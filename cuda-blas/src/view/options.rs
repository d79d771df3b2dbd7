//! Which part of a square matrix a routine uses, and where it stands in the product.

use cuda_sys::cublas::{cublasDiagType_t, cublasFillMode_t, cublasSideMode_t};

use super::Layout;

/// The half of a square matrix, with its diagonal, that a routine uses. The other is not touched.
///
/// It refers to the view that is passed, not to the storage:
/// the lower triangle of `l` is the upper one of `l.t()`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[doc(alias = "uplo", alias = "cublasFillMode_t")]
pub enum Triangle {
    /// The elements whose row is at least their column.
    Lower,
    /// The elements whose row is at most their column.
    Upper,
}

/// Where the diagonal of a triangular matrix comes from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[doc(alias = "cublasDiagType_t")]
pub enum Diagonal {
    /// It is read from the matrix.
    Stored,
    /// It is all ones, and is not read.
    Unit,
}

/// The side of the product that the square matrix stands on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[doc(alias = "cublasSideMode_t")]
pub enum Side {
    /// `a * b`.
    Left,
    /// `b * a`.
    Right,
}

impl Triangle {
    /// cuBLAS reads a row-major matrix as its transpose, which exchanges the triangles.
    pub(crate) fn stored_in(self, layout: Layout) -> cublasFillMode_t {
        if (self == Self::Lower) != layout.is_row_major() {
            cublasFillMode_t::CUBLAS_FILL_MODE_LOWER
        } else {
            cublasFillMode_t::CUBLAS_FILL_MODE_UPPER
        }
    }
}

impl Diagonal {
    pub(crate) fn raw(self) -> cublasDiagType_t {
        match self {
            Self::Stored => cublasDiagType_t::CUBLAS_DIAG_NON_UNIT,
            Self::Unit => cublasDiagType_t::CUBLAS_DIAG_UNIT,
        }
    }
}

impl Side {
    /// For a row-major output cuBLAS gets the transposed equation, which exchanges the sides.
    pub(crate) fn for_output(self, layout: Layout) -> cublasSideMode_t {
        if (self == Self::Left) != layout.is_row_major() {
            cublasSideMode_t::CUBLAS_SIDE_LEFT
        } else {
            cublasSideMode_t::CUBLAS_SIDE_RIGHT
        }
    }

    /// The size of a square matrix that fits on this side of `other`.
    pub(crate) fn size_beside(self, other: Layout) -> usize {
        match self {
            Self::Left => other.rows(),
            Self::Right => other.columns(),
        }
    }
}
