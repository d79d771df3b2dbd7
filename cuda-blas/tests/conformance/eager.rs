//! Routines under `Stream::capture`, where ordinary code is recorded.

use cuda_blas::{
    Activation, AsMatrix, AsMatrixMut, Blas, Complex, Diagonal, ErrorKind, Matmul, Result, Side,
    Triangle::Lower, Vector,
};
use cuda_driver::{Buffer, Stream};
use half::f16;

use crate::{Bench, assert_refused, bench};

/// Calls every routine that can be captured on `x`, which is 2 x 2 complex or 2 x 4 real. Most take
/// a route that needs scratch memory. Gives all that they wrote.
fn every_routine(blas: &Blas, s: &Stream, x: &Buffer<f32>) -> Result<[Buffer<f32>; 4]> {
    let (mut y, mut z) = (s.alloc_zeroed::<f32>(8)?, s.alloc_zeroed::<f32>(8)?);
    let (mut small, mut halves) = (s.alloc_zeroed::<f32>(8)?, s.upload(&[1.0_f32; 3])?);
    let (one, a) = (Complex::<f32>::ONE, x.view().cast::<Complex<f32>>()?.matrix(2, 2)?);
    let (v, mut c) = (a.row(0)?.rev(), y.view_mut().cast::<Complex<f32>>()?.matrix_mut(2, 2)?);
    blas.gemm(s, one, a.h().t(), a, one, c.view_mut())?;
    blas.gemm(s, one, a.slice(.., ..0)?, a.slice(..0, ..)?, one + one, c.view_mut())?;
    blas.symm(s, Side::Left, Lower, one, a, a.t(), one, c.view_mut())?;
    blas.hemm(s, Side::Left, Lower, one, a.t(), a.h().t(), one, c.view_mut())?;
    blas.syrk(s, Lower, one, a.h(), one, c.view_mut())?;
    blas.herk(s, Lower, 1.0, a.t(), 1.0, c.view_mut())?;
    blas.trsm(s, Side::Left, Lower, Diagonal::Unit, one, a.h().t(), c.view_mut())?;
    blas.ger(s, one, v, v, c.view_mut())?;
    blas.gerc(s, one, v, v, c.view_mut())?;
    let (top, bottom) = c.split_at_row(1)?;
    let (mut top, mut bottom) = (top.row(0)?.rev(), bottom.row(0)?);
    blas.gemv(s, one, a.h(), v, one, &mut top)?;
    blas.symv(s, Lower, one, a.h(), v, one, &mut top)?;
    blas.hemv(s, Lower, one, a, v, one, &mut top)?;
    blas.trsv(s, Lower, Diagonal::Unit, a.h(), &mut bottom)?;
    blas.axpy(s, one, v, &mut bottom)?;
    blas.scal(s, one + one, &mut bottom)?;
    blas.rot(s, &mut top, &mut bottom, 1.0, 2.0)?;
    blas.swap(s, top, bottom)?;

    let (wide, square) = (x.matrix(2, 4)?, x.matrix(2, 2)?);
    blas.geam(s, 1.0, wide, 1.0, wide, z.matrix_mut(2, 4)?)?;
    let (left, right) = z.matrix_mut(2, 4)?.split_at_column(1)?;
    let group = [(square, wide.slice(.., ..1)?, left), (square, wide.slice(.., 1..)?, right)];
    blas.gemm_grouped(s, 1.0, 1.0, group)?;
    blas.matmul(
        s,
        Matmul::new(x.matrix(2, 0)?, x.matrix(0, 4)?, z.matrix_mut(2, 4)?).accumulate(2.0),
    )?;
    let backward = Matmul::new(square, wide, z.matrix_mut(2, 4)?)
        .device_factors(x.slice(..1)?, x.slice(1..2)?)
        .activation_gradient(Activation::Relu, wide);
    blas.matmul(s, backward.bias_gradient(small.slice_mut(..4)?))?;
    blas.iamax_into(s, Vector::from(x).rev(), small.slice_mut(4..6)?.cast()?)?;
    blas.dot_into(s, x, x, small.slice_mut(6..7)?)?;
    blas.nrm2_into(s, x, small.slice_mut(7..)?)?;

    let (mut pair, mut results) = halves.view_mut().cast::<f16>()?.into_split_at(4)?;
    blas.scal(s, x.slice(..1)?, &mut pair)?;
    blas.dot_into(s, &pair, &pair, results.slice_mut(..1)?)?;
    let mut blas = blas.clone();
    blas.allow_reduced_precision_reduction(true);
    let row = pair.view().matrix(1, 4)?;
    blas.gemm(s, 1.0, row, row.t(), 0.0, results.slice_mut(1..)?.matrix_mut(1, 1)?)?;
    Ok([y, z, small, halves])
}

#[test]
fn every_routine_replays_what_it_computes_eagerly_even_on_a_handles_first_use() -> Result<()> {
    let Bench { stream, blas, .. } = bench()?;
    let (ctx, mut x) = (stream.context(), stream.alloc_zeroed::<f32>(8)?);
    let (shared, other) = (Blas::new(ctx)?, ctx.stream()?);
    // This takes the first handle, so the capture has to make one.
    shared.asum(&other, &x)?;
    let (graph, captured) =
        stream.capture(&ctx.graph_pool(), || every_routine(&shared, &stream, &x))?;
    drop(shared);
    for values in
        [[1.0, 2.0, -3.0, 1.0, 0.0, 2.0, 1.0, -1.0], [2.0, -1.0, 1.0, 1.0, 3.0, 0.0, 1.0, 4.0]]
    {
        stream.upload_into(&values, &mut x)?;
        stream.replay(&graph)?;
        for (captured, eager) in captured.iter().zip(every_routine(&blas, &stream, &x)?) {
            assert_eq!(stream.download(captured)?, stream.download(&eager)?);
        }
    }
    Ok(())
}

#[test]
fn what_waits_is_refused_under_capture() -> Result<()> {
    let Bench { stream, blas, .. } = bench()?;
    let (s, x, h) = (&stream, stream.upload(&[2.0_f32])?, stream.upload(&[f16::ONE])?);
    let mut y = s.alloc_zeroed::<f32>(1)?;
    let (graph, ()) = s.capture(&s.context().graph_pool(), || {
        s.fill(&mut y, 5.0)?;
        let matmul = Matmul::new(x.matrix(1, 1)?, x.matrix(1, 1)?, y.matrix_mut(1, 1)?);
        for result in [
            blas.dot(s, &x, &x).map(drop),
            blas.dotc(s, &x, &x).map(drop),
            blas.nrm2(s, &x).map(drop),
            blas.asum(s, &x).map(drop),
            blas.iamax(s, &x).map(drop),
            blas.dot(s, &h, &h).map(drop),
            blas.nrm2(s, &h).map(drop),
        ] {
            assert_refused(result, ErrorKind::Unsupported, &["captur", "_into"]);
        }
        assert_refused(blas.autotune(s, &matmul), ErrorKind::Unsupported, &["before the capture"]);
        Ok(())
    })?;
    assert_eq!(graph.node_count()?, 1);
    Ok(())
}
