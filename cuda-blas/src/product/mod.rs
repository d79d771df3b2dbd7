//! The matrix product through cuBLAS's own GEMM, with its types erased.

mod gemm;
mod groups;
mod operands;
mod split;

pub(crate) use gemm::Product;
pub(crate) use groups::Groups;
pub(crate) use operands::{
    Operands, ZEROS_DEPTH, allocate_zeros, check_integer_inputs, check_product, needs_cublas_11,
};
pub(crate) use split::{
    MAX_INTEGER_LINES, MAX_VECTOR_LEN, MAX_VECTOR_SIDE, batch_defect, cuts, has_vast_line,
    is_vast_input,
};
