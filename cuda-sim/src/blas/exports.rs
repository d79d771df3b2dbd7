//! The cuBLAS and cuBLASLt functions that exist, and the model of each.
//!
//! `T` is the element type, `R` its real part, and `I` the type of sizes.

use std::ffi::{c_char, c_int, c_void};

use cuda_sys::cublas::{
    self, cuComplex as C, cuDoubleComplex as Z, cublasComputeType_t, cublasDiagType_t as Diagonal,
    cublasFillMode_t as Fill, cublasGemmAlgo_t, cublasHandle_t as Handle, cublasMath_t,
    cublasOperation_t as Op, cublasPointerMode_t, cublasSideMode_t as Side, cublasStatus_t,
    cudaDataType, cudaStream_t, libraryPropertyType,
};
use cuda_sys::cublaslt::{
    self, cublasLtHandle_t as LtHandle, cublasLtMatmulAlgo_t,
    cublasLtMatmulAlgoConfigAttributes_t as AlgorithmAttribute, cublasLtMatmulDesc_t as Matmul,
    cublasLtMatmulDescAttributes_t as MatmulAttribute, cublasLtMatmulHeuristicResult_t,
    cublasLtMatmulPreference_t as Preference,
    cublasLtMatmulPreferenceAttributes_t as PreferenceAttribute, cublasLtMatrixLayout_t as Layout,
    cublasLtMatrixLayoutAttribute_t as LayoutAttribute,
};

use super::lt::{self, algorithm, descriptor, matmul};
use super::{gemm, grouped, handle, level1, level1_typed, level2, level3};
use crate::Config;
use crate::driver::call;
use crate::ffi::library::{Export, Library, checked_export, export_table};

type In = *const c_void;

pub(crate) const LIBRARY: Library = Library {
    exports,
    version: Config::cublas,
    // SAFETY: the caller resolves each name to its export, whose type `export_table!` has checked.
    install: |resolve| unsafe {
        cuda_sys::Cublas::install(cublas::Api::load(resolve), cublaslt::Api::load(resolve))
            .map(drop)
    },
    status: |code| super::status(code).0,
    injected: |fault| fault.status.map(|status| status.0),
};

fn exports() -> Vec<Export> {
    #[unsafe(no_mangle)]
    extern "C" fn cublasGetStatusString(status: cublasStatus_t) -> *const c_char {
        handle::status_name(status)
    }
    // SAFETY: the table is empty.
    let blas = unsafe { cublas::Api::load(|_| std::ptr::null()) };
    let describe: unsafe extern "C" fn(_) -> _ = cublasGetStatusString;
    let describe = checked_export(&blas.cublasGetStatusString, describe, describe as In);
    let mut exports = vec![Export { since: Some((11, 6)), ..describe }];
    exports.extend(blas_exports());
    exports.extend(lt_exports());
    // The bindings give it no first version.
    for grouped in exports.iter_mut().filter(|export| export.name == "cublasGemmGroupedBatchedEx") {
        grouped.since = Some((12, 5));
    }
    exports
}

