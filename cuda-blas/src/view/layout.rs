//! Where the elements of a matrix lie.

use std::fmt;
use std::ops::{Bound, Range, RangeBounds};

use cuda_driver::Result;
use cuda_sys::cublas::cublasOperation_t as Operation;

use crate::types::invalid;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Order {
    RowMajor,
    ColumnMajor,
}

/// The shape of a matrix, or of a batch of them, and where its elements lie.
///
/// All distances are in elements. It is checked when it is put on a buffer. It plays the part of
/// NVIDIA's [`cublasLtMatrixLayout_t`](https://docs.nvidia.com/cuda/cublas/index.html#cublasltmatrixlayout-t).
///
/// ```
/// use cuda_blas::Layout;
///
/// // The 12 attention heads of 100 tokens, side by side in rows of 768.
/// let heads = Layout::row_major(100, 64).leading_dimension(768).batched(12, 64);
/// assert_eq!((heads.t().rows(), heads.t().columns(), heads.batch_count()), (64, 100, 12));
/// ```
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Layout {
    /// The length of a contiguous line: a row if it is row-major. cuBLAS calls this the rows.
    pub(crate) inner: usize,
    /// The number of lines.
    pub(crate) outer: usize,
    pub(crate) leading: usize,
    pub(crate) count: usize,
    /// The distance from one matrix to the next. It is zero for a single matrix, so that every
    /// product of a batch reads the same one.
    pub(crate) stride: usize,
    pub(crate) order: Order,
}

impl Layout {
    /// Row after row with no gaps, as in C, NumPy and PyTorch.
    pub const fn row_major(rows: usize, columns: usize) -> Self {
        let order = Order::RowMajor;
        Self { inner: columns, outer: rows, leading: columns, count: 1, stride: 0, order }
    }

    /// Column after column with no gaps, as in Fortran and cuBLAS.
    pub const fn column_major(rows: usize, columns: usize) -> Self {
        Self::row_major(columns, rows).t()
    }

    /// Sets the distance from one row to the next, or if it is column-major from one column.
    ///
    /// A matrix of one such line never uses the distance, so there any value will do.
    #[doc(alias = "lda", alias = "pitch")]
    #[must_use]
    pub const fn leading_dimension(self, leading: usize) -> Self {
        let suits_cublas = leading >= self.inner && leading <= isize::MAX as usize;
        Self {
            leading: if self.outer == 1 && !suits_cublas { self.inner } else { leading },
            ..self
        }
    }

    /// Makes it `count` matrices, each `stride` after the last. They may interleave.
    #[must_use]
    pub const fn batched(self, count: usize, stride: usize) -> Self {
        Self { count, stride: if count > 1 { stride } else { 0 }, ..self }
    }

    /// The same elements with rows and columns exchanged.
    #[doc(alias = "transpose")]
    #[must_use]
    pub const fn t(self) -> Self {
        let order = if self.is_row_major() { Order::ColumnMajor } else { Order::RowMajor };
        Self { order, ..self }
    }

    /// The number of rows.
    pub const fn rows(self) -> usize {
        if self.is_row_major() { self.outer } else { self.inner }
    }

    /// The number of columns.
    pub const fn columns(self) -> usize {
        self.t().rows()
    }

    /// The number of matrices.
    pub const fn batch_count(self) -> usize {
        self.count
    }

    /// Whether the elements of a row are next to each other.
    pub const fn is_row_major(self) -> bool {
        matches!(self.order, Order::RowMajor)
    }

    pub(crate) fn is_empty(self) -> bool {
        self.inner == 0 || self.outer == 0 || self.count == 0
    }

    /// Whether each matrix is one row or one column.
    pub(crate) fn is_vector(self) -> bool {
        self.inner == 1 || self.outer == 1
    }

    pub(crate) fn is_single(self, rows: usize, columns: usize) -> bool {
        (self.rows(), self.columns(), self.count) == (rows, columns, 1)
    }

    /// cuBLAS reads all memory as column-major, so it must transpose what is row-major.
    pub(crate) fn operation(self) -> Operation {
        if self.is_row_major() { Operation::CUBLAS_OP_T } else { Operation::CUBLAS_OP_N }
    }

    /// The distances to the next row and to the next column.
    pub(super) fn steps(self) -> (usize, usize) {
        if self.is_row_major() { (self.leading, 1) } else { (1, self.leading) }
    }

