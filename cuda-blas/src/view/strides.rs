//! Layouts from and to the shapes and strides that tensor libraries keep.

use cuda_driver::Result;

use super::Layout;
use crate::types::{invalid, unsupported};

impl Layout {
    /// The layout of a tensor. Its last two axes are the rows and the columns, and any before them
    /// make up a batch.
    ///
    /// The stride of an axis of length 1 is ignored, and a batch may be broadcast with strides of
    /// 0. The error is [`Unsupported`](crate::ErrorKind::Unsupported) if cuBLAS cannot read the
    /// tensor where it lies, so that a contiguous copy is needed.
    ///
    /// ```
    /// use cuda_blas::Layout;
    ///
    /// let transposed = Layout::from_strides(&[2, 3, 4, 5], &[60, 20, 1, 4])?;
    /// assert_eq!(transposed, Layout::column_major(4, 5).batched(6, 20));
    /// # Ok::<(), cuda_blas::Error>(())
    /// ```
    pub fn from_strides(shape: &[usize], strides: &[usize]) -> Result<Self> {
        let (([batch @ .., rows, columns], [batch_strides @ .., down, across]), true) =
            ((shape, strides), shape.len() == strides.len())
        else {
            return Err(invalid!(
                "a layout needs two or more axes and a stride for each, not the shape {shape:?} \
                 with the strides {strides:?}"
            ));
        };
        let count = batch.iter().try_fold(1_usize, |count, &len| count.checked_mul(len));
        let count = count.ok_or_else(|| invalid!("the size of the shape {shape:?} overflows"))?;
        let dense = Self::row_major(*rows, *columns);
        if shape.contains(&0) {
            return Ok(dense.batched(count, 0));
        }
        let refuse = |reason: &str| {
            unsupported!(
                "cuBLAS cannot use the shape {shape:?} with the strides {strides:?}, since \
                 {reason}. Make a contiguous copy."
            )
        };
        let matrix = (dense.with_steps(*across, *down))
            .or_else(|| Self::column_major(*rows, *columns).with_steps(*down, *across))
            .ok_or_else(|| refuse("it needs rows or columns that are contiguous and apart"))?;
        let stride = common_stride(batch, batch_strides)
            .ok_or_else(|| refuse("the matrices of a batch must be evenly spaced"))?;
        Ok(matrix.batched(count, stride))
    }

    /// The distances to the next matrix, to the next row and to the next column. The first is 0 for
    /// a single matrix.
    pub fn strides(self) -> [usize; 3] {
        let (down, across) = self.steps();
        [self.stride, down, across]
    }

    /// This dense layout with these distances within a line and between lines, if it can have them.
    fn with_steps(self, within: usize, between: usize) -> Option<Self> {
        let leading = if self.outer == 1 { self.inner } else { between };
        let fits = (self.inner == 1 || within == 1) && leading >= self.inner;
        fits.then_some(Self { leading, ..self })
    }
}

/// The one stride that steps through all these axes in order, if there is one.
fn common_stride(shape: &[usize], strides: &[usize]) -> Option<usize> {
    let mut axes = shape.iter().zip(strides).rev().filter(|(len, _)| **len > 1);
    let Some((&(mut covered), &stride)) = axes.next() else { return Some(0) };
    for (len, outer) in axes {
        if covered.checked_mul(stride) != Some(*outer) {
            return None;
        }
        covered *= len;
    }
    Some(stride)
}
