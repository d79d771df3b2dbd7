//! GEMM in all its forms, and the type combinations that cuBLAS has.

#![allow(clippy::too_many_arguments, reason = "the C signatures")]

use cuda_sys::cublas::{cublasComputeType_t, cublasGemmAlgo_t, cublasOperation_t, cudaDataType};

use super::defects::{Input, spoil_beta};
use super::matrix::{Array, Op, Term};
use super::number::{Format, ONE, Rounding};
use crate::ViolationKind;
use crate::driver::{Id, State};
use crate::ffi::argument::Pointer;
use crate::ffi::outcome::{NOT_SUPPORTED, Outcome};

type Compute = cublasComputeType_t;

/// The type of `alpha` and `beta`, if cuBLAS has this combination.
pub(super) fn scale_format(compute: Compute, input: Format, output: Format) -> Option<Format> {
    use Format::*;
    match (compute, input, output) {
        (Compute::CUBLAS_COMPUTE_16F | Compute::CUBLAS_COMPUTE_16F_PEDANTIC, F16, F16) => Some(F16),
        (Compute::CUBLAS_COMPUTE_32I | Compute::CUBLAS_COMPUTE_32I_PEDANTIC, I8, I32) => Some(I32),
        (Compute::CUBLAS_COMPUTE_32F | Compute::CUBLAS_COMPUTE_32F_PEDANTIC, ..) => {
            match (input, output) {
                (F16, F16) | (Bf16, Bf16) | (I8 | F16 | Bf16 | F32, F32) => Some(F32),
                (C32, C32) => Some(C32),
                _ => None,
            }
        }
        (Compute::CUBLAS_COMPUTE_64F | Compute::CUBLAS_COMPUTE_64F_PEDANTIC, F64 | C64, _) => {
            (input == output).then_some(input)
        }
        (_, F32 | C32, _) => (input == output && fast_rounding(compute).is_some()).then_some(input),
        _ => None,
    }
}

pub(super) fn fast_rounding(compute: Compute) -> Option<Rounding> {
    match compute {
        Compute::CUBLAS_COMPUTE_32F_FAST_TF32 => Some(Rounding::Tf32),
        Compute::CUBLAS_COMPUTE_32F_FAST_16F => Some(Rounding::F16),
        Compute::CUBLAS_COMPUTE_32F_FAST_16BF => Some(Rounding::Bf16),
        _ => None,
    }
}

/// Those of the inputs, the output and the scalars, for a call that takes its types as arguments.
pub(super) fn formats(
    state: &mut State,
    [a, b, c]: [cudaDataType; 3],
    compute: Compute,
) -> Outcome<[Format; 3]> {
    if state.config.cublas().0 < 11 {
        return Err(state.unimplemented(
            "this call as cuBLAS 10 declares it, with another kind of compute type",
        ));
    }
    let formats = Format::new(a).zip(Format::new(c)).filter(|_| a == b);
    let formats = formats
        .and_then(|(input, output)| Some([input, output, scale_format(compute, input, output)?]));
    state
        .limit(formats.is_some(), "the data types and the compute type are a listed combination")?;
    let formats = formats.ok_or(NOT_SUPPORTED)?;
    state.limit(
        formats[0] != Format::Bf16 || state.config.sm() >= 80,
        "the device is sm_80 or newer for bf16",
    )?;
    Ok(formats)
}

/// An array with its leading dimension and its batch stride.
struct Strided(Array, i64, i64);

