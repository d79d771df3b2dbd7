//! cuBLASLt.

pub(super) mod algorithm;
mod defects;
pub(super) mod descriptor;
mod epilogue;
pub(super) mod matmul;
mod problem;
mod scales;

use cuda_sys::cublaslt::cublasLtHandle_t;

use crate::driver::{Id, State, live};
use crate::ffi::argument::Out;
use crate::ffi::outcome::Outcome;

pub(super) fn create(state: &mut State, out: Out<cublasLtHandle_t>) -> Outcome {
    let (id, context) = state.open_blas(out)?;
    state.blas().lt_handles.insert(id, context);
    Ok(())
}

pub(super) fn destroy(state: &mut State, id: Id) -> Outcome {
    let context = *live!(state.blas().lt_handles, id, "cuBLASLt handle");
    state.close_blas(id, context)
}

fn check_handle(state: &mut State, id: Id) -> Outcome {
    let context = *live!(state.blas().lt_handles, id, "cuBLASLt handle");
    state.check_current(context)?;
    state.health(context)
}
