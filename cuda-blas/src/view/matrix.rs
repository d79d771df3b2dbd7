//! Matrices to read and matrices to write.

use std::any::type_name;
use std::fmt;
use std::ops::RangeBounds;

use cuda_driver::{Result, View, ViewMut};
use cuda_sys::cublas::cublasOperation_t as Operation;

use super::{Address, Layout, Line, Vector, VectorMut};
use crate::types::{Element, invalid, is_complex, unsupported};

/// A layout at an address. All its elements lie in the buffer that it was checked against.
#[derive(Clone, Copy)]
pub(crate) struct Grid {
    pub(crate) address: Address,
    pub(crate) layout: Layout,
    /// Whether it stands for the conjugates of what is stored. Only a complex input can.
    pub(crate) is_conjugated: bool,
}

impl Grid {
    pub(crate) fn plain(address: Address, layout: Layout) -> Self {
        Self { address, layout, is_conjugated: false }
    }

    fn new<T: Element>(view: View<'_, T>, layout: Layout) -> Result<Self> {
        layout.check_within(view.len())?;
        Ok(Self::plain(Address::of(view)?, layout))
    }

    pub(crate) fn t(self) -> Self {
        Self { layout: self.layout.t(), ..self }
    }

    /// As cuBLAS must be told it. cuBLAS's output is column-major, so for a row-major `output`
    /// every matrix of the equation is transposed.
    pub(crate) fn facing(self, output: Layout) -> Self {
        if output.is_row_major() { self.t() } else { self }
    }

    /// Whether cuBLAS, which reads all memory as column-major, sees a Hermitian matrix itself and
    /// not its conjugate. Likewise whether `N` or `C` reads a general one.
    pub(crate) fn is_plain_or_adjoint(self) -> bool {
        self.is_conjugated == self.layout.is_row_major()
    }

    /// Whether cuBLAS has an operation that reads it. None conjugates without transposing.
    pub(crate) fn has_operation(self) -> bool {
        !self.is_conjugated || self.layout.is_row_major()
    }

    /// It must [have one](Self::has_operation).
    pub(crate) fn operation(self) -> Operation {
        if self.is_conjugated { Operation::CUBLAS_OP_C } else { self.layout.operation() }
    }

    /// `offset` counts elements of `size` bytes.
    pub(crate) fn part(self, (layout, offset): (Layout, usize), size: usize) -> Self {
        Self { address: Address(self.address.0 + (offset * size) as u64), layout, ..self }
    }

    pub(crate) fn row<T>(self, index: usize) -> Result<Line> {
        self.check_has_vectors()?;
        let row = self.part(self.layout.block(index..=index, ..)?, size_of::<T>());
        Ok(Line::new(row.address, self.layout.columns(), self.layout.steps().1))
    }

    pub(crate) fn column<T>(self, index: usize) -> Result<Line> {
        self.check_has_vectors()?;
        let column = self.part(self.layout.block(.., index..=index)?, size_of::<T>());
        Ok(Line::new(column.address, self.layout.rows(), self.layout.steps().0))
    }

    fn diagonal(self) -> Result<Line> {
        self.check_has_vectors()?;
        let Layout { inner, outer, leading, .. } = self.layout;
        Ok(Line::new(self.address, inner.min(outer), leading.saturating_add(1)))
    }

    fn check_has_vectors(self) -> Result<()> {
        if self.layout.count != 1 {
            return Err(invalid!("{} is a batch. Pick a matrix with item(i) first.", self.layout));
        }
        if self.is_conjugated {
            return Err(unsupported!(
                "a vector cannot be conjugated. Take it from t() in place of h(), and use dotc or gerc."
            ));
        }
        Ok(())
    }

    fn describe<T>(self, name: &str, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let note = if self.is_conjugated { ", conjugated" } else { "" };
        write!(f, "{name}<{}>({} at {:#x}{note})", type_name::<T>(), self.layout, self.address.0)
    }
}

