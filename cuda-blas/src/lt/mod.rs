//! cuBLASLt: products with a fused epilogue, run through a reusable plan.
//!
//! Even the cold functions here are `#[inline]`. As with the other routines, which are generic, only
//! a crate that calls them then spends time on their machine code.

mod agreement;
mod algorithm;
mod apart;
mod autotune;
mod cache;
mod descriptor;
mod epilogue;
mod gemm;
mod kernel;
mod matmul;
mod parts;
mod plan;
mod problem;
mod rules;
mod run;
mod scales;
mod training;
mod tuned;
mod types;

pub use autotune::Tuning;
pub(crate) use cache::Plans;
pub(crate) use epilogue::Epilogue;
pub use matmul::{Activation, Matmul};
pub use plan::Plan;
pub use scales::Scales;
pub use types::{EpilogueInput, MatmulInput};
