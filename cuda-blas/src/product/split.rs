//! Cutting a GEMM into pieces that stay clear of cuBLAS's defects.

use std::ops::Range;

use cuda_driver::Result;
use cuda_sys::cublas::cudaDataType_t as DataType;

use super::operands::Operands;
use crate::ffi::{Defect, Errata};
use crate::types::{describe, is_wide};
use crate::view::{Grid, Layout};

/// The longest side that [`Defect::VectorSide`] is taken to spare. NVIDIA gives no bound, and 2^20
/// as an example of what fails.
pub(crate) const MAX_VECTOR_SIDE: usize = 1 << 18;

/// The most lines of an output that [`Defect::IntegerSize`] spares.
pub(crate) const MAX_INTEGER_LINES: usize = 65_536;

/// A line of this many elements is under 2 GiB in every type.
const MAX_LINE: usize = 1 << 26;

/// The longest output that [`Defect::VectorLength`] spares. It is a multiple of 16, so a cut keeps
/// the operands aligned.
pub(crate) const MAX_VECTOR_LEN: usize = 3_145_680;

/// The defect that a batch with these inputs would meet, and single products would not.
pub(crate) fn batch_defect(errata: Errata, inputs: [Layout; 2], size: usize) -> Option<Defect> {
    // NVIDIA says "smaller than a few hundred KB".
    let is_small = |input: Layout| input.inner * input.outer * size < 1 << 20;
    let is_shared = |input: Layout| input.count == 1 || input.lines_collide();
    let shares_input = errata.has(Defect::SharedInput)
        && inputs.into_iter().any(|input| !input.is_empty() && is_small(input) && is_shared(input));
    let has_odd_stride = size == 2 && inputs.iter().any(|input| !input.stride.is_multiple_of(8));
    errata.first([(Defect::SharedInput, shares_input), (Defect::OddBatchStride, has_odd_stride)])
}

/// Whether it meets the condition of [`Defect::VastLine`]. `size` is that of an element.
pub(crate) fn has_vast_line(layout: Layout, size: usize) -> bool {
    is_wide([layout.leading.saturating_mul(size)])
}

/// Whether it meets the condition of [`Defect::VastInput`], which counts the padding of every line.
pub(crate) fn is_vast_input(layout: Layout, element: DataType) -> bool {
    element == DataType::CUDA_R_32F && is_wide([layout.leading.saturating_mul(layout.outer)])
}

/// The ways in which cuBLAS might split k between its thread blocks. A GEMM does not say which it
/// has chosen, so to avoid [`Defect::UnevenSplit`] its k must suit all of them.
#[derive(Clone, Copy)]
struct Splits {
    /// The terms that a block loads at a time. Any larger stage is a multiple of this.
    stage: usize,
    most: usize,
}

impl Splits {
    /// NVIDIA states no bounds, so these are estimates, which the probe `lt/splits` tests on a GPU.
    /// `size` is that of an input element, and `tiles` counts the output's tiles of 256 x 256.
    fn new(size: usize, tiles: usize) -> Self {
        // A split only serves to fill the device, which 2,048 blocks do many times over.
        Self { stage: (128 / size).min(64), most: (2048 / tiles.max(1)).clamp(8, 256) }
    }

    /// Whether k may be split into equal parts that are each a whole number of stages, with some terms
    /// left over. That is NVIDIA's condition for the defect.
    fn may_lose_terms(self, k: usize) -> bool {
        // The terms left over are fewer than the parts, and are k less some whole stages. So there are
        // at least `k % stage` of them, and splits into no more parts than that need no test.
        let least_remainder = match k % self.stage {
            0 => self.stage,
            remainder => remainder,
        };
        (least_remainder + 1..=self.most.min(k / self.stage))
            .any(|parts| (1..parts).contains(&(k % (parts * self.stage))))
    }

    /// As many of `k` terms as one call can safely sum. A cut is at a whole stage, to keep alignment.
    fn safe_depth(self, mut k: usize) -> usize {
        while self.may_lose_terms(k) {
            k = (k - 1) / self.stage * self.stage;
        }
        k
    }
}