/// A matrix, or a batch of them, that a routine may read. [`AsMatrix`](crate::AsMatrix) makes one.
///
/// ```
/// use cuda_blas::{AsMatrix, Blas};
///
/// let ctx = cuda_driver::Context::new(0)?;
/// let (stream, blas) = (ctx.stream()?, Blas::new(&ctx)?);
/// let numbers = stream.upload(&[1.0_f32, 2.0, 3.0, 4.0, 5.0, 6.0])?;
/// let right = numbers.matrix(2, 3)?.slice(.., 1..)?;
/// assert_eq!(blas.asum(&stream, right.t().row(0)?)?, 2.0 + 5.0);
/// # Ok::<(), cuda_blas::Error>(())
/// ```
#[derive(Clone, Copy)]
pub struct Matrix<'a, T> {
    /// Keeps the buffer borrowed, and declares accesses to it. `grid` picks out the elements.
    pub(crate) owner: View<'a, T>,
    pub(crate) grid: Grid,
}

impl<'a, T: Element> Matrix<'a, T> {
    pub(super) fn new(owner: View<'a, T>, layout: Layout) -> Result<Self> {
        Ok(Self { owner, grid: Grid::new(owner, layout)? })
    }

    /// Its shape and strides.
    pub fn layout(&self) -> Layout {
        self.grid.layout
    }

    /// Its transpose. Nothing moves.
    #[doc(alias = "transpose")]
    #[must_use]
    pub fn t(self) -> Self {
        Self { grid: self.grid.t(), ..self }
    }

    /// Its conjugate transpose, which for real elements is [`t`](Self::t). Nothing moves.
    ///
    /// cuBLAS conjugates only what it also transposes. Where the orders of the operands ask for one
    /// without the other, a routine first copies this input to scratch memory.
    #[doc(alias = "adjoint", alias = "hermitian", alias = "CUBLAS_OP_C")]
    #[must_use]
    pub fn h(self) -> Self {
        let is_conjugated = is_complex::<T>() && !self.grid.is_conjugated;
        Self { grid: Grid { is_conjugated, ..self.grid.t() }, ..self }
    }

    /// Whether it stands for the conjugates of the stored elements, after [`h`](Self::h).
    pub fn is_conjugated(&self) -> bool {
        self.grid.is_conjugated
    }

    /// A block of it, or the same block of each matrix of a batch.
    #[doc(alias = "submatrix")]
    pub fn slice(
        self,
        rows: impl RangeBounds<usize>,
        columns: impl RangeBounds<usize>,
    ) -> Result<Self> {
        Ok(Self {
            grid: self.grid.part(self.layout().block(rows, columns)?, size_of::<T>()),
            ..self
        })
    }

    /// One matrix of a batch.
    pub fn item(self, index: usize) -> Result<Self> {
        Ok(Self { grid: self.grid.part(self.layout().item(index)?, size_of::<T>()), ..self })
    }

    /// One row.
    pub fn row(self, index: usize) -> Result<Vector<'a, T>> {
        Ok(Vector { line: self.grid.row::<T>(index)?, owner: self.owner })
    }

    /// One column.
    pub fn column(self, index: usize) -> Result<Vector<'a, T>> {
        Ok(Vector { line: self.grid.column::<T>(index)?, owner: self.owner })
    }

    /// Its main diagonal.
    pub fn diagonal(self) -> Result<Vector<'a, T>> {
        Ok(Vector { line: self.grid.diagonal()?, owner: self.owner })
    }
}