    /// One past the last element, unless that overflows.
    pub(crate) fn extent(self) -> Option<usize> {
        if self.is_empty() {
            return Some(0);
        }
        let last_matrix = (self.count - 1).checked_mul(self.stride)?;
        let last_line = (self.outer - 1).checked_mul(self.leading)?;
        last_matrix.checked_add(last_line)?.checked_add(self.inner)
    }

    pub(super) fn check_within(self, len: usize) -> Result<()> {
        match self.extent() {
            _ if self.leading < self.inner => Err(invalid!(
                "a {self} matrix needs a leading dimension of at least {}",
                self.inner
            )),
            Some(extent) if extent <= len => Ok(()),
            Some(extent) => {
                Err(invalid!("a {self} matrix spans {extent} elements, but the buffer has {len}"))
            }
            None => Err(invalid!("the size of a {self} matrix overflows")),
        }
    }

    /// Refuses an output in which two elements share a place. It must have passed `check_within`.
    pub(super) fn check_distinct(self) -> Result<()> {
        if self.count > 1 && !self.is_empty() && self.lines_collide() {
            return Err(invalid!(
                "the matrices of the output {self} overlap, so their results would race. \
                 Use a larger batch stride."
            ));
        }
        Ok(())
    }

    /// Whether two matrices of the batch share an element. They do if some `i * stride` and
    /// `j * leading`, not both zero, are less than a line's length apart.
    pub(crate) fn lines_collide(self) -> bool {
        let Self { inner, outer, leading, count, stride, .. } = self;
        let follow_each_other = stride >= (outer - 1) * leading + inner;
        let side_by_side = stride >= inner && leading >= (count - 1) * stride + inner;
        if follow_each_other || side_by_side {
            return false;
        }
        // If there are more elements than places, two must share one. Otherwise `count * outer` is
        // at most the buffer's length, so looping over the smaller of the two is quick.
        let elements = count.checked_mul(outer * inner);
        if stride < inner || elements.is_none() || elements > self.extent() {
            return true;
        }
        let (few, many) = ((count, stride), (outer, leading));
        let ((steps, step), (others, other)) =
            if count < outer { (few, many) } else { (many, few) };
        (1..steps).map(|i| i * step).any(|offset| {
            let nearest = [offset / other, offset / other + 1];
            nearest.into_iter().any(|j| offset.abs_diff(j.min(others - 1) * other) < inner)
        })
    }

    /// A block of each matrix, and how far from the first element it starts.
    pub(crate) fn block(
        self,
        rows: impl RangeBounds<usize>,
        columns: impl RangeBounds<usize>,
    ) -> Result<(Self, usize)> {
        let rows = self.range("rows", rows, self.rows())?;
        let columns = self.range("columns", columns, self.columns())?;
        let (lines, within) = if self.is_row_major() { (rows, columns) } else { (columns, rows) };
        let block = Self { inner: within.len(), outer: lines.len(), ..self };
        let offset = if block.is_empty() { 0 } else { lines.start * self.leading + within.start };
        Ok((block, offset))
    }

    fn range(
        self,
        name: &str,
        bounds: impl RangeBounds<usize>,
        len: usize,
    ) -> Result<Range<usize>> {
        // An empty matrix can have `usize::MAX` rows, so the ends need a wider type.
        let start = match bounds.start_bound().cloned() {
            Bound::Included(start) => start as u128,
            Bound::Excluded(start) => start as u128 + 1,
            Bound::Unbounded => 0,
        };
        let end = match bounds.end_bound().cloned() {
            Bound::Included(end) => end as u128 + 1,
            Bound::Excluded(end) => end as u128,
            Bound::Unbounded => len as u128,
        };
        if start > end || end > len as u128 {
            return Err(invalid!("the {name} {start}..{end} are not within a {self} matrix"));
        }
        Ok(start as usize..end as usize)
    }

    /// One matrix of the batch, and how far from the first element it starts.
    pub(crate) fn item(self, index: usize) -> Result<(Self, usize)> {
        if index >= self.count {
            return Err(invalid!("there is no matrix {index} in {self}"));
        }
        Ok((self.batched(1, 0), if self.is_empty() { 0 } else { index * self.stride }))
    }
}

impl fmt::Display for Layout {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let order = if self.is_row_major() { "row-major" } else { "column-major" };
        write!(f, "{}x{} ({order}", self.rows(), self.columns())?;
        if self.leading != self.inner {
            write!(f, ", leading dimension {}", self.leading)?;
        }
        if self.count != 1 {
            write!(f, ", batch of {} at stride {}", self.count, self.stride)?;
        }
        f.write_str(")")
    }
}

impl fmt::Debug for Layout {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
