use cuda_blas::{
    Activation, AsMatrix, AsMatrixMut, EpilogueInput, ErrorKind, Layout, Matmul, Result,
};
use half::{bf16, f16};
use ndarray::Array2;

use crate::operand::{NAN, Number, Shape, Value, scaled, shape};
use crate::{Bench, assert_refused, bench, for_seeds};

pub(crate) fn activate(activation: Option<Activation>, x: f64) -> f64 {
    let inner = std::f64::consts::FRAC_2_PI.sqrt() * (x + 0.044_715 * x.powi(3));
    match activation {
        None => x,
        Some(Activation::Relu) => x.max(0.0),
        Some(_) => 0.5 * x * (1.0 + inner.tanh()),
    }
}

/// One fused product with random shapes, batches, layouts, padding, addend and epilogue.
fn fused<I, D>(bench: &mut Bench) -> Result<()>
where
    I: Number + EpilogueInput<I, D, Scalar: Number, Addend = D, Bias = D>,
    D: Number,
{
    let multiple = if bench.rng.bool() { 8 } else { 1 };
    let [m, n, k] =
        [(); 3].map(|()| if multiple == 1 { bench.size() } else { bench.size() / 3 * 8 });
    let count = [1, 1, 1, 2, 3][bench.rng.usize(..5)];
    let [a_count, b_count, c_count] = [(); 3].map(|()| if bench.rng.bool() { count } else { 1 });
    let is_row_major = bench.rng.bool();
    let output = Shape { count, multiple, is_row_major: Some(is_row_major), ..shape(m, n) };
    let a = bench.operand::<I>(Shape { count: a_count, multiple, ..shape(m, k) })?;
    let b = bench.operand::<I>(Shape { count: b_count, multiple, ..shape(k, n) })?;
    let c = bench.operand::<D>(Shape { count: c_count, ..output })?;
    let mut d = bench.operand::<D>(output)?;

    let Bench { stream, blas, rng } = bench;
    let (alpha, beta, addend) = (I::Scalar::random(rng), I::Scalar::random(rng), rng.u8(..3));
    let activation = [None, Some(Activation::Relu), Some(Activation::Gelu)][rng.usize(..3)];
    let (has_bias, bias_len) = (rng.bool(), if is_row_major { n } else { m });
    let biases: Vec<D> = (0..bias_len).map(|_| D::random(rng)).collect();
    let (bias, factors) = (stream.upload(&biases)?, stream.upload(&[alpha, beta])?);
    if addend != 1 {
        d.rewrite(stream, |_, _, _| NAN)?;
    }
    let expected = (0..count).map(|i| {
        let mut sum = scaled(alpha, a.item(i).dot(&b.item(i)));
        if addend != 0 {
            sum += &scaled(beta, if addend == 1 { d.item(i) } else { c.item(i) });
        }
        if has_bias {
            sum += &Array2::from_shape_fn((m, n), |(r, c)| {
                biases[[r, c][usize::from(is_row_major)]].value()
            });
        }
        sum.mapv(|x| Value::from(activate(activation, x.re)))
    });
    let expected: Vec<_> = expected.collect();

    let mut matmul = Matmul::new(a.matrix()?, b.matrix()?, d.matrix_mut()?).alpha(alpha);
    matmul = match addend {
        0 => matmul,
        1 => matmul.accumulate(beta),
        _ => matmul.plus(beta, c.matrix()?),
    };
    if addend != 0 && rng.u8(..3) == 0 {
        let unused = I::Scalar::padding();
        matmul = matmul.alpha(unused).device_factors(factors.slice(..1)?, factors.slice(1..)?);
    }
    if has_bias {
        matmul = if is_row_major { matmul.bias(&bias) } else { matmul.column_bias(&bias) };
    }
    if let Some(activation) = activation {
        matmul = matmul.activation(activation);
    }
    if rng.u8(..10) == 0 {
        blas.autotune(stream, &matmul)?;
    }
    blas.matmul(stream, matmul)?;
    let tolerance = if activation == Some(Activation::Gelu) { 1e-2 } else { 0.0 };
    d.assert_near(stream, &expected, tolerance);
    Ok(())
}

#[test]
fn fused_products_match_in_every_layout() {
    for_seeds(300, fused::<f32, f32>);
    for_seeds(80, fused::<f64, f64>);
}