export_table! {
    blas_exports(cublas::Api) -> cublasStatus_t;

    cublasCreate_v2(out: *mut Handle) => handle::create;
    cublasDestroy_v2(handle: Handle) => handle::destroy;
    cublasGetProperty(which: libraryPropertyType, out: *mut c_int) => handle::property;
    cublasGetVersion_v2(handle: Handle, out: *mut c_int) => handle::version;
    cublasSetStream_v2(handle: Handle, stream: cudaStream_t) => handle::set_stream;
    cublasGetStream_v2(handle: Handle, out: *mut cudaStream_t) => handle::stream;
    cublasSetWorkspace_v2(handle: Handle, start: *mut c_void, len: usize) => handle::set_workspace;
    cublasSetPointerMode_v2(handle: Handle, mode: cublasPointerMode_t) => handle::set_pointer_mode;
    cublasGetPointerMode_v2(handle: Handle, out: *mut cublasPointerMode_t) => handle::pointer_mode;
    cublasSetMathMode(handle: Handle, mode: cublasMath_t) => handle::set_math_mode;
    cublasGetMathMode(handle: Handle, out: *mut cublasMath_t) => handle::math_mode;

    cublasSaxpy_v2[T = f32, I = c_int], cublasSaxpy_v2_64[T = f32, I = i64],
    cublasDaxpy_v2[T = f64, I = c_int], cublasDaxpy_v2_64[T = f64, I = i64],
    cublasCaxpy_v2[T = C, I = c_int], cublasCaxpy_v2_64[T = C, I = i64],
    cublasZaxpy_v2[T = Z, I = c_int], cublasZaxpy_v2_64[T = Z, I = i64]
        (
            handle: Handle, n: I, alpha: *const T, x: *const T, incx: I, y: *mut T, incy: I,
        ) => level1::axpy;

    cublasSscal_v2[T = f32, I = c_int], cublasSscal_v2_64[T = f32, I = i64],
    cublasDscal_v2[T = f64, I = c_int], cublasDscal_v2_64[T = f64, I = i64],
    cublasCscal_v2[T = C, I = c_int], cublasCscal_v2_64[T = C, I = i64],
    cublasZscal_v2[T = Z, I = c_int], cublasZscal_v2_64[T = Z, I = i64]
        (handle: Handle, n: I, alpha: *const T, x: *mut T, incx: I) => level1::scal;

    cublasCsscal_v2[T = C, R = f32, I = c_int], cublasCsscal_v2_64[T = C, R = f32, I = i64],
    cublasZdscal_v2[T = Z, R = f64, I = c_int], cublasZdscal_v2_64[T = Z, R = f64, I = i64]
        (handle: Handle, n: I, alpha: *const R, x: *mut T, incx: I) => level1::scal;

    cublasScopy_v2[T = f32, I = c_int], cublasScopy_v2_64[T = f32, I = i64],
    cublasDcopy_v2[T = f64, I = c_int], cublasDcopy_v2_64[T = f64, I = i64],
    cublasCcopy_v2[T = C, I = c_int], cublasCcopy_v2_64[T = C, I = i64],
    cublasZcopy_v2[T = Z, I = c_int], cublasZcopy_v2_64[T = Z, I = i64]
        (handle: Handle, n: I, x: *const T, incx: I, y: *mut T, incy: I) => level1::copy;

    cublasSswap_v2[T = f32, I = c_int], cublasSswap_v2_64[T = f32, I = i64],
    cublasDswap_v2[T = f64, I = c_int], cublasDswap_v2_64[T = f64, I = i64],
    cublasCswap_v2[T = C, I = c_int], cublasCswap_v2_64[T = C, I = i64],
    cublasZswap_v2[T = Z, I = c_int], cublasZswap_v2_64[T = Z, I = i64]
        (handle: Handle, n: I, x: *mut T, incx: I, y: *mut T, incy: I) => level1::swap;

    cublasSdot_v2[T = f32, I = c_int], cublasSdot_v2_64[T = f32, I = i64],
    cublasDdot_v2[T = f64, I = c_int], cublasDdot_v2_64[T = f64, I = i64],
    cublasCdotu_v2[T = C, I = c_int], cublasCdotu_v2_64[T = C, I = i64],
    cublasZdotu_v2[T = Z, I = c_int], cublasZdotu_v2_64[T = Z, I = i64]
        (
            handle: Handle, n: I, x: *const T, incx: I, y: *const T, incy: I, result: *mut T,
        ) => level1::dot::<false>;

    cublasCdotc_v2[T = C, I = c_int], cublasCdotc_v2_64[T = C, I = i64],
    cublasZdotc_v2[T = Z, I = c_int], cublasZdotc_v2_64[T = Z, I = i64]
        (
            handle: Handle, n: I, x: *const T, incx: I, y: *const T, incy: I, result: *mut T,
        ) => level1::dot::<true>;

    cublasSnrm2_v2[T = f32, R = f32, I = c_int], cublasSnrm2_v2_64[T = f32, R = f32, I = i64],
    cublasDnrm2_v2[T = f64, R = f64, I = c_int], cublasDnrm2_v2_64[T = f64, R = f64, I = i64],
    cublasScnrm2_v2[T = C, R = f32, I = c_int], cublasScnrm2_v2_64[T = C, R = f32, I = i64],
    cublasDznrm2_v2[T = Z, R = f64, I = c_int], cublasDznrm2_v2_64[T = Z, R = f64, I = i64]
        (handle: Handle, n: I, x: *const T, incx: I, result: *mut R) => level1::nrm2;

    cublasSasum_v2[T = f32, R = f32, I = c_int], cublasSasum_v2_64[T = f32, R = f32, I = i64],
    cublasDasum_v2[T = f64, R = f64, I = c_int], cublasDasum_v2_64[T = f64, R = f64, I = i64],
    cublasScasum_v2[T = C, R = f32, I = c_int], cublasScasum_v2_64[T = C, R = f32, I = i64],
    cublasDzasum_v2[T = Z, R = f64, I = c_int], cublasDzasum_v2_64[T = Z, R = f64, I = i64]
        (handle: Handle, n: I, x: *const T, incx: I, result: *mut R) => level1::asum;

    cublasIsamax_v2[T = f32, I = c_int], cublasIsamax_v2_64[T = f32, I = i64],
    cublasIdamax_v2[T = f64, I = c_int], cublasIdamax_v2_64[T = f64, I = i64],
    cublasIcamax_v2[T = C, I = c_int], cublasIcamax_v2_64[T = C, I = i64],
    cublasIzamax_v2[T = Z, I = c_int], cublasIzamax_v2_64[T = Z, I = i64]
        (handle: Handle, n: I, x: *const T, incx: I, result: *mut I) => level1::amax;

    cublasSrot_v2[T = f32, R = f32, I = c_int], cublasSrot_v2_64[T = f32, R = f32, I = i64],
    cublasDrot_v2[T = f64, R = f64, I = c_int], cublasDrot_v2_64[T = f64, R = f64, I = i64],
    cublasCsrot_v2[T = C, R = f32, I = c_int], cublasCsrot_v2_64[T = C, R = f32, I = i64],
    cublasZdrot_v2[T = Z, R = f64, I = c_int], cublasZdrot_v2_64[T = Z, R = f64, I = i64]
        (
            handle: Handle, n: I, x: *mut T, incx: I, y: *mut T, incy: I, c: *const R, s: *const R,
        ) => level1::rot;

    cublasCrot_v2[T = C, R = f32, I = c_int], cublasCrot_v2_64[T = C, R = f32, I = i64],
    cublasZrot_v2[T = Z, R = f64, I = c_int], cublasZrot_v2_64[T = Z, R = f64, I = i64]
        (
            handle: Handle, n: I, x: *mut T, incx: I, y: *mut T, incy: I, c: *const R, s: *const T,
        ) => level1::rot;

    cublasAxpyEx[I = c_int], cublasAxpyEx_64[I = i64]
        (
            handle: Handle, n: I, alpha: In, type_alpha: cudaDataType, x: In, type_x: cudaDataType,
            incx: I, y: *mut c_void, type_y: cudaDataType, incy: I, execution: cudaDataType,
        ) => level1_typed::axpy;

    cublasScalEx[I = c_int], cublasScalEx_64[I = i64]
        (
            handle: Handle, n: I, alpha: In, type_alpha: cudaDataType, x: *mut c_void,
            type_x: cudaDataType, incx: I, execution: cudaDataType,
        ) => level1_typed::scal;

    cublasDotEx[I = c_int], cublasDotEx_64[I = i64]
        (
            handle: Handle, n: I, x: In, type_x: cudaDataType, incx: I, y: In, type_y: cudaDataType,
            incy: I, result: *mut c_void, type_result: cudaDataType, execution: cudaDataType,
        ) => level1_typed::dot;

    cublasNrm2Ex[I = c_int], cublasNrm2Ex_64[I = i64]
        (
            handle: Handle, n: I, x: In, type_x: cudaDataType, incx: I, result: *mut c_void,
            type_result: cudaDataType, execution: cudaDataType,
        ) => level1_typed::nrm2;

    cublasSgemv_v2[T = f32, I = c_int], cublasSgemv_v2_64[T = f32, I = i64],
    cublasDgemv_v2[T = f64, I = c_int], cublasDgemv_v2_64[T = f64, I = i64],
    cublasCgemv_v2[T = C, I = c_int], cublasCgemv_v2_64[T = C, I = i64],
    cublasZgemv_v2[T = Z, I = c_int], cublasZgemv_v2_64[T = Z, I = i64]
        (
            handle: Handle, op: Op, m: I, n: I, alpha: *const T, a: *const T, lda: I, x: *const T,
            incx: I, beta: *const T, y: *mut T, incy: I,
        ) => level2::gemv;

    cublasSger_v2[T = f32, I = c_int], cublasSger_v2_64[T = f32, I = i64],
    cublasDger_v2[T = f64, I = c_int], cublasDger_v2_64[T = f64, I = i64],
    cublasCgeru_v2[T = C, I = c_int], cublasCgeru_v2_64[T = C, I = i64],
    cublasZgeru_v2[T = Z, I = c_int], cublasZgeru_v2_64[T = Z, I = i64]
        (
            handle: Handle, m: I, n: I, alpha: *const T, x: *const T, incx: I, y: *const T, incy: I,
            a: *mut T, lda: I,
        ) => level2::ger::<false>;

    cublasCgerc_v2[T = C, I = c_int], cublasCgerc_v2_64[T = C, I = i64],
    cublasZgerc_v2[T = Z, I = c_int], cublasZgerc_v2_64[T = Z, I = i64]
        (
            handle: Handle, m: I, n: I, alpha: *const T, x: *const T, incx: I, y: *const T, incy: I,
            a: *mut T, lda: I,
        ) => level2::ger::<true>;

    cublasSsymv_v2[T = f32, I = c_int], cublasSsymv_v2_64[T = f32, I = i64],
    cublasDsymv_v2[T = f64, I = c_int], cublasDsymv_v2_64[T = f64, I = i64],
    cublasCsymv_v2[T = C, I = c_int], cublasCsymv_v2_64[T = C, I = i64],
    cublasZsymv_v2[T = Z, I = c_int], cublasZsymv_v2_64[T = Z, I = i64]
        (
            handle: Handle, fill: Fill, n: I, alpha: *const T, a: *const T, lda: I, x: *const T,
            incx: I, beta: *const T, y: *mut T, incy: I,
        ) => level2::symv::<false>;

    cublasChemv_v2[T = C, I = c_int], cublasChemv_v2_64[T = C, I = i64],
    cublasZhemv_v2[T = Z, I = c_int], cublasZhemv_v2_64[T = Z, I = i64]
        (
            handle: Handle, fill: Fill, n: I, alpha: *const T, a: *const T, lda: I, x: *const T,
            incx: I, beta: *const T, y: *mut T, incy: I,
        ) => level2::symv::<true>;

    cublasStrsv_v2[T = f32, I = c_int], cublasStrsv_v2_64[T = f32, I = i64],
    cublasDtrsv_v2[T = f64, I = c_int], cublasDtrsv_v2_64[T = f64, I = i64],
    cublasCtrsv_v2[T = C, I = c_int], cublasCtrsv_v2_64[T = C, I = i64],
    cublasZtrsv_v2[T = Z, I = c_int], cublasZtrsv_v2_64[T = Z, I = i64]
        (
            handle: Handle, fill: Fill, op: Op, diagonal: Diagonal, n: I, a: *const T, lda: I,
            x: *mut T, incx: I,
        ) => level2::trsv;

    cublasSsyrk_v2[T = f32, I = c_int], cublasSsyrk_v2_64[T = f32, I = i64],
    cublasDsyrk_v2[T = f64, I = c_int], cublasDsyrk_v2_64[T = f64, I = i64],
    cublasCsyrk_v2[T = C, I = c_int], cublasCsyrk_v2_64[T = C, I = i64],
    cublasZsyrk_v2[T = Z, I = c_int], cublasZsyrk_v2_64[T = Z, I = i64]
        (
            handle: Handle, fill: Fill, op: Op, n: I, k: I, alpha: *const T, a: *const T, lda: I,
            beta: *const T, c: *mut T, ldc: I,
        ) => level3::syrk::<false>;

    cublasCherk_v2[T = C, R = f32, I = c_int], cublasCherk_v2_64[T = C, R = f32, I = i64],
    cublasZherk_v2[T = Z, R = f64, I = c_int], cublasZherk_v2_64[T = Z, R = f64, I = i64]
        (
            handle: Handle, fill: Fill, op: Op, n: I, k: I, alpha: *const R, a: *const T, lda: I,
            beta: *const R, c: *mut T, ldc: I,
        ) => level3::syrk::<true>;

    cublasSsymm_v2[T = f32, I = c_int], cublasSsymm_v2_64[T = f32, I = i64],
    cublasDsymm_v2[T = f64, I = c_int], cublasDsymm_v2_64[T = f64, I = i64],
    cublasCsymm_v2[T = C, I = c_int], cublasCsymm_v2_64[T = C, I = i64],
    cublasZsymm_v2[T = Z, I = c_int], cublasZsymm_v2_64[T = Z, I = i64]
        (
            handle: Handle, side: Side, fill: Fill, m: I, n: I, alpha: *const T, a: *const T,
            lda: I, b: *const T, ldb: I, beta: *const T, c: *mut T, ldc: I,
        ) => level3::symm::<false>;

    cublasChemm_v2[T = C, I = c_int], cublasChemm_v2_64[T = C, I = i64],
    cublasZhemm_v2[T = Z, I = c_int], cublasZhemm_v2_64[T = Z, I = i64]
        (
            handle: Handle, side: Side, fill: Fill, m: I, n: I, alpha: *const T, a: *const T,
            lda: I, b: *const T, ldb: I, beta: *const T, c: *mut T, ldc: I,
        ) => level3::symm::<true>;

    cublasStrsm_v2[T = f32, I = c_int], cublasStrsm_v2_64[T = f32, I = i64],
    cublasDtrsm_v2[T = f64, I = c_int], cublasDtrsm_v2_64[T = f64, I = i64],
    cublasCtrsm_v2[T = C, I = c_int], cublasCtrsm_v2_64[T = C, I = i64],
    cublasZtrsm_v2[T = Z, I = c_int], cublasZtrsm_v2_64[T = Z, I = i64]
        (
            handle: Handle, side: Side, fill: Fill, op: Op, diagonal: Diagonal, m: I, n: I,
            alpha: *const T, a: *const T, lda: I, b: *mut T, ldb: I,
        ) => level3::trsm;

    cublasSgeam[T = f32, I = c_int], cublasSgeam_64[T = f32, I = i64],
    cublasDgeam[T = f64, I = c_int], cublasDgeam_64[T = f64, I = i64],
    cublasCgeam[T = C, I = c_int], cublasCgeam_64[T = C, I = i64],
    cublasZgeam[T = Z, I = c_int], cublasZgeam_64[T = Z, I = i64]
        (
            handle: Handle, op_a: Op, op_b: Op, m: I, n: I, alpha: *const T, a: *const T, lda: I,
            beta: *const T, b: *const T, ldb: I, c: *mut T, ldc: I,
        ) => level3::geam;

    cublasSgemm_v2[T = f32, I = c_int], cublasSgemm_v2_64[T = f32, I = i64],
    cublasDgemm_v2[T = f64, I = c_int], cublasDgemm_v2_64[T = f64, I = i64],
    cublasCgemm_v2[T = C, I = c_int], cublasCgemm_v2_64[T = C, I = i64],
    cublasZgemm_v2[T = Z, I = c_int], cublasZgemm_v2_64[T = Z, I = i64]
        (
            handle: Handle, op_a: Op, op_b: Op, m: I, n: I, k: I, alpha: *const T, a: *const T,
            lda: I, b: *const T, ldb: I, beta: *const T, c: *mut T, ldc: I,
        ) => gemm::single;

    cublasSgemmStridedBatched[T = f32, I = c_int],
    cublasSgemmStridedBatched_64[T = f32, I = i64],
    cublasDgemmStridedBatched[T = f64, I = c_int],
    cublasDgemmStridedBatched_64[T = f64, I = i64],
    cublasCgemmStridedBatched[T = C, I = c_int],
    cublasCgemmStridedBatched_64[T = C, I = i64],
    cublasZgemmStridedBatched[T = Z, I = c_int],
    cublasZgemmStridedBatched_64[T = Z, I = i64]
        (
            handle: Handle, op_a: Op, op_b: Op, m: I, n: I, k: I, alpha: *const T, a: *const T,
            lda: I, stride_a: i64, b: *const T, ldb: I, stride_b: i64, beta: *const T, c: *mut T,
            ldc: I, stride_c: i64, batches: I,
        ) => gemm::batched;

    cublasGemmEx[I = c_int], cublasGemmEx_64[I = i64]
        (
            handle: Handle, op_a: Op, op_b: Op, m: I, n: I, k: I, alpha: In, a: In,
            type_a: cudaDataType, lda: I, b: In, type_b: cudaDataType, ldb: I, beta: In,
            c: *mut c_void, type_c: cudaDataType, ldc: I, compute: cublasComputeType_t,
            algorithm: cublasGemmAlgo_t,
        ) => gemm::mixed;

    cublasGemmStridedBatchedEx[I = c_int], cublasGemmStridedBatchedEx_64[I = i64]
        (
            handle: Handle, op_a: Op, op_b: Op, m: I, n: I, k: I, alpha: In, a: In,
            type_a: cudaDataType, lda: I, stride_a: i64, b: In, type_b: cudaDataType, ldb: I,
            stride_b: i64, beta: In, c: *mut c_void, type_c: cudaDataType, ldc: I, stride_c: i64,
            batches: I, compute: cublasComputeType_t, algorithm: cublasGemmAlgo_t,
        ) => gemm::mixed_batched;

    cublasGemmBatchedEx(
        handle: Handle, op_a: Op, op_b: Op, m: c_int, n: c_int, k: c_int, alpha: In, a: *const In,
        type_a: cudaDataType, lda: c_int, b: *const In, type_b: cudaDataType, ldb: c_int, beta: In,
        c: *const *mut c_void, type_c: cudaDataType, ldc: c_int, count: c_int,
        compute: cublasComputeType_t, algorithm: cublasGemmAlgo_t,
    ) => grouped::batched;

    cublasGemmGroupedBatchedEx(
        handle: Handle, op_a: *const Op, op_b: *const Op, m: *const c_int, n: *const c_int,
        k: *const c_int, alpha: In, a: *const In, type_a: cudaDataType, lda: *const c_int,
        b: *const In, type_b: cudaDataType, ldb: *const c_int, beta: In, c: *const *mut c_void,
        type_c: cudaDataType, ldc: *const c_int, groups: c_int, counts: *const c_int,
        compute: cublasComputeType_t,
    ) => grouped::grouped;
}

