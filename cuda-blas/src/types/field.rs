//! cuBLAS's routines by element type and index width, so that each wrapper is written once.

use std::ffi::c_int;

use cuda_driver::Complex;
use cuda_sys::Symbol;
use cuda_sys::cublas::{
    Api, cublasDiagType_t as Diag, cublasFillMode_t as Fill, cublasHandle_t,
    cublasOperation_t as Op, cublasSideMode_t as Side, cublasStatus_t, double2, float2,
};

/// A routine with these parameters after the handle.
macro_rules! routine {
    ($($parameter:ty),*) => {
        Symbol<unsafe extern "C" fn(cublasHandle_t, $($parameter),*) -> cublasStatus_t>
    };
}

/// The routines for elements `T` with real parts `R`, and sizes of type `I`.
#[allow(missing_debug_implementations, unreachable_pub)]
pub struct Routines<T, R, I> {
    pub(crate) axpy: routine!(I, *const T, *const T, I, *mut T, I),
    pub(crate) scal: routine!(I, *const T, *mut T, I),
    pub(crate) copy: routine!(I, *const T, I, *mut T, I),
    pub(crate) swap: routine!(I, *mut T, I, *mut T, I),
    pub(crate) rot: routine!(I, *mut T, I, *mut T, I, *const R, *const R),
    pub(crate) dot: routine!(I, *const T, I, *const T, I, *mut T),
    pub(crate) dotc: routine!(I, *const T, I, *const T, I, *mut T),
    pub(crate) nrm2: routine!(I, *const T, I, *mut R),
    pub(crate) asum: routine!(I, *const T, I, *mut R),
    pub(crate) iamax: routine!(I, *const T, I, *mut I),
    pub(crate) gemv: routine!(Op, I, I, *const T, *const T, I, *const T, I, *const T, *mut T, I),
    pub(crate) ger: routine!(I, I, *const T, *const T, I, *const T, I, *mut T, I),
    pub(crate) symv: routine!(Fill, I, *const T, *const T, I, *const T, I, *const T, *mut T, I),
    pub(crate) gerc: routine!(I, I, *const T, *const T, I, *const T, I, *mut T, I),
    pub(crate) hemv: routine!(Fill, I, *const T, *const T, I, *const T, I, *const T, *mut T, I),
    pub(crate) trsv: routine!(Fill, Op, Diag, I, *const T, I, *mut T, I),
    pub(crate) gemm:
        routine!(Op, Op, I, I, I, *const T, *const T, I, *const T, I, *const T, *mut T, I),
    pub(crate) gemm_batched: routine!(
        Op,
        Op,
        I,
        I,
        I,
        *const T,
        *const T,
        I,
        i64,
        *const T,
        I,
        i64,
        *const T,
        *mut T,
        I,
        i64,
        I
    ),
    pub(crate) syrk: routine!(Fill, Op, I, I, *const T, *const T, I, *const T, *mut T, I),
    pub(crate) symm:
        routine!(Side, Fill, I, I, *const T, *const T, I, *const T, I, *const T, *mut T, I),
    pub(crate) herk: routine!(Fill, Op, I, I, *const R, *const T, I, *const R, *mut T, I),
    pub(crate) hemm:
        routine!(Side, Fill, I, I, *const T, *const T, I, *const T, I, *const T, *mut T, I),
    pub(crate) trsm: routine!(Side, Fill, Op, Diag, I, I, *const T, *const T, I, *mut T, I),
    pub(crate) geam:
        routine!(Op, Op, I, I, *const T, *const T, I, *const T, *const T, I, *mut T, I),
}

/// The element types that have every routine. It seals [`Field`](crate::Field).
#[allow(unreachable_pub)]
pub trait HasRoutines {
    /// The element as cuBLAS declares it.
    type CublasElement;
    type CublasReal;

    fn cublas_routines(api: &Api) -> Routines<Self::CublasElement, Self::CublasReal, c_int>;
    fn cublas_routines_64(api: &Api) -> Routines<Self::CublasElement, Self::CublasReal, i64>;
}

