//! cuBLASLt: products with a fused epilogue, each run through a plan that is made once for its form.

mod agreement;
mod algorithm;
mod autotune;
mod cache;
mod descriptor;
mod epilogue;
mod job;
mod kernel;
mod matmul;
mod plan;
mod problem;
mod rules;
mod run;
mod scales;
mod training;
mod tuned;

pub use autotune::Tuning;
pub(crate) use autotune::tune;
pub(crate) use cache::{Plans, Tunings};
pub(crate) use epilogue::Epilogues;
pub(crate) use job::Job;
pub use matmul::Matmul;
pub use problem::Activation;
pub use scales::Scales;
