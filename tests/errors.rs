//! One error type, one match on `kind` and one walk of `source` serve every layer.

#![cfg(all(feature = "nvrtc", feature = "blas"))]

use std::error::Error as _;
use std::io;
use std::panic::{RefUnwindSafe, UnwindSafe};

use cuda_safe::nvrtc::Cache;
use cuda_safe::prelude::*;
use cuda_safe::sys::cublas::cublasStatus_t;
use cuda_safe::sys::driver::CUresult;
use cuda_safe::sys::nvrtc::nvrtcResult;
use cuda_safe::{Error, ErrorKind, sys};
use cuda_sim::{Config, Fault, isolated};

#[track_caller]
fn failure<T>(result: Result<T, impl Into<Error>>) -> Error {
    result.err().expect("it fails").into()
}

fn io_kind(error: &Error) -> Option<io::ErrorKind> {
    Some(error.source()?.downcast_ref::<io::Error>()?.kind())
}

fn program(source: &str) -> Program {
    Program::new(source).cache(Cache::off())
}

#[test]
fn out_of_memory_is_one_kind_in_every_layer() {
    isolated(Config::new(), |sim| {
        let ctx = Context::new(0).unwrap();
        // Twice, since a call that runs out of memory may be tried again.
        let no_room = |call| {
            (0..2).for_each(|_| sim.inject(Fault::next(call, CUresult::CUDA_ERROR_OUT_OF_MEMORY)));
        };

        let in_driver = failure(ctx.stream().unwrap().alloc_zeroed::<u8>(1 << 46));
        no_room("cuModuleLoadDataEx");
        let in_nvrtc = failure(program("").architecture("compute_80").module(&ctx));
        no_room("cublasCreate_v2");
        let in_blas = failure(Blas::new(&ctx));

        assert_eq!(in_nvrtc.code(), Some(CUresult::CUDA_ERROR_OUT_OF_MEMORY));
        assert_eq!(in_blas.code(), Some(cublasStatus_t::CUBLAS_STATUS_ALLOC_FAILED));
        assert_eq!(in_blas.code::<CUresult>(), None);
        for error in [in_driver, in_nvrtc, in_blas] {
            assert_eq!(error.kind(), ErrorKind::OutOfMemory, "{error}");
        }
    });
}

#[test]
fn the_compilers_errors_have_common_kinds() {
    isolated(Config::new(), |_| {
        let (ctx, sound) = (Context::new(0).unwrap(), program("__global__ void k(int) {}"));
        assert_eq!(failure(sound.compile("sm_10")).kind(), ErrorKind::Unsupported);
        let rejected = failure(program("oops").compile("sm_80"));
        assert_eq!(rejected.kind(), ErrorKind::Compilation);
        assert_eq!(rejected.code(), Some(nvrtcResult::NVRTC_ERROR_COMPILATION));
        assert!(rejected.diagnostics()[0].line() == Some(1) && rejected.log().contains("oops"));
        assert_eq!(failure(sound.kernel::<(i32,)>(&ctx, "j")).kind(), ErrorKind::NotFound);
        assert_eq!(failure(sound.kernel::<(f32,)>(&ctx, "k")).kind(), ErrorKind::Signature);
    });
}

#[test]
fn a_missing_function_is_unsupported() {
    // SAFETY: a table of no functions.
    let api = unsafe { sys::nvrtc::Api::load(|_| std::ptr::null()) };
    assert_eq!(failure(api.nvrtcVersion.get()).kind(), ErrorKind::Unsupported);
}

#[test]
fn an_unreadable_library_is_unavailable_and_keeps_its_io_error() {
    // SAFETY: there is no such file.
    let cause = unsafe { sys::Cudart::open("no/such/libcudart.so") }.unwrap_err();
    let error = Error::from(cause);
    assert_eq!(error.kind(), ErrorKind::Unavailable);
    assert_eq!(io_kind(&error), Some(io::ErrorKind::NotFound));
}

#[test]
fn an_unreadable_source_keeps_its_io_error() {
    let error = failure(Program::from_file("no/such/kernel.cu").compile("sm_80"));
    assert_eq!(io_kind(&error), Some(io::ErrorKind::NotFound));
    assert!(failure(program("oops").compile("sm_80")).source().is_none());
}

/// An `io::Error` inside would take these traits away, and programs rely on them.
const _: fn() = || {
    fn has_auto_traits<T: Send + Sync + Unpin + UnwindSafe + RefUnwindSafe>() {}
    has_auto_traits::<(Error, sys::LoadError)>();
};
