//! The scales that undo the quantisation of FP8 inputs.

use cuda_driver::{Result, View};
use cuda_sys::cublaslt::cublasLtMatmulMatrixScale_t as Mode;

use crate::types::invalid;
use crate::view::{Address, Layout, Matrix};

/// The side of a block.
const BLOCK: usize = 128;

/// What the elements of an FP8 input are multiplied by, for [`Matmul::scales`](crate::Matmul::scales).
///
/// A matrix of scales has the shape of its input with each block shrunk to one element, so the
/// scales of `weights.t()` are `scales.t()`. Blocks at the edges may be partial. All but `Tensor`
/// need compute capability 9.0, cuBLAS 12.9, one product and not a batch, and an output that is not
/// FP8. See NVIDIA's guide to [scaling](https://docs.nvidia.com/cuda/cublas/index.html#narrow-precision-data-types-usage).
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum Scales<'a> {
    /// One number for the whole input. The other input has the same. A buffer or a view converts
    /// to this.
    Tensor(View<'a, f32>),
    /// One for each row of `a`, or each column of `b`. The other input has the same.
    #[doc(alias = "OUTER_VEC_32F", alias = "channelwise")]
    RowWise(View<'a, f32>),
    /// One for each 128 elements along k. The other input has blocks too.
    ///
    /// The matrix is dense, and k is not its contiguous axis: it is column-major for `a`, and
    /// row-major for `b`.
    #[doc(alias = "VEC128_32F")]
    Blocks1x128(Matrix<'a, f32>),
    /// One for each 128 x 128 elements. The other input has `Blocks1x128`.
    ///
    /// k is the contiguous axis, and every line is padded to a multiple of 4, the last one too.
    #[doc(alias = "BLK128x128_32F")]
    Blocks128x128(Matrix<'a, f32>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Scaling {
    None,
    Tensor,
    RowWise,
    Blocks1x128,
    Blocks128x128,
}

impl Scaling {
    /// `None` for cuBLASLt's default, since older versions lack the attribute.
    pub(super) fn mode(self) -> Option<Mode> {
        match self {
            Self::None | Self::Tensor => None,
            Self::RowWise => Some(Mode::CUBLASLT_MATMUL_MATRIX_SCALE_OUTER_VEC_32F),
            Self::Blocks1x128 => Some(Mode::CUBLASLT_MATMUL_MATRIX_SCALE_VEC128_32F),
            Self::Blocks128x128 => Some(Mode::CUBLASLT_MATMUL_MATRIX_SCALE_BLK128x128_32F),
        }
    }
}

impl<'a, V: Into<View<'a, f32>>> From<V> for Scales<'a> {
    fn from(scale: V) -> Self {
        Self::Tensor(scale.into())
    }
}

impl<'a> Scales<'a> {
    pub(super) fn scaling(self) -> Scaling {
        match self {
            Self::Tensor(_) => Scaling::Tensor,
            Self::RowWise(_) => Scaling::RowWise,
            Self::Blocks1x128(_) => Scaling::Blocks1x128,
            Self::Blocks128x128(_) => Scaling::Blocks128x128,
        }
    }

    pub(super) fn owner(self) -> View<'a, f32> {
        match self {
            Self::Tensor(view) | Self::RowWise(view) => view,
            Self::Blocks1x128(matrix) | Self::Blocks128x128(matrix) => matrix.owner,
        }
    }

    /// Where they start, if they lie as cuBLASLt will read them for this input. It takes no layout
    /// for them, so it cannot check.
    pub(super) fn address(self, input: Layout, is_b: bool) -> Result<Address> {
        // With k along the columns, `b` is like `a`.
        let turn = |layout: Layout| if is_b { layout.t() } else { layout };
        let (lines, blocks) = (turn(input).rows(), turn(input).columns().div_ceil(BLOCK));
        let (given, needed) = match self {
            Self::Tensor(view) => return Address::of_scalar(view),
            Self::RowWise(view) if view.len() == lines => return Address::of(view),
            Self::RowWise(view) => {
                return Err(invalid!("{input} needs {lines} row-wise scales, not {}", view.len()));
            }
            Self::Blocks1x128(given) => (given, Layout::column_major(lines, blocks)),
            Self::Blocks128x128(given) => {
                let dense = Layout::row_major(lines.div_ceil(BLOCK), blocks);
                (given, dense.leading_dimension(blocks.next_multiple_of(4)))
            }
        };
        check_blocks(given, turn(needed), input)
    }
}

fn check_blocks(scales: Matrix<'_, f32>, needed: Layout, input: Layout) -> Result<Address> {
    let (given, len) = (scales.layout(), needed.outer.saturating_mul(needed.leading));
    let agree = |axis: usize, len| len <= 1 || given.strides()[axis] == needed.strides()[axis];
    let offset = (scales.grid.address.0 - scales.owner.as_raw()) as usize / size_of::<f32>();
    // The last line's padding may lie past the matrix, so it must at least be within the view. The
    // first half of a split has an empty view, which proves nothing.
    let has_padding =
        given.extent() >= Some(len) || len <= scales.owner.len().saturating_sub(offset);
    if !(given.is_single(needed.rows(), needed.columns())
        && agree(1, needed.rows())
        && agree(2, needed.columns())
        && has_padding
        && scales.grid.address.0.is_multiple_of(16))
    {
        return Err(invalid!(
            "the block scales of {input} must be {needed}, aligned to 16 bytes and with {len} \
             elements in their buffer, and these are {scales:?}. Store them that way."
        ));
    }
    Ok(scales.grid.address)
}