macro_rules! routines {
    ($element:ty, $raw:ty, $real:ty; $($field:ident: $narrow:ident $wide:ident,)*) => {
        impl HasRoutines for $element {
            type CublasElement = $raw;
            type CublasReal = $real;

            fn cublas_routines(api: &Api) -> Routines<$raw, $real, c_int> {
                Routines { $($field: api.$narrow),* }
            }

            fn cublas_routines_64(api: &Api) -> Routines<$raw, $real, i64> {
                Routines { $($field: api.$wide),* }
            }
        }
    };
}

routines! {
    f32, f32, f32;
    axpy: cublasSaxpy_v2 cublasSaxpy_v2_64,
    scal: cublasSscal_v2 cublasSscal_v2_64,
    copy: cublasScopy_v2 cublasScopy_v2_64,
    swap: cublasSswap_v2 cublasSswap_v2_64,
    rot: cublasSrot_v2 cublasSrot_v2_64,
    dot: cublasSdot_v2 cublasSdot_v2_64,
    dotc: cublasSdot_v2 cublasSdot_v2_64,
    nrm2: cublasSnrm2_v2 cublasSnrm2_v2_64,
    asum: cublasSasum_v2 cublasSasum_v2_64,
    iamax: cublasIsamax_v2 cublasIsamax_v2_64,
    gemv: cublasSgemv_v2 cublasSgemv_v2_64,
    ger: cublasSger_v2 cublasSger_v2_64,
    symv: cublasSsymv_v2 cublasSsymv_v2_64,
    gerc: cublasSger_v2 cublasSger_v2_64,
    hemv: cublasSsymv_v2 cublasSsymv_v2_64,
    trsv: cublasStrsv_v2 cublasStrsv_v2_64,
    gemm: cublasSgemm_v2 cublasSgemm_v2_64,
    gemm_batched: cublasSgemmStridedBatched cublasSgemmStridedBatched_64,
    syrk: cublasSsyrk_v2 cublasSsyrk_v2_64,
    symm: cublasSsymm_v2 cublasSsymm_v2_64,
    herk: cublasSsyrk_v2 cublasSsyrk_v2_64,
    hemm: cublasSsymm_v2 cublasSsymm_v2_64,
    trsm: cublasStrsm_v2 cublasStrsm_v2_64,
    geam: cublasSgeam cublasSgeam_64,
}

routines! {
    f64, f64, f64;
    axpy: cublasDaxpy_v2 cublasDaxpy_v2_64,
    scal: cublasDscal_v2 cublasDscal_v2_64,
    copy: cublasDcopy_v2 cublasDcopy_v2_64,
    swap: cublasDswap_v2 cublasDswap_v2_64,
    rot: cublasDrot_v2 cublasDrot_v2_64,
    dot: cublasDdot_v2 cublasDdot_v2_64,
    dotc: cublasDdot_v2 cublasDdot_v2_64,
    nrm2: cublasDnrm2_v2 cublasDnrm2_v2_64,
    asum: cublasDasum_v2 cublasDasum_v2_64,
    iamax: cublasIdamax_v2 cublasIdamax_v2_64,
    gemv: cublasDgemv_v2 cublasDgemv_v2_64,
    ger: cublasDger_v2 cublasDger_v2_64,
    symv: cublasDsymv_v2 cublasDsymv_v2_64,
    gerc: cublasDger_v2 cublasDger_v2_64,
    hemv: cublasDsymv_v2 cublasDsymv_v2_64,
    trsv: cublasDtrsv_v2 cublasDtrsv_v2_64,
    gemm: cublasDgemm_v2 cublasDgemm_v2_64,
    gemm_batched: cublasDgemmStridedBatched cublasDgemmStridedBatched_64,
    syrk: cublasDsyrk_v2 cublasDsyrk_v2_64,
    symm: cublasDsymm_v2 cublasDsymm_v2_64,
    herk: cublasDsyrk_v2 cublasDsyrk_v2_64,
    hemm: cublasDsymm_v2 cublasDsymm_v2_64,
    trsm: cublasDtrsm_v2 cublasDtrsm_v2_64,
    geam: cublasDgeam cublasDgeam_64,
}

