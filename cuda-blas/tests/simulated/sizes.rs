//! Sizes from 2^31. The operands are vast but barely touched, so the simulator can hold them.

use cuda_blas::{AsMatrix, AsMatrixMut, Blas, ErrorKind, Layout, Matmul, Result};
use cuda_driver::Stream;
use cuda_sim::{Config, Simulator};
use half::f16;

use crate::{calls_of, simulate};

/// Truncated to 32 bits it would be a valid leading dimension of 4.
const VAST: usize = (1 << 32) + 4;

/// A row of two elements, whose next row would be far away.
fn sparse() -> Layout {
    Layout::row_major(1, 2).leading_dimension(VAST)
}

/// A cuBLAS with no defect that such sizes are cut up for.
fn sound() -> Config {
    Config::new().cublas_version(13, 3)
}

fn last_call(sim: &Simulator, work: impl FnOnce() -> Result<()>) -> Result<&'static str> {
    calls_of(sim, work).map(|calls| calls[calls.len() - 1])
}

/// The cuBLAS call that each of several routines makes with a vast leading dimension.
fn attempts(sim: &Simulator, stream: &Stream, blas: &Blas) -> Result<[Result<&'static str>; 4]> {
    let (x, halves) = (stream.upload(&[1.0_f32, 2.0])?, stream.upload(&[f16::ONE; 2])?);
    let (row, half_row) = (x.matrix_with(sparse())?, halves.matrix_with(sparse())?);
    let mut y = stream.alloc_zeroed::<f32>(4)?;
    let pair = Layout::row_major(1, 1).batched(2, 1);
    let results = [
        last_call(sim, || blas.gemm(stream, 1.0, row, row.t(), 0.0, y.matrix_mut(1, 1)?)),
        last_call(sim, || blas.gemv(stream, 1.0, row, &x, 0.0, y.slice_mut(1..2)?)),
        last_call(sim, || {
            let c = y.slice_mut(2..)?.matrix_mut_with(pair)?;
            blas.gemm(stream, 1.0, half_row, half_row.t(), 0.0, c)
        }),
        last_call(sim, || {
            blas.syrk(stream, cuda_blas::Triangle::Lower, 1.0, row, 1.0, y.matrix_mut(1, 1)?)
        }),
    ];
    let expected = if results[0].is_ok() { [10.0, 5.0, 2.0, 2.0] } else { [0.0; 4] };
    assert_eq!(stream.download(&y)?, expected);
    Ok(results)
}

#[test]
fn a_vast_size_uses_the_64_bit_call() {
    simulate(sound(), |sim, ctx| {
        let calls = attempts(sim, &ctx.stream()?, &Blas::new(ctx)?)?.map(Result::unwrap);
        let mixed = "cublasGemmStridedBatchedEx_64";
        assert_eq!(calls, ["cublasSgemm_v2_64", "cublasSgemv_v2_64", mixed, "cublasSsyrk_v2_64"]);
        Ok(())
    });
}

#[test]
fn a_vast_size_is_refused_where_there_is_no_64_bit_call() {
    simulate(sound().hide("*_64"), |sim, ctx| {
        for result in attempts(sim, &ctx.stream()?, &Blas::new(ctx)?)? {
            let error = result.unwrap_err();
            assert_eq!(error.kind(), ErrorKind::Unsupported);
            assert!(error.to_string().contains("_64"), "{error}");
        }
        Ok(())
    });
}

#[test]
fn a_vector_of_two_to_the_31_is_not_cut_short() {
    simulate(Config::new().memory(16 << 30).hide("*_64"), |_, ctx| {
        let (stream, blas) = (ctx.stream()?, Blas::new(ctx)?);
        // SAFETY: the call is refused, so nothing reads it.
        let mut x = unsafe { stream.alloc_uninit::<f32>(1 << 31) }?;
        let error = blas.scal(&stream, 2.0, &mut x).unwrap_err();
        assert!(error.to_string().contains("cublasSscal_v2_64"), "{error}");
        Ok(())
    });
}

#[test]
fn a_vast_matmul_goes_to_cublas() {
    simulate(Config::new(), |_, ctx| {
        let (stream, blas) = (ctx.stream()?, Blas::new(ctx)?);
        let (x, mut y) = (stream.upload(&[1.0_f32, 2.0])?, stream.alloc_zeroed::<f32>(1)?);
        let row = x.matrix_with(sparse())?;
        blas.matmul(&stream, Matmul::new(row, row.t(), y.matrix_mut(1, 1)?))?;
        assert_eq!(stream.download(&y)?, [5.0]);
        Ok(())
    });
}
