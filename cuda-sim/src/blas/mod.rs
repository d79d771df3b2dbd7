//! A plain reference for cuBLAS and cuBLASLt, with their argument rules and deferred execution.
//!
//! Every routine computes in double precision and rounds once, when it stores its result.

mod defects;
mod dense;
mod exports;
mod gemm;
mod grouped;
mod handle;
mod level1;
mod level1_typed;
mod level2;
mod level3;
mod logger;
mod lt;
mod matrix;
mod number;

use std::collections::BTreeMap;

use cuda_sys::cublas::cublasStatus_t;
use cuda_sys::driver::CUresult;

use crate::driver::{Id, State};
use crate::engine::clock::Stamp;
use crate::ffi::outcome::{Outcome, Stop};

pub(crate) use exports::LIBRARY;

#[derive(Default)]
struct Objects {
    handles: BTreeMap<Id, handle::Handle>,
    /// The context of each cuBLASLt handle.
    lt_handles: BTreeMap<Id, Id>,
    descriptors: BTreeMap<Id, lt::descriptor::Descriptor>,
    /// The last reduction that left its result on the device, and the address of that.
    last_result: Option<(Stamp, u64)>,
}

/// The status with which a cuBLAS call fails when the driver under it does.
fn status(code: CUresult) -> cublasStatus_t {
    match code {
        CUresult::CUDA_ERROR_OUT_OF_MEMORY => cublasStatus_t::CUBLAS_STATUS_ALLOC_FAILED,
        CUresult::CUDA_ERROR_INVALID_VALUE => cublasStatus_t::CUBLAS_STATUS_INVALID_VALUE,
        CUresult::CUDA_ERROR_NOT_SUPPORTED => cublasStatus_t::CUBLAS_STATUS_NOT_SUPPORTED,
        CUresult::CUDA_ERROR_NOT_INITIALIZED | CUresult::CUDA_ERROR_INVALID_HANDLE => {
            cublasStatus_t::CUBLAS_STATUS_NOT_INITIALIZED
        }
        _ => cublasStatus_t::CUBLAS_STATUS_EXECUTION_FAILED,
    }
}

impl State {
    fn blas(&mut self) -> &mut Objects {
        self.objects()
    }

    /// An argument rule. Breaking one is a defined error, so it is explained but is no violation.
    fn rule(&self, holds: bool, rule: &str) -> Outcome {
        self.explain(holds, cublasStatus_t::CUBLAS_STATUS_INVALID_VALUE, rule)
    }

    /// A limit on what cuBLAS supports.
    fn limit(&self, holds: bool, limit: &str) -> Outcome {
        self.explain(holds, cublasStatus_t::CUBLAS_STATUS_NOT_SUPPORTED, limit)
    }

    fn explain(&self, holds: bool, status: cublasStatus_t, rule: &str) -> Outcome {
        if holds {
            return Ok(());
        }
        eprintln!("cuda-sim: {} requires that {rule}", self.call.name);
        Err(Stop::Status(status.0))
    }
}