#[test]
fn half_precision_fused_products_match_in_every_layout() {
    for_seeds(80, fused::<f16, f16>);
    for_seeds(80, fused::<f16, f32>);
    for_seeds(80, fused::<bf16, bf16>);
    for_seeds(80, fused::<bf16, f32>);
}

#[test]
fn integer_products_match() {
    for_seeds(20, |bench| {
        let [m, n, k] = [(); 3].map(|()| bench.size() * 4);
        let ordered = |order, shape| Shape { is_row_major: Some(order), multiple: 16, ..shape };
        let a = bench.operand::<i8>(ordered(true, shape(m, k)))?;
        let b = bench.operand::<i8>(ordered(false, shape(k, n)))?;
        let mut d = bench.operand::<i32>(Shape { multiple: 16, ..shape(m, n) })?;
        let matmul = Matmul::new(a.matrix()?, b.matrix()?, d.matrix_mut()?).accumulate(1);
        bench.blas.matmul(&bench.stream, matmul)?;
        d.assert_is(&bench.stream, a.values().dot(&b.values()) + d.values());
        Ok(())
    });
}

/// Most of these break a rule of cuBLASLt's, so they go to cuBLAS, which has only the alignment rule.
#[test]
fn integer_products_match_with_any_size_and_scalars() {
    for_seeds(40, |bench| {
        let ([m, n], k) = ([bench.size(), bench.size()], bench.size() * 4);
        let ordered = |order, shape| Shape { is_row_major: Some(order), multiple: 4, ..shape };
        let a = bench.operand::<i8>(ordered(true, shape(m, k)))?;
        let b = bench.operand::<i8>(ordered(false, shape(k, n)))?;
        let output = Shape { is_row_major: Some(bench.rng.bool()), ..shape(m, n) };
        let (c, mut d) = (bench.operand::<i32>(output)?, bench.operand::<i32>(output)?);
        let (alpha, beta) = (i32::random(&mut bench.rng), i32::random(&mut bench.rng));
        let factors = bench.stream.upload(&[alpha, beta])?;
        let matmul = Matmul::new(a.matrix()?, b.matrix()?, d.matrix_mut()?);
        let matmul = match bench.rng.bool() {
            true => matmul.alpha(alpha).plus(beta, c.matrix()?),
            false => {
                matmul.plus(9, c.matrix()?).device_factors(factors.slice(..1)?, factors.slice(1..)?)
            }
        };
        bench.blas.matmul(&bench.stream, matmul)?;
        let product = scaled(alpha, a.values().dot(&b.values()));
        d.assert_is(&bench.stream, product + scaled(beta, c.values()));
        Ok(())
    });
}

#[test]
fn with_no_depth_an_infinite_alpha_leaves_the_output_scaled_by_beta() -> Result<()> {
    let Bench { stream, blas, .. } = bench()?;
    let (empty, factors) = (stream.alloc_zeroed::<f32>(0)?, stream.upload(&[f32::INFINITY, 2.0])?);
    let (a, b, mut d) = (empty.matrix(4, 0)?, empty.matrix(0, 8)?, stream.upload(&[1.0_f32; 32])?);
    let on_host = Matmul::new(a, b, d.matrix_mut(4, 8)?).alpha(f32::INFINITY).accumulate(2.0);
    blas.matmul(&stream, on_host)?;
    let (alpha, beta) = (factors.slice(..1)?, factors.slice(1..)?);
    blas.matmul(&stream, Matmul::new(a, b, d.matrix_mut(4, 8)?).device_factors(alpha, beta))?;
    assert_eq!(stream.download(&d)?, [4.0; 32]);
    Ok(())
}

/// An H100's fastest algorithm loses the end of such a k, in cuBLAS 12.6.3 to 13.7.
#[test]
fn a_depth_just_past_a_power_of_two_is_summed_to_its_end() -> Result<()> {
    const K: usize = 4097;
    let Bench { stream, blas, .. } = bench()?;
    let ones = stream.upload(&vec![f16::ONE; 8 * (K + 7)])?;
    let a = ones.matrix_with(Layout::row_major(8, K).leading_dimension(K + 7))?;
    let mut d = stream.alloc_zeroed::<f32>(64)?;
    blas.matmul(&stream, Matmul::new(a, a.t(), d.matrix_mut(8, 8)?))?;
    assert_eq!(stream.download(&d)?, [K as f32; 64]);
    blas.gemm(&stream, -1.0, a, a.t(), 0.0, d.matrix_mut(8, 8)?)?;
    assert_eq!(stream.download(&d)?, [-(K as f32); 64]);
    Ok(())
}

