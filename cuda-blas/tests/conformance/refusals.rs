use cuda_blas::{
    AsMatrix, AsMatrixMut, Complex, Diagonal, ErrorKind, Layout, Result, Side, Triangle, Vector,
};

use crate::{Bench, assert_refused, bench};

#[track_caller]
fn assert_invalid<T>(result: Result<T>, parts: &[&str]) {
    assert_refused(result, ErrorKind::InvalidArgument, parts);
}

#[test]
fn shapes_that_disagree_are_refused_and_shown() -> Result<()> {
    let Bench { stream, blas, .. } = bench()?;
    let (s, lower, left) = (&stream, Triangle::Lower, Side::Left);
    let (x, mut y) = (s.upload(&[1.0_f32; 36])?, s.upload(&[7.0_f32; 36])?);
    let (wide, square, three) = (x.matrix(2, 3)?, x.matrix(3, 3)?, x.slice(..3)?);
    let batch = |count| Layout::row_major(3, 3).batched(count, 9);

    assert_invalid(blas.gemm(s, 1.0, wide, wide, 0.0, y.matrix_mut(2, 3)?), &["2x3", "t()"]);
    assert_invalid(blas.gemm(s, 1.0, wide, square, 0.0, y.matrix_mut(3, 2)?), &["3x2"]);
    let (two, c) = (x.matrix_with(batch(2))?, y.matrix_mut_with(batch(3))?);
    assert_invalid(blas.gemm(s, 1.0, two, square, 0.0, c), &["batch of 2", "batch of 3"]);
    assert_invalid(blas.axpy(s, 1.0, three, &mut y), &["3 and 36"]);
    assert_invalid(blas.copy(s, three, &mut y), &["3 and 36"]);
    assert_invalid(blas.dot(s, three, &x), &["3 and 36"]);
    let (short, long) = y.split_at_mut(1)?;
    assert_invalid(blas.swap(s, short, long), &["1 and 35"]);
    let (short, long) = y.split_at_mut(1)?;
    assert_invalid(blas.rot(s, short, long, 1.0, 0.0), &["1 and 35"]);
    assert_invalid(blas.gemv(s, 1.0, wide, three, 0.0, y.slice_mut(..3)?), &["3x3", "2x3"]);
    assert_invalid(blas.gemv(s, 1.0, two, three, 0.0, y.slice_mut(..3)?), &["batch of 2"]);
    assert_invalid(blas.ger(s, 1.0, three, three, y.matrix_mut(2, 3)?), &["2x3"]);
    assert_invalid(blas.symv(s, lower, 1.0, wide, three, 0.0, y.slice_mut(..3)?), &["2x3"]);
    assert_invalid(blas.trsv(s, lower, Diagonal::Unit, square, &mut y), &["36x36"]);
    assert_invalid(blas.syrk(s, lower, 1.0, wide, 0.0, y.matrix_mut(3, 3)?), &["2x3", "3x3"]);
    let c = y.matrix_mut(2, 3)?;
    assert_invalid(blas.symm(s, left, lower, 1.0, square, wide, 0.0, c), &["2x2", "3x3"]);
    let b = y.matrix_mut(2, 3)?;
    assert_invalid(blas.trsm(s, left, lower, Diagonal::Unit, 1.0, square, b), &["2x2", "3x3"]);
    assert_invalid(blas.geam(s, 1.0, wide, 1.0, wide.t(), y.matrix_mut(2, 3)?), &["3x2"]);
    assert_eq!(s.download(&y)?, [7.0; 36]);
    Ok(())
}

#[test]
fn a_scalar_on_the_device_is_exactly_one_element() -> Result<()> {
    let Bench { stream, blas, .. } = bench()?;
    let (x, mut y) = (stream.upload(&[1.0_f32; 2])?, stream.upload(&[1.0_f32; 2])?);
    assert_invalid(blas.scal(&stream, &x, &mut y), &["not 2"]);
    assert_invalid(blas.scal(&stream, x.slice(..0)?, &mut y), &["not 0"]);
    assert_invalid(blas.nrm2_into(&stream, &x, y.slice_mut(..0)?), &["not 0"]);
    assert_invalid(blas.iamax(&stream, x.slice(..0)?), &["empty"]);
    assert_invalid(Vector::from(&x).step_by(0), &["at least 1"]);
    Ok(())
}

#[test]
fn complex_elements_at_half_their_alignment_are_refused() -> Result<()> {
    let Bench { stream, blas, .. } = bench()?;
    let parts = stream.upload(&[1.0_f32; 4])?;
    let odd = parts.slice(1..3)?.cast::<Complex<f32>>()?;
    let mut even = stream.upload(&[Complex::<f32>::ONE])?;
    assert_invalid(odd.matrix(1, 1), &["8 bytes"]);
    assert_refused(even.matrix(1, 1)?.h().row(0), ErrorKind::Unsupported, &["conjugated"]);
    assert_invalid(blas.asum(&stream, odd), &["8 bytes"]);
    assert_invalid(blas.scal(&stream, odd, &mut even), &["8 bytes"]);
    Ok(())
}

#[test]
fn integer_inputs_off_a_multiple_of_four_are_refused() -> Result<()> {
    let Bench { stream, blas, .. } = bench()?;
    let (x, mut y) = (stream.upload(&[1_i8; 32])?, stream.alloc_zeroed::<i32>(16)?);
    let square = x.matrix(4, 4)?;
    let padded = x.matrix_with(Layout::row_major(4, 4).leading_dimension(5))?;
    for a in [padded, x.slice(2..)?.matrix(4, 4)?] {
        let result = blas.gemm(&stream, 1, a, square.t(), 0, y.matrix_mut(4, 4)?);
        assert_invalid(result, &["multiples of 4"]);
    }
    Ok(())
}