/// The most that one call may cover of a product.
#[derive(Clone, Copy)]
pub(crate) struct Piece {
    /// m, n and k.
    sizes: [usize; 3],
    is_single: bool,
    /// They may shorten k further.
    splits: Option<Splits>,
    /// Why k is cut, if it is. The pieces along k must add to the output.
    pub(crate) depth_defect: Option<Defect>,
}

impl Operands {
    /// A defect that the GEMM may meet however it is cut. `output` is the type of its result.
    pub(crate) fn kernel_defect(&self, errata: Errata, output: DataType) -> Option<Defect> {
        errata.first([
            (Defect::IntegerResult, output == DataType::CUDA_R_32I),
            (Defect::TensorMemory, self.k() > 0),
        ])
    }

    /// Whether one call meets no defect. The arguments are as for [`Self::largest_piece`].
    pub(crate) fn is_sound(&self, errata: Errata, types: [DataType; 2], products: usize) -> bool {
        self.kernel_defect(errata, types[1]).is_none()
            && self.largest_piece(errata, types, products).is_none()
    }

    /// The defect that a matrix of gibibytes would meet.
    fn span_defect(&self, errata: Errata, [input, output]: [DataType; 2]) -> Option<Defect> {
        let (a, b, c) = (self.a.layout, self.b.layout, self.c.layout);
        let matrices = [(a, input), (b, input), (c, output)];
        let has_line = matrices.iter().any(|&(layout, of)| has_vast_line(layout, describe(of).1));
        let spans = |layout: Layout| is_wide([layout.extent().unwrap_or(0)]);
        errata.first([
            (Defect::VastLine, has_line),
            (Defect::VastInput, is_vast_input(a, input) || is_vast_input(b, input)),
            (Defect::VectorSpan, c.is_vector() && [a, b, c].into_iter().any(spans)),
        ])
    }

    /// The largest piece that meets no defect, or `None` if the whole product meets none. The types
    /// are the inputs' and the output's, and one call computes this many such `products`.
    pub(crate) fn largest_piece(
        &self,
        errata: Errata,
        types @ [input, output]: [DataType; 2],
        products: usize,
    ) -> Option<Piece> {
        let (a, b, c) = (self.a.layout, self.b.layout, self.c.layout);
        let (whole, size) = ([c.inner, c.outer, self.k()], describe(input).1);
        let (mut sizes, mut depth_defect) = (whole, self.span_defect(errata, types));
        let is_vast = depth_defect.is_some();
        if is_vast {
            // Each matrix has its rows and its columns along two of m, n and k.
            for (layout, of, axes) in [(a, input, [0, 2]), (b, input, [2, 1]), (c, output, [0, 1])]
            {
                let [along, across] = if layout.is_row_major() { [axes[1], axes[0]] } else { axes };
                sizes[along] = sizes[along].min(MAX_LINE);
                sizes[across] = sizes[across].min(lines_within_span(layout, describe(of).1));
            }
        }
        if c.inner == 1 && size >= size_of::<f32>() && errata.has(Defect::VectorStride) {
            sizes[1] = sizes[1].min(i32::MAX as usize / c.leading).max(1);
        }
        // A vast product may be cut into single lines, which are vectors too.
        if (c.is_vector() || is_vast) && errata.has(Defect::VectorLength) {
            sizes = [sizes[0].min(MAX_VECTOR_LEN), sizes[1].min(MAX_VECTOR_LEN), sizes[2]];
        }
        if c.is_vector() && errata.has(Defect::VectorSide) {
            sizes = sizes.map(|side| side.min(MAX_VECTOR_SIDE));
            depth_defect = depth_defect.or(Some(Defect::VectorSide));
        }
        let limits_integers = output == DataType::CUDA_R_32I && errata.has(Defect::IntegerSize);
        if limits_integers {
            sizes[1] = sizes[1].min(MAX_INTEGER_LINES);
        }
        let is_single = (limits_integers && products > 1)
            || (c.count > 1
                && (is_vast || limits_integers || batch_defect(errata, [a, b], size).is_some()));

        let is_cut = is_vast || is_single || sizes != whole;
        let tiles = [c.inner.div_ceil(256), c.outer.div_ceil(256), c.count, products];
        let tiles = if is_cut { 1 } else { tiles.into_iter().fold(1, usize::saturating_mul) };
        let splits = errata.has(Defect::UnevenSplit).then(|| Splits::new(size, tiles));
        if sizes[2] == whole[2] {
            let is_uneven = splits.is_some_and(|splits| splits.may_lose_terms(whole[2]));
            depth_defect = is_uneven.then_some(Defect::UnevenSplit);
        }
        (is_cut || depth_defect.is_some()).then_some(Piece {
            sizes,
            is_single,
            splits,
            depth_defect,
        })
    }

