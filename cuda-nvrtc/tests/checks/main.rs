//! Kernels with a check before each access. They are assembled by NVRTC's ptxas and run on the
//! simulator, which fails a test on any access outside a buffer or an array.

mod correct;
mod escapes;
mod failures;
mod footprints;
mod harness;
mod random;