export_table! {
    lt_exports(cublaslt::Api) -> cublasStatus_t;

    cublasLtCreate(out: *mut LtHandle) => lt::create;
    cublasLtDestroy(handle: LtHandle) => lt::destroy;
    cublasLtLoggerSetLevel(level: c_int) => super::logger::set_level;
    cublasLtLoggerOpenFile(path: *const c_char) => super::logger::open_file;
    cublasLtGetProperty(which: libraryPropertyType, out: *mut c_int) => handle::property;

    cublasLtMatmulDescCreate(out: *mut Matmul, compute: cublasComputeType_t, scale: cudaDataType)
        => descriptor::create_matmul;
    cublasLtMatrixLayoutCreate(out: *mut Layout, of: cudaDataType, rows: u64, columns: u64, ld: i64)
        => descriptor::create_layout;
    cublasLtMatmulPreferenceCreate(out: *mut Preference) => descriptor::create_preference;

    cublasLtMatmulDescDestroy[D = Matmul, A = MatmulAttribute],
    cublasLtMatrixLayoutDestroy[D = Layout, A = LayoutAttribute],
    cublasLtMatmulPreferenceDestroy[D = Preference, A = PreferenceAttribute]
        (object: D) => descriptor::destroy::<A>;

    cublasLtMatmulDescSetAttribute[D = Matmul, A = MatmulAttribute],
    cublasLtMatrixLayoutSetAttribute[D = Layout, A = LayoutAttribute],
    cublasLtMatmulPreferenceSetAttribute[D = Preference, A = PreferenceAttribute]
        (object: D, which: A, value: In, len: usize) => descriptor::set::<A>;

    cublasLtMatmulAlgoGetHeuristic(
        handle: LtHandle, operation: Matmul, a: Layout, b: Layout, c: Layout, d: Layout,
        preference: Preference, wanted: c_int, results: *mut cublasLtMatmulHeuristicResult_t,
        count: *mut c_int,
    ) => algorithm::heuristic;

    cublasLtMatmulAlgoGetIds(
        handle: LtHandle, compute: cublasComputeType_t, scale: cudaDataType, a: cudaDataType,
        b: cudaDataType, c: cudaDataType, d: cudaDataType, wanted: c_int, ids: *mut c_int,
        count: *mut c_int,
    ) => algorithm::ids;

    cublasLtMatmulAlgoInit(
        handle: LtHandle, compute: cublasComputeType_t, scale: cudaDataType, a: cudaDataType,
        b: cudaDataType, c: cudaDataType, d: cudaDataType, id: c_int, out: *mut cublasLtMatmulAlgo_t,
    ) => algorithm::init;

    cublasLtMatmulAlgoConfigGetAttribute(
        algorithm: *const cublasLtMatmulAlgo_t, which: AlgorithmAttribute, value: *mut c_void,
        len: usize, written: *mut usize,
    ) => algorithm::algorithm_attribute;

    cublasLtMatmul(
        handle: LtHandle, operation: Matmul, alpha: In, a: In, layout_a: Layout, b: In,
        layout_b: Layout, beta: In, c: In, layout_c: Layout, d: *mut c_void, layout_d: Layout,
        algorithm: *const cublasLtMatmulAlgo_t, workspace: *mut c_void, workspace_len: usize,
        stream: cudaStream_t,
    ) => matmul::run;
}