#[test]
fn one_plan_serves_other_buffers_and_a_graph_that_outlives_it() -> Result<()> {
    let Bench { stream, blas, .. } = bench()?;
    let ones = stream.upload(&[1.0_f32; 16])?;
    let biases = stream.upload(&[1.0_f32, 2.0, 3.0, 4.0, 5.0, 6.0, 7.0, 8.0])?;
    let mut outputs = [stream.alloc_zeroed::<f32>(4)?, stream.alloc_zeroed(4)?];
    let (graph, ()) = stream.capture(&stream.context().graph_pool(), || {
        for (i, output) in outputs.iter_mut().enumerate() {
            let layer =
                Matmul::new(ones.matrix(1, 4)?, ones.matrix(4, 4)?, output.matrix_mut(1, 4)?)
                    .bias(biases.slice(4 * i..4 * i + 4)?);
            blas.matmul(&stream, layer)?;
        }
        Ok(())
    })?;
    drop((blas, biases, ones));
    stream.replay(&graph)?;
    assert_eq!(stream.download(&outputs[0])?, [5.0, 6.0, 7.0, 8.0]);
    assert_eq!(stream.download(&outputs[1])?, [9.0, 10.0, 11.0, 12.0]);
    Ok(())
}

#[test]
fn autotune_leaves_an_accumulating_output_alone() -> Result<()> {
    let mut bench = bench()?;
    let all = Shape { multiple: 4, ..shape(16, 16) };
    let (a, mut d) = (bench.operand::<f32>(all)?, bench.operand::<f32>(all)?);
    let Bench { stream, blas, .. } = bench;
    let matmul = Matmul::new(a.matrix()?, a.matrix()?, d.matrix_mut()?).accumulate(1.0);
    assert!(blas.autotune(&stream, &matmul)?.fastest().is_some());
    a.assert_is(&stream, a.values());
    d.assert_is(&stream, d.values());

    let matmul = Matmul::new(a.matrix()?, a.matrix()?, d.matrix_mut()?).accumulate(1.0);
    blas.matmul(&stream, matmul)?;
    d.assert_is(&stream, a.values().dot(&a.values()) + d.values());
    Ok(())
}

#[test]
fn a_bias_or_an_addend_that_does_not_fit_is_refused() -> Result<()> {
    let Bench { stream, blas, .. } = bench()?;
    let (x, mut y) = (stream.alloc_zeroed::<f32>(16)?, stream.alloc_zeroed::<f32>(8)?);
    let (a, b) = (x.matrix(2, 4)?, x.matrix(4, 4)?);

    let wrong = Matmul::new(a, b, y.matrix_mut(2, 4)?).bias(x.slice(..2)?);
    assert_refused(blas.matmul(&stream, wrong), ErrorKind::InvalidArgument, &["4 elements, not 2"]);
    let wrong = Matmul::new(a, b, y.matrix_mut(4, 2)?.t()).bias(x.slice(..4)?);
    assert_refused(
        blas.matmul(&stream, wrong),
        ErrorKind::Unsupported,
        &["row-major", "column_bias"],
    );
    let wrong = Matmul::new(a, b, y.matrix_mut(2, 4)?).plus(1.0, x.matrix(4, 2)?.t());
    assert_refused(
        blas.matmul(&stream, wrong),
        ErrorKind::InvalidArgument,
        &["same shape and order"],
    );
    Ok(())
}

#[test]
fn one_form_runs_with_operands_of_any_alignment() -> Result<()> {
    let Bench { stream, blas, .. } = bench()?;
    let (x, mut y) = (stream.upload(&[1.0_f32; 20])?, stream.alloc_zeroed::<f32>(16)?);
    let (even, odd) = (x.matrix(4, 4)?, x.slice(1..)?.matrix(4, 4)?);
    for (a, b) in [(even, even), (odd, even), (even, odd), (odd, odd)] {
        blas.matmul(&stream, Matmul::new(a, b, y.matrix_mut(4, 4)?).accumulate(1.0))?;
    }
    assert_eq!(stream.download(&y)?, [16.0; 16]);
    Ok(())
}