routines! {
    Complex<f32>, float2, f32;
    axpy: cublasCaxpy_v2 cublasCaxpy_v2_64,
    scal: cublasCscal_v2 cublasCscal_v2_64,
    copy: cublasCcopy_v2 cublasCcopy_v2_64,
    swap: cublasCswap_v2 cublasCswap_v2_64,
    rot: cublasCsrot_v2 cublasCsrot_v2_64,
    dot: cublasCdotu_v2 cublasCdotu_v2_64,
    dotc: cublasCdotc_v2 cublasCdotc_v2_64,
    nrm2: cublasScnrm2_v2 cublasScnrm2_v2_64,
    asum: cublasScasum_v2 cublasScasum_v2_64,
    iamax: cublasIcamax_v2 cublasIcamax_v2_64,
    gemv: cublasCgemv_v2 cublasCgemv_v2_64,
    ger: cublasCgeru_v2 cublasCgeru_v2_64,
    symv: cublasCsymv_v2 cublasCsymv_v2_64,
    gerc: cublasCgerc_v2 cublasCgerc_v2_64,
    hemv: cublasChemv_v2 cublasChemv_v2_64,
    trsv: cublasCtrsv_v2 cublasCtrsv_v2_64,
    gemm: cublasCgemm_v2 cublasCgemm_v2_64,
    gemm_batched: cublasCgemmStridedBatched cublasCgemmStridedBatched_64,
    syrk: cublasCsyrk_v2 cublasCsyrk_v2_64,
    symm: cublasCsymm_v2 cublasCsymm_v2_64,
    herk: cublasCherk_v2 cublasCherk_v2_64,
    hemm: cublasChemm_v2 cublasChemm_v2_64,
    trsm: cublasCtrsm_v2 cublasCtrsm_v2_64,
    geam: cublasCgeam cublasCgeam_64,
}

routines! {
    Complex<f64>, double2, f64;
    axpy: cublasZaxpy_v2 cublasZaxpy_v2_64,
    scal: cublasZscal_v2 cublasZscal_v2_64,
    copy: cublasZcopy_v2 cublasZcopy_v2_64,
    swap: cublasZswap_v2 cublasZswap_v2_64,
    rot: cublasZdrot_v2 cublasZdrot_v2_64,
    dot: cublasZdotu_v2 cublasZdotu_v2_64,
    dotc: cublasZdotc_v2 cublasZdotc_v2_64,
    nrm2: cublasDznrm2_v2 cublasDznrm2_v2_64,
    asum: cublasDzasum_v2 cublasDzasum_v2_64,
    iamax: cublasIzamax_v2 cublasIzamax_v2_64,
    gemv: cublasZgemv_v2 cublasZgemv_v2_64,
    ger: cublasZgeru_v2 cublasZgeru_v2_64,
    symv: cublasZsymv_v2 cublasZsymv_v2_64,
    gerc: cublasZgerc_v2 cublasZgerc_v2_64,
    hemv: cublasZhemv_v2 cublasZhemv_v2_64,
    trsv: cublasZtrsv_v2 cublasZtrsv_v2_64,
    gemm: cublasZgemm_v2 cublasZgemm_v2_64,
    gemm_batched: cublasZgemmStridedBatched cublasZgemmStridedBatched_64,
    syrk: cublasZsyrk_v2 cublasZsyrk_v2_64,
    symm: cublasZsymm_v2 cublasZsymm_v2_64,
    herk: cublasZherk_v2 cublasZherk_v2_64,
    hemm: cublasZhemm_v2 cublasZhemm_v2_64,
    trsm: cublasZtrsm_v2 cublasZtrsm_v2_64,
    geam: cublasZgeam cublasZgeam_64,
}