fn multiply(
    state: &mut State,
    id: Id,
    [op_a, op_b]: [cublasOperation_t; 2],
    [m, n, k, batches]: [i64; 4],
    [alpha, beta]: [Array; 2],
    [Strided(a, lda, stride_a), Strided(b, ldb, stride_b), Strided(c, ldc, stride_c)]: [Strided; 3],
    compute: Compute,
) -> Outcome {
    let handle = state.blas_handle(id)?;
    let (a, b) = (a.operand(state, op_a, [m, k], lda)?, b.operand(state, op_b, [k, n], ldb)?);
    let c = c.matrix(state, [m, n], ldc)?;
    state.rule(batches >= 0, "the batch count is not negative")?;
    if c.is_empty() || batches == 0 {
        return Ok(());
    }
    if batches > 1 && stride_c == 0 {
        state.report(ViolationKind::Race, "every batch writes the same matrix");
    }
    if a.stored.format == Format::I8 {
        let strides = if batches > 1 { stride_a | stride_b } else { 0 };
        let offsets = a.stored.address | b.stored.address | (lda | ldb | strides) as u64;
        state.limit(
            offsets.is_multiple_of(4),
            "i8 inputs and their leading dimensions are multiples of 4 bytes",
        )?;
    }
    let (left, right) = (Input::of(a.stored, lda, stride_a), Input::of(b.stored, ldb, stride_b));
    state.gemm_defects(k, batches, [left, right])?;
    let damage = state.plain_spoiler(k, batches, [left, right, Input::of(c, ldc, stride_c)])?;
    let spoiler = match (m, n, b.op) {
        (_, 1, _) => state.gemv_beta_spoiler(a.op, m),
        (1, _, Op::Plain) => state.gemv_beta_spoiler(Op::Transpose, n),
        _ => ONE,
    };
    let obeys_math_mode = compute == Compute::CUBLAS_COMPUTE_32F
        && matches!(a.stored.format, Format::F32 | Format::C32);
    let rounding = if obeys_math_mode { handle.rounding() } else { fast_rounding(compute) };
    let (alpha, beta) = (handle.scalar(state, alpha)?, handle.scalar(state, beta)?);
    let stamp = handle.submit_stamped(state, move |access| {
        let (alpha, beta) = (damage * alpha.get(access)?, spoil_beta(beta.get(access)?, spoiler));
        (0..batches).try_for_each(|batch| {
            let (a, b) =
                (a.offset(stride_a.wrapping_mul(batch)), b.offset(stride_b.wrapping_mul(batch)));
            let product = Term::new(alpha, || {
                let mut sums = b.read(access).and_then(|b| a.times(access, b, rounding))?;
                if compute == Compute::CUBLAS_COMPUTE_16F {
                    sums.values.iter_mut().for_each(|sum| *sum = Rounding::F16.apply(*sum));
                }
                Ok(sums)
            })?;
            c.offset(stride_c.wrapping_mul(batch)).update(access, &product, beta)
        })
    })?;
    state.check_early_read(stamp, [alpha, beta]);
    Ok(())
}

#[rustfmt::skip]
pub(super) fn single(
    state: &mut State, id: Id, op_a: cublasOperation_t, op_b: cublasOperation_t, m: i64, n: i64, k: i64,
    alpha: Array, a: Array, lda: i64, b: Array, ldb: i64, beta: Array, c: Array, ldc: i64,
) -> Outcome {
    batched(state, id, op_a, op_b, m, n, k, alpha, a, lda, 0, b, ldb, 0, beta, c, ldc, 0, 1)
}

#[rustfmt::skip]
pub(super) fn batched(
    state: &mut State, id: Id, op_a: cublasOperation_t, op_b: cublasOperation_t, m: i64, n: i64, k: i64,
    alpha: Array, a: Array, lda: i64, stride_a: i64, b: Array, ldb: i64, stride_b: i64,
    beta: Array, c: Array, ldc: i64, stride_c: i64, batches: i64,
) -> Outcome {
    let double = matches!(c.format, Format::F64 | Format::C64);
    let compute = if double { Compute::CUBLAS_COMPUTE_64F } else { Compute::CUBLAS_COMPUTE_32F };
    let arrays = [Strided(a, lda, stride_a), Strided(b, ldb, stride_b), Strided(c, ldc, stride_c)];
    multiply(state, id, [op_a, op_b], [m, n, k, batches], [alpha, beta], arrays, compute)
}

#[rustfmt::skip]
pub(super) fn mixed(
    state: &mut State, id: Id, op_a: cublasOperation_t, op_b: cublasOperation_t, m: i64, n: i64, k: i64,
    alpha: Pointer, a: Pointer, type_a: cudaDataType, lda: i64, b: Pointer, type_b: cudaDataType, ldb: i64,
    beta: Pointer, c: Pointer, type_c: cudaDataType, ldc: i64, compute: Compute, algorithm: cublasGemmAlgo_t,
) -> Outcome {
    mixed_batched(
        state, id, op_a, op_b, m, n, k, alpha, a, type_a, lda, 0, b, type_b, ldb, 0, beta, c, type_c, ldc, 0, 1,
        compute, algorithm,
    )
}

#[rustfmt::skip]
pub(super) fn mixed_batched(
    state: &mut State, id: Id, op_a: cublasOperation_t, op_b: cublasOperation_t, m: i64, n: i64, k: i64,
    alpha: Pointer, a: Pointer, type_a: cudaDataType, lda: i64, stride_a: i64,
    b: Pointer, type_b: cudaDataType, ldb: i64, stride_b: i64,
    beta: Pointer, c: Pointer, type_c: cudaDataType, ldc: i64, stride_c: i64,
    batches: i64, compute: Compute, _algorithm: cublasGemmAlgo_t,
) -> Outcome {
    let [input, output, scale] = formats(state, [type_a, type_b, type_c], compute)?;
    let typed = |pointer, format| Array { pointer, format };
    let arrays = [
        Strided(typed(a, input), lda, stride_a),
        Strided(typed(b, input), ldb, stride_b),
        Strided(typed(c, output), ldc, stride_c),
    ];
    multiply(state, id, [op_a, op_b], [m, n, k, batches], [typed(alpha, scale), typed(beta, scale)], arrays, compute)
}
