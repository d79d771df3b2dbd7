use cuda_blas::{AsMatrix, AsMatrixMut, Complex, GemmInput, Layout, Matmul, Result};
use half::{bf16, f16};

use crate::operand::{NAN, Number, Shape, Value, scaled, shape};
use crate::{Bench, bench, for_seeds};

/// One product with random shapes, batches, layouts, padding and side of the scalars.
fn product<I, O>(bench: &mut Bench) -> Result<()>
where
    I: Number + GemmInput<O, Scalar: Number>,
    O: Number,
{
    let multiple = if size_of::<I>() == 1 { 4 } else { 1 };
    let [m, n, k] = [(); 3].map(|()| bench.size() * multiple);
    let count = [1, 1, 0, 2, 3][bench.rng.usize(..5)];
    let [a_count, b_count] = [(); 2].map(|()| if bench.rng.bool() { count } else { 1 });
    // The integer kernels of tensor cores take only a row-major a and a column-major b.
    let input = |count, order, shape| Shape {
        count,
        multiple,
        is_row_major: (multiple == 4).then_some(order),
        ..shape
    };
    let a = bench.input::<I>(input(a_count, true, shape(m, k)))?;
    let b = bench.input::<I>(input(b_count, false, shape(k, n)))?;
    let mut c = bench.operand::<O>(Shape { count, multiple, ..shape(m, n) })?;

    let Bench { stream, blas, rng } = bench;
    let (alpha, mut beta) = (I::Scalar::random(rng), I::Scalar::random(rng));
    if rng.u8(..3) == 0 {
        beta = Number::from_value(Value::ZERO);
        c.rewrite(stream, |_, _, _| NAN)?;
    }
    let sum = |i| scaled(alpha, a.item(i).dot(&b.item(i))) + scaled(beta, c.item(i));
    let expected: Vec<_> = (0..count).map(sum).collect();

    let (left, right, output) = (a.matrix()?, b.matrix()?, c.matrix_mut()?);
    if rng.bool() {
        blas.gemm(stream, alpha, left, right, beta, output)?;
    } else {
        let both = stream.upload(&[alpha, beta])?;
        blas.gemm(stream, both.slice(..1)?, left, right, both.slice(1..)?, output)?;
    }
    c.assert_near(stream, &expected, 0.0);
    Ok(())
}

#[test]
fn real_products_match_in_every_layout() {
    for_seeds(300, product::<f32, f32>);
    for_seeds(150, product::<f64, f64>);
}

#[test]
fn complex_products_match_in_every_layout() {
    for_seeds(150, product::<Complex<f32>, Complex<f32>>);
    for_seeds(150, product::<Complex<f64>, Complex<f64>>);
}

#[test]
fn half_precision_products_match_in_every_layout() {
    for_seeds(100, product::<f16, f16>);
    for_seeds(100, product::<f16, f32>);
    for_seeds(100, product::<bf16, bf16>);
    for_seeds(100, product::<bf16, f32>);
}

#[test]
fn integer_products_match() {
    for_seeds(60, product::<i8, i32>);
}

#[test]
fn tf32_products_match_where_the_inputs_fit_it() {
    for_seeds(100, |bench| {
        bench.blas.allow_tf32(true);
        product::<f32, f32>(bench)
    });
}

#[test]
fn f32_keeps_all_its_bits_unless_tf32_is_allowed() -> Result<()> {
    const N: usize = 64;
    let Bench { stream, mut blas, .. } = bench()?;
    let fine = 1.0 + 2.0_f32.powi(-16);
    let (a, b) = (stream.upload(&[fine; N * N])?, stream.upload(&[1.0; N * N])?);
    let mut c = stream.alloc_zeroed::<f32>(N * N)?;
    blas.allow_tf32(true);
    blas.allow_tf32(false);
    blas.gemm(&stream, 1.0, a.matrix(N, N)?, b.matrix(N, N)?, 0.0, c.matrix_mut(N, N)?)?;
    assert_eq!(stream.download(&c)?, [fine * N as f32; N * N]);
    Ok(())
}

#[test]
fn half_precision_accumulates_in_f32() -> Result<()> {
    // A running sum of ones stops at 2048 in f16.
    const K: usize = 4096;
    let Bench { stream, blas, .. } = bench()?;
    let ones = stream.upload(&[f16::ONE; K])?;
    let mut sum = stream.alloc_zeroed::<f16>(1)?;
    blas.gemm(&stream, 1.0, ones.matrix(1, K)?, ones.matrix(K, 1)?, 0.0, sum.matrix_mut(1, 1)?)?;
    assert_eq!(stream.download(&sum)?, [f16::from_f32(K as f32)]);
    Ok(())
}

#[test]
fn inputs_of_no_depth_only_scale_the_output() -> Result<()> {
    let Bench { stream, blas, .. } = bench()?;
    let empty = stream.alloc_zeroed::<f32>(0)?;
    let mut c = stream.upload(&[1.0_f32, 2.0, 3.0, 4.0, 5.0, 6.0])?;
    blas.gemm(&stream, 7.0, empty.matrix(2, 0)?, empty.matrix(0, 3)?, 2.0, c.matrix_mut(2, 3)?)?;
    assert_eq!(stream.download(&c)?, [2.0, 4.0, 6.0, 8.0, 10.0, 12.0]);
    Ok(())
}

#[test]
fn products_of_reduced_precision_match_where_the_sums_fit_it() {
    for_seeds(100, |bench| {
        bench.blas.allow_f16_accumulation(true);
        bench.blas.allow_reduced_precision_reduction(bench.rng.bool());
        product::<f16, f16>(bench)?;
        product::<f16, f32>(bench)
    });
}

/// Small outputs make cuBLAS split k, and aligned lines let it use its newest kernels.
#[test]
fn the_last_terms_of_an_uneven_k_count() -> Result<()> {
    const LINE: usize = 4112;
    let Bench { stream, blas, .. } = bench()?;
    let last_terms = |at: usize| if at % LINE >= 4096 { bf16::ONE } else { bf16::ZERO };
    let x = stream.upload(&(0..32 * LINE).map(last_terms).collect::<Vec<_>>())?;
    for (side, k) in [(16, 4097), (32, 4097), (16, 4098), (16, 4104)] {
        let a = x.matrix_with(Layout::row_major(side, k).leading_dimension(LINE))?;
        let mut c = stream.alloc_zeroed::<bf16>(side * side)?;
        blas.gemm(&stream, 1.0, a, a.t(), 0.0, c.matrix_mut(side, side)?)?;
        blas.matmul(&stream, Matmul::new(a, a.t(), c.matrix_mut(side, side)?).accumulate(1.0))?;
        let (top, bottom) = c.matrix_mut(side, side)?.split_at_row(side / 2)?;
        let halves =
            [(a.slice(..side / 2, ..)?, a.t(), top), (a.slice(side / 2.., ..)?, a.t(), bottom)];
        blas.gemm_grouped(&stream, 1.0, 1.0, halves)?;
        let expected = bf16::from_f32(3.0 * (k - 4096) as f32);
        assert_eq!(stream.download(&c)?, vec![expected; side * side], "k = {k}");
    }
    Ok(())
}