/// A matrix, or a batch of them, that a routine may write.
/// [`AsMatrixMut`](crate::AsMatrixMut) makes one.
///
/// Methods and routines consume it; pass [`view_mut`](Self::view_mut) to use it again.
///
/// ```
/// use cuda_blas::{AsMatrixMut, Blas};
///
/// let ctx = cuda_driver::Context::new(0)?;
/// let (stream, blas) = (ctx.stream()?, Blas::new(&ctx)?);
/// let mut numbers = stream.upload(&[1.0_f32, 2.0, 3.0, 4.0])?;
/// let (left, right) = numbers.matrix_mut(2, 2)?.split_at_column(1)?;
/// blas.axpy(&stream, 10.0, left.view().column(0)?, right.column(0)?)?;
/// assert_eq!(stream.download(&numbers)?, [1.0, 12.0, 3.0, 34.0]);
/// # Ok::<(), cuda_blas::Error>(())
/// ```
pub struct MatrixMut<'a, T> {
    /// Keeps the buffer borrowed, and declares accesses to it. `grid` picks out the elements.
    pub(crate) owner: ViewMut<'a, T>,
    pub(crate) grid: Grid,
}

impl<'a, T: Element> MatrixMut<'a, T> {
    pub(super) fn new(owner: ViewMut<'a, T>, layout: Layout) -> Result<Self> {
        let grid = Grid::new(owner.view(), layout)?;
        layout.check_distinct()?;
        Ok(Self { owner, grid })
    }

    /// Its shape and strides.
    pub fn layout(&self) -> Layout {
        self.grid.layout
    }

    /// All of it, to read.
    pub fn view(&self) -> Matrix<'_, T> {
        Matrix { owner: self.owner.view(), grid: self.grid }
    }

    /// All of it, for a shorter borrow.
    pub fn view_mut(&mut self) -> MatrixMut<'_, T> {
        MatrixMut { owner: self.owner.view_mut(), grid: self.grid }
    }

    /// Its transpose. Nothing moves.
    #[doc(alias = "transpose")]
    #[must_use]
    pub fn t(self) -> Self {
        Self { grid: self.grid.t(), ..self }
    }

    /// A block of it, or the same block of each matrix of a batch.
    #[doc(alias = "submatrix")]
    pub fn slice(
        self,
        rows: impl RangeBounds<usize>,
        columns: impl RangeBounds<usize>,
    ) -> Result<Self> {
        Ok(Self {
            grid: self.grid.part(self.layout().block(rows, columns)?, size_of::<T>()),
            ..self
        })
    }

    /// One matrix of a batch.
    pub fn item(self, index: usize) -> Result<Self> {
        Ok(Self { grid: self.grid.part(self.layout().item(index)?, size_of::<T>()), ..self })
    }

    /// The rows before `row`, and the rest.
    pub fn split_at_row(self, row: usize) -> Result<(Self, Self)> {
        let (first, second) = self.twice()?;
        Ok((first.slice(..row, ..)?, second.slice(row.., ..)?))
    }

    /// The columns before `column`, and the rest.
    pub fn split_at_column(self, column: usize) -> Result<(Self, Self)> {
        let (first, second) = self.twice()?;
        Ok((first.slice(.., ..column)?, second.slice(.., column..)?))
    }

    /// Two aliases of the whole matrix, which the caller must cut down to disjoint blocks. The
    /// blocks may interleave in memory. That is safe, since work is ordered by whole buffers.
    fn twice(self) -> Result<(Self, Self)> {
        let (first, second) = self.owner.into_split_at(0)?;
        Ok((Self { owner: first, grid: self.grid }, Self { owner: second, grid: self.grid }))
    }

    /// One row.
    pub fn row(self, index: usize) -> Result<VectorMut<'a, T>> {
        Ok(VectorMut { line: self.grid.row::<T>(index)?, owner: self.owner })
    }

    /// One column.
    pub fn column(self, index: usize) -> Result<VectorMut<'a, T>> {
        Ok(VectorMut { line: self.grid.column::<T>(index)?, owner: self.owner })
    }

    /// Its main diagonal.
    pub fn diagonal(self) -> Result<VectorMut<'a, T>> {
        Ok(VectorMut { line: self.grid.diagonal()?, owner: self.owner })
    }
}

impl<T> fmt::Debug for Matrix<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.grid.describe::<T>("Matrix", f)
    }
}

impl<T> fmt::Debug for MatrixMut<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.grid.describe::<T>("MatrixMut", f)
    }
}
