use cuda_blas::{AsMatrix, AsMatrixMut, Blas, Complex, Diagonal, Field, Result, Side, Triangle};
use ndarray::Array2;

use crate::level2::triangular;
use crate::operand::{Number, Values, is_in, mirrored, scaled, shape};
use crate::{Bench, bench, for_fields};

for_fields!(
    syrk_writes_one_triangle,
    herk_writes_one_triangle,
    symm_and_hemm_match,
    trsm_solves,
    geam_matches
);

fn syrk_writes_one_triangle<T: Field + Number>(bench: &mut Bench) -> Result<()> {
    let (n, k, triangle) = (bench.size(), bench.size(), bench.triangle());
    let (a, mut c) = (bench.input::<T>(shape(n, k))?, bench.operand(shape(n, n))?);
    let Bench { stream, blas, rng } = bench;
    let (alpha, beta, old) = (T::random(rng), T::random(rng), c.values());
    blas.syrk(stream, triangle, alpha, a.matrix()?, beta, c.matrix_mut()?)?;
    let new = scaled(alpha, a.values().dot(&a.values().t())) + scaled(beta, old.clone());
    let element = |(r, c)| if is_in(triangle, r, c) { new[(r, c)] } else { old[(r, c)] };
    c.assert_is(stream, Array2::from_shape_fn((n, n), element));
    Ok(())
}

fn herk_writes_one_triangle<T: Field<Real: Number> + Number>(bench: &mut Bench) -> Result<()> {
    let (n, k, triangle) = (bench.size(), bench.size(), bench.triangle());
    let (a, mut c) = (bench.input::<T>(shape(n, k))?, bench.operand(shape(n, n))?);
    let Bench { stream, blas, rng } = bench;
    c.rewrite(stream, |r, c, old| if r == c { old.re.into() } else { old })?;
    let (alpha, beta, old) = (T::Real::random(rng), T::Real::random(rng), c.values());
    blas.herk(stream, triangle, alpha, a.matrix()?, beta, c.matrix_mut()?)?;
    let new =
        scaled(alpha, a.values().dot(&mirrored(&a.values(), true))) + scaled(beta, old.clone());
    let element = |(r, c)| if is_in(triangle, r, c) { new[(r, c)] } else { old[(r, c)] };
    c.assert_is(stream, Array2::from_shape_fn((n, n), element));
    Ok(())
}

/// A side, the shape of the other matrix, and the size of the square one.
fn sided(bench: &mut Bench) -> (Side, usize, usize, usize) {
    let (m, n) = (bench.size(), bench.size());
    if bench.rng.bool() { (Side::Left, m, n, m) } else { (Side::Right, m, n, n) }
}

fn times(side: Side, square: &Values, other: &Values) -> Values {
    if side == Side::Left { square.dot(other) } else { other.dot(square) }
}

fn symm_and_hemm_match<T: Field + Number>(bench: &mut Bench) -> Result<()> {
    let ((side, m, n, size), triangle) = (sided(bench), bench.triangle());
    let mut a = bench.input::<T>(shape(size, size))?;
    let (b, mut c) = (bench.input(shape(m, n))?, bench.operand(shape(m, n))?);
    let Bench { stream, blas, rng } = bench;
    let (alpha, beta, is_hermitian) = (T::random(rng), T::random(rng), rng.bool());
    let whole = a.keep_only(stream, triangle, is_hermitian)?;
    let routine = if is_hermitian { Blas::hemm } else { Blas::symm };
    routine(blas, stream, side, triangle, alpha, a.matrix()?, b.matrix()?, beta, c.matrix_mut()?)?;
    c.assert_is(stream, scaled(alpha, times(side, &whole, &b.values())) + scaled(beta, c.values()));
    Ok(())
}

fn trsm_solves<T: Field + Number>(bench: &mut Bench) -> Result<()> {
    let (side, m, n, size) = sided(bench);
    let (a, mut b) = (triangular::<T>(bench, size)?, bench.operand(shape(m, n))?);
    let Bench { stream, blas, rng } = bench;
    let (alpha, solution) = (T::random(rng), b.values());
    let image = times(side, &a.meant, &solution);
    b.rewrite(stream, |r, c, _| image[(r, c)])?;
    blas.trsm(stream, side, a.triangle, a.diagonal, alpha, a.stored.matrix()?, b.matrix_mut()?)?;
    b.assert_near(stream, &[scaled(alpha, solution)], 1e-2);
    Ok(())
}

fn geam_matches<T: Field + Number>(bench: &mut Bench) -> Result<()> {
    let all = shape(bench.size(), bench.size());
    let (a, b, mut c) = (bench.input::<T>(all)?, bench.input(all)?, bench.operand(all)?);
    let Bench { stream, blas, rng } = bench;
    let (alpha, beta) = (T::random(rng), T::random(rng));
    blas.geam(stream, alpha, a.matrix()?, beta, b.matrix()?, c.matrix_mut()?)?;
    c.assert_is(stream, scaled(alpha, a.values()) + scaled(beta, b.values()));
    Ok(())
}

#[test]
fn a_step_of_blocked_cholesky_runs_within_one_buffer() -> Result<()> {
    let Bench { stream, blas, .. } = bench()?;
    // The leading 2x2 block is factored already, and the 9s must stay.
    let mut a = stream.upload(&[2.0, 9.0, 9.0, 1.0, 1.0, 9.0, 6.0, 5.0, 29.0])?;
    let (top, bottom) = a.matrix_mut(3, 3)?.split_at_row(2)?;
    let (mut panel, corner) = bottom.split_at_column(2)?;
    let factor = top.view().slice(.., ..2)?.t();
    let (side, triangle) = (Side::Right, Triangle::Upper);
    blas.trsm(&stream, side, triangle, Diagonal::Stored, 1.0_f64, factor, panel.view_mut())?;
    blas.syrk(&stream, Triangle::Lower, -1.0, panel.view(), 1.0, corner)?;
    assert_eq!(stream.download(&a)?, [2.0, 9.0, 9.0, 1.0, 1.0, 9.0, 3.0, 2.0, 16.0]);
    Ok(())
}

#[test]
fn herk_that_adds_nothing_leaves_even_the_diagonal_alone() -> Result<()> {
    let Bench { stream, blas, .. } = bench()?;
    let values = [Complex::new(1.0_f32, 2.0); 4];
    let (a, mut c) = (stream.upload(&values)?, stream.upload(&values)?);
    for (alpha, k) in [(0.0, 2), (3.0, 0)] {
        blas.herk(&stream, Triangle::Lower, alpha, a.matrix(2, k)?, 1.0, c.matrix_mut(2, 2)?)?;
        assert_eq!(stream.download(&c)?, values);
    }
    Ok(())
}
