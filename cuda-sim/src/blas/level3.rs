//! Matrix-matrix routines other than GEMM.

#![allow(clippy::too_many_arguments, reason = "the C signatures")]

use cuda_sys::cublas::{cublasDiagType_t, cublasFillMode_t, cublasOperation_t, cublasSideMode_t};

use super::defects::Input;
use super::matrix::{Array, Op, Part, Term};
use crate::driver::{Id, State};
use crate::ffi::outcome::Outcome;

/// Whether the square matrix is on the left, and its shape.
fn square(state: &State, side: cublasSideMode_t, m: i64, n: i64) -> Outcome<(bool, [i64; 2])> {
    let left = side == cublasSideMode_t::CUBLAS_SIDE_LEFT;
    state.rule(left || side == cublasSideMode_t::CUBLAS_SIDE_RIGHT, "the side is left or right")?;
    Ok((left, [if left { m } else { n }; 2]))
}

#[rustfmt::skip]
pub(super) fn syrk<const HERMITIAN: bool>(
    state: &mut State, id: Id, fill: cublasFillMode_t, op: cublasOperation_t, n: i64, k: i64, alpha: Array,
    a: Array, lda: i64, beta: Array, c: Array, ldc: i64,
) -> Outcome {
    let handle = state.blas_handle(id)?;
    let (a, c) = (a.operand(state, op, [n, k], lda)?, c.matrix(state, [n, n], ldc)?.only(Part::half(state, fill)?));
    let mirror = if HERMITIAN { Op::Adjoint } else { Op::Transpose };
    let is_listed = !c.format.is_complex() || [Op::Plain, mirror].contains(&a.op);
    state.rule(is_listed, "a complex operation is N, or T for syrk and C for herk")?;
    if !HERMITIAN {
        state.syrk_defects(Input::of(a.stored, lda, 0), Input::of(c, ldc, 0))?;
    }
    let (alpha, beta) = (handle.scalar(state, alpha)?, handle.scalar(state, beta)?);
    handle.submit(state, move |access| {
        let (alpha, beta) = (alpha.get(access)?, beta.get(access)?);
        let product = Term::new(alpha, || a.read(access).map(|a| a.times(&a.clone().apply(mirror))))?;
        let old = Term::new(beta, || c.read_mirrored(access, HERMITIAN))?;
        c.write(access, |at| product.at(at) + old.at(at))
    })
}

#[rustfmt::skip]
pub(super) fn symm<const HERMITIAN: bool>(
    state: &mut State, id: Id, side: cublasSideMode_t, fill: cublasFillMode_t, m: i64, n: i64, alpha: Array,
    a: Array, lda: i64, b: Array, ldb: i64, beta: Array, c: Array, ldc: i64,
) -> Outcome {
    let handle = state.blas_handle(id)?;
    let (left, shape) = square(state, side, m, n)?;
    let a = a.matrix(state, shape, lda)?.only(Part::half(state, fill)?);
    let (b, c) = (b.matrix(state, [m, n], ldb)?, c.matrix(state, [m, n], ldc)?);
    if c.is_empty() {
        return Ok(());
    }
    state.symm_defects()?;
    let (alpha, beta) = (handle.scalar(state, alpha)?, handle.scalar(state, beta)?);
    handle.submit(state, move |access| {
        let (alpha, beta) = (alpha.get(access)?, beta.get(access)?);
        let product = Term::new(alpha, || {
            let (a, b) = (a.read_mirrored(access, HERMITIAN)?, b.read(access)?);
            Ok(if left { a.times(&b) } else { b.times(&a) })
        })?;
        c.update(access, &product, beta)
    })
}

#[rustfmt::skip]
pub(super) fn trsm(
    state: &mut State, id: Id, side: cublasSideMode_t, fill: cublasFillMode_t, op: cublasOperation_t,
    diagonal: cublasDiagType_t, m: i64, n: i64, alpha: Array, a: Array, lda: i64, b: Array, ldb: i64,
) -> Outcome {
    let handle = state.blas_handle(id)?;
    let (left, shape) = square(state, side, m, n)?;
    let (part, op) = (Part::triangle(state, fill, diagonal)?, Op::new(state, op)?);
    let (a, b) = (a.matrix(state, shape, lda)?.only(part), b.matrix(state, [m, n], ldb)?);
    if b.is_empty() {
        return Ok(());
    }
    let alpha = handle.scalar(state, alpha)?;
    // Transposing both sides turns `X * A = B` into a solve from the left.
    let flip = if left { Op::Plain } else { Op::Transpose };
    let upper = part.is_upper() ^ (op != Op::Plain) ^ !left;
    handle.submit(state, move |access| {
        let alpha = alpha.get(access)?;
        let solution = Term::new(alpha, || {
            let triangle = a.read(access)?.apply(op).apply(flip);
            Ok(triangle.solve(upper, b.read(access)?.apply(flip)).apply(flip))
        })?;
        b.write(access, |at| solution.at(at))
    })
}

#[rustfmt::skip]
pub(super) fn geam(
    state: &mut State, id: Id, op_a: cublasOperation_t, op_b: cublasOperation_t, m: i64, n: i64, alpha: Array,
    a: Array, lda: i64, beta: Array, b: Array, ldb: i64, c: Array, ldc: i64,
) -> Outcome {
    let handle = state.blas_handle(id)?;
    let (a, b) = (a.operand(state, op_a, [m, n], lda)?, b.operand(state, op_b, [m, n], ldb)?);
    let c = c.matrix(state, [m, n], ldc)?;
    if c.is_empty() {
        return Ok(());
    }
    for (input, leading) in [(a, lda), (b, ldb)] {
        let safe = input.stored.address != c.address || (input.op == Op::Plain && leading == ldc);
        state.rule(safe, "an input that is also the output is not transposed and has its leading dimension")?;
    }
    let (alpha, beta) = (handle.scalar(state, alpha)?, handle.scalar(state, beta)?);
    handle.submit(state, move |access| {
        let (alpha, beta) = (alpha.get(access)?, beta.get(access)?);
        let (a, b) = (Term::new(alpha, || a.read(access))?, Term::new(beta, || b.read(access))?);
        c.write(access, |at| a.at(at) + b.at(at))
    })
}