    /// Calls `multiply` for each piece, and tells it whether an earlier piece has written the same
    /// outputs. The sizes are those of an input and an output element.
    pub(crate) fn for_each_piece(
        self,
        piece: Piece,
        [input, output]: [usize; 2],
        multiply: &mut dyn FnMut(Self, bool) -> Result<()>,
    ) -> Result<()> {
        let (whole, depths) = (self.c.layout, piece.depths(self.k()));
        for index in 0..if piece.is_single { whole.count } else { 1 } {
            let block = |mut grid: Grid, rows, columns, size| -> Result<Grid> {
                if piece.is_single && grid.layout.count > 1 {
                    grid = grid.part(grid.layout.item(index)?, size);
                }
                let mut block = grid.part(grid.layout.block(rows, columns)?, size);
                // One line has no use for its leading dimension, but the defects go by that.
                if block.layout.outer == 1 && has_vast_line(block.layout, size) {
                    block.layout.leading = block.layout.inner.next_multiple_of(16);
                }
                Ok(block)
            };
            for rows in cuts(whole.inner, piece.sizes[0]) {
                for columns in cuts(whole.outer, piece.sizes[1]) {
                    for terms in &depths {
                        let operands = Self {
                            a: block(self.a, rows.clone(), terms.clone(), input)?,
                            b: block(self.b, terms.clone(), columns.clone(), input)?,
                            c: block(self.c, rows.clone(), columns.clone(), output)?,
                        };
                        multiply(operands, terms.start > 0)?;
                    }
                }
            }
        }
        Ok(())
    }
}

impl Piece {
    /// The terms of each call along k. A k of 0 takes one call.
    fn depths(self, k: usize) -> Vec<Range<usize>> {
        let (mut depths, mut start) = (Vec::new(), 0);
        while start < k || depths.is_empty() {
            let most = self.sizes[2].min(k - start);
            let end = start + self.splits.map_or(most, |splits| splits.safe_depth(most));
            depths.push(start..end);
            start = end;
        }
        depths
    }
}

/// How many lines span under 2^31 elements, with none 2 GiB after the one before.
fn lines_within_span(layout: Layout, size: usize) -> usize {
    match i32::MAX as usize / layout.leading.max(1) {
        _ if has_vast_line(layout, size) => 1,
        // A cut at a multiple of 16 keeps the other operands aligned.
        lines @ 16.. => lines / 16 * 16,
        lines => lines,
    }
}

/// `0..len` in ranges of `step`.
pub(crate) fn cuts(len: usize, step: usize) -> impl Iterator<Item = Range<usize>> {
    (0..len).step_by(step).map(move |at| at..len.min(at + step))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_quick_test_of_k_agrees_with_nvidias_words_and_every_cut_is_safe() {
        for splits in [Splits::new(2, 1), Splits::new(4, 40), Splits::new(16, 1000)] {
            let strikes = |k: usize| {
                (2..=splits.most.min(k)).any(|parts| {
                    !k.is_multiple_of(parts) && (k / parts).is_multiple_of(splits.stage)
                })
            };
            for k in (1..9000).chain((1 << 20)..(1 << 20) + 100) {
                assert_eq!(splits.may_lose_terms(k), strikes(k), "k = {k}");
                let depth = splits.safe_depth(k);
                assert!(depth > 0 && !strikes(depth), "k = {k}");
            }
        }
    }
}
