//! Matrix-vector routines.

#![allow(clippy::too_many_arguments, reason = "the C signatures")]

use cuda_sys::cublas::{cublasDiagType_t, cublasFillMode_t, cublasOperation_t};

use super::defects::{Input, spoil_beta};
use super::matrix::{Array, Matrix, Op, Operand, Part, Term};
use super::number::ONE;
use crate::driver::{Id, State};
use crate::ffi::outcome::Outcome;

fn vector(state: &State, x: Array, len: i64, increment: i64) -> Outcome<Matrix> {
    state.rule(increment != 0, "no increment is zero")?;
    Ok(x.vector(len, increment))
}

#[rustfmt::skip]
pub(super) fn gemv(
    state: &mut State, id: Id, op: cublasOperation_t, m: i64, n: i64, alpha: Array, a: Array, lda: i64,
    x: Array, incx: i64, beta: Array, y: Array, incy: i64,
) -> Outcome {
    let handle = state.blas_handle(id)?;
    let a = Operand { stored: a.matrix(state, [m, n], lda)?, op: Op::new(state, op)? };
    let [outputs, inputs] = a.op.shape([m, n]);
    let (x, y) = (vector(state, x, inputs, incx)?, vector(state, y, outputs, incy)?);
    // Unlike GEMM, it does not scale the output when the sum is empty.
    if a.stored.is_empty() {
        return Ok(());
    }
    state.gemv_defects(a.op, outputs, incy)?;
    let spoiler = state.gemv_beta_spoiler(a.op, outputs);
    let [column, output] = [x, y].map(|vector| Input::of(vector, vector.rows as i64, 0));
    let damage = state.plain_spoiler(inputs, 1, [Input::of(a.stored, lda, 0), column, output])?;
    let (alpha, beta) = (handle.scalar(state, alpha)?, handle.scalar(state, beta)?);
    handle.submit(state, move |access| {
        let (alpha, beta) = (damage * alpha.get(access)?, spoil_beta(beta.get(access)?, spoiler));
        let product = Term::new(alpha, || x.read(access).and_then(|x| a.times(access, x, None)))?;
        y.update(access, &product, beta)
    })
}

#[rustfmt::skip]
pub(super) fn ger<const CONJUGATE: bool>(
    state: &mut State, id: Id, m: i64, n: i64, alpha: Array, x: Array, incx: i64, y: Array, incy: i64,
    a: Array, lda: i64,
) -> Outcome {
    let handle = state.blas_handle(id)?;
    let (a, x, y) = (a.matrix(state, [m, n], lda)?, vector(state, x, m, incx)?, vector(state, y, n, incy)?);
    if a.is_empty() {
        return Ok(());
    }
    let (alpha, op) = (handle.scalar(state, alpha)?, if CONJUGATE { Op::Adjoint } else { Op::Transpose });
    handle.submit(state, move |access| {
        let alpha = alpha.get(access)?;
        let product = Term::new(alpha, || Ok(x.read(access)?.times(&y.read(access)?.apply(op))))?;
        a.update(access, &product, ONE)
    })
}

#[rustfmt::skip]
pub(super) fn symv<const HERMITIAN: bool>(
    state: &mut State, id: Id, fill: cublasFillMode_t, n: i64, alpha: Array, a: Array, lda: i64,
    x: Array, incx: i64, beta: Array, y: Array, incy: i64,
) -> Outcome {
    let handle = state.blas_handle(id)?;
    let a = a.matrix(state, [n, n], lda)?.only(Part::half(state, fill)?);
    let (x, y) = (vector(state, x, n, incx)?, vector(state, y, n, incy)?);
    if !HERMITIAN {
        state.symv_defects(a.format, n)?;
    }
    let (alpha, beta) = (handle.scalar(state, alpha)?, handle.scalar(state, beta)?);
    handle.submit(state, move |access| {
        let (alpha, beta) = (alpha.get(access)?, beta.get(access)?);
        let product = Term::new(alpha, || Ok(a.read_mirrored(access, HERMITIAN)?.times(&x.read(access)?)))?;
        y.update(access, &product, beta)
    })
}

#[rustfmt::skip]
pub(super) fn trsv(
    state: &mut State, id: Id, fill: cublasFillMode_t, op: cublasOperation_t, diagonal: cublasDiagType_t, n: i64,
    a: Array, lda: i64, x: Array, incx: i64,
) -> Outcome {
    let handle = state.blas_handle(id)?;
    let (part, op) = (Part::triangle(state, fill, diagonal)?, Op::new(state, op)?);
    let (a, x) = (a.matrix(state, [n, n], lda)?.only(part), vector(state, x, n, incx)?);
    let upper = part.is_upper() == (op == Op::Plain);
    handle.submit(state, move |access| {
        let solution = a.read(access)?.apply(op).solve(upper, x.read(access)?);
        x.write(access, |at| solution[at])
    })
}
