//! The matrices of a product, and the rules that every route has for them.

use cuda_driver::{Buffer, Error, Result, Stream};

use crate::types::{invalid, unsupported};
use crate::view::{Grid, Layout};

/// The matrices of a product as cuBLAS takes them, with a column-major output.
#[derive(Clone, Copy)]
pub(crate) struct Operands {
    pub(crate) a: Grid,
    pub(crate) b: Grid,
    pub(crate) c: Grid,
}

impl Operands {
    /// For a row-major `c`, cuBLAS computes the column-major `cᵀ = bᵀ * aᵀ` in its place.
    pub(crate) fn arrange(a: Grid, b: Grid, c: Grid) -> Self {
        if c.layout.is_row_major() {
            Self { a: b.t(), b: a.t(), c: c.t() }
        } else {
            Self { a, b, c }
        }
    }

    pub(crate) fn k(&self) -> usize {
        self.a.layout.columns()
    }

    /// m, n, k, the three leading dimensions, and the batch count.
    pub(crate) fn sizes(&self) -> [usize; 7] {
        let (a, b, c) = (self.a.layout, self.b.layout, self.c.layout);
        [c.inner, c.outer, self.k(), a.leading, b.leading, c.leading, c.count]
    }
}

pub(crate) fn check_product(routine: &str, a: Layout, b: Layout, c: Layout) -> Result<()> {
    let shapes_agree =
        a.rows() == c.rows() && b.columns() == c.columns() && a.columns() == b.rows();
    let serves = |input: Layout| input.count == 1 || input.count == c.count;
    if !(shapes_agree && serves(a) && serves(b)) {
        return Err(invalid!(
            "{routine} cannot multiply {a} by {b} into {c}. It takes m x k, k x n and m x n, and \
             each input is one matrix or a batch as long as the output. Use t() to transpose."
        ));
    }
    Ok(())
}

pub(crate) fn needs_cublas_11(task: &str) -> Error {
    unsupported!("{task} needs cuBLAS and cuBLASLt from CUDA 11 or later. Install a newer cuBLAS.")
}

/// The integer kernels load four elements at a time.
pub(crate) fn check_integer_inputs(inputs: [Grid; 2]) -> Result<()> {
    for Grid { address, layout, .. } in inputs {
        if !(address.0 as usize | layout.leading | layout.stride).is_multiple_of(4) {
            return Err(invalid!(
                "an i8 input's offset, leading dimension and batch stride must be multiples of 4, \
                 and one has {} elements a line at {:#x}, with a batch stride of {}. Pad it.",
                layout.leading,
                address.0,
                layout.stride
            ));
        }
    }
    Ok(())
}

/// The k of the zeros that stand in for inputs whose k is 0. Every element type has kernels for it.
pub(crate) const ZEROS_DEPTH: usize = 16;

/// Enough zeros for either input of a product with this output. `size` is an input element's.
pub(crate) fn allocate_zeros(stream: &Stream, output: Layout, size: usize) -> Result<Buffer<u8>> {
    stream.alloc_zeroed(output.inner.max(output.outer) * ZEROS_DEPTH * size)
}
