use cuda_blas::{
    Activation, AsMatrix, AsMatrixMut, EpilogueInput, ErrorKind, Layout, Matmul, Result,
};
use half::{bf16, f16};
use ndarray::{Array2, Axis};

use crate::lt::activate;
use crate::operand::{Number, Shape, Value, Values, scaled, shape};
use crate::{Bench, assert_refused, bench, for_seeds};

/// By central differences, apart from ReLU's corner.
fn derivative(activation: Option<Activation>, z: f64) -> f64 {
    let slope = (activate(activation, z + 1e-5) - activate(activation, z - 1e-5)) / 2e-5;
    if activation == Some(Activation::Relu) { f64::from(z > 0.0) } else { slope }
}

/// One forward or backward product with random shapes, layouts, padding and bias gradient.
fn step<I, D>(bench: &mut Bench) -> Result<()>
where
    I: Number + EpilogueInput<I, D, Scalar: Number, Addend = D, Bias = D>,
    D: Number,
{
    let multiple = if bench.rng.u8(..3) > 0 { 8 } else { 1 };
    let [m, n, k] = [(); 3].map(|()| bench.size());
    // None, a bias, or the gradient from `d`, `a` or `b`; and none, a saved `z`, or a given one.
    let (bias_use, z_use, is_row_major) = (bench.rng.u8(..5), bench.rng.u8(..3), bench.rng.bool());
    let count = if bias_use < 2 { bench.rng.usize(1..3) } else { 1 };
    let output = Shape { count, multiple, is_row_major: Some(is_row_major), ..shape(m, n) };
    let a = bench.operand::<I>(Shape { count, multiple, ..shape(m, k) })?;
    let b = bench.operand::<I>(Shape { multiple, ..shape(k, n) })?;
    let (mut d, mut z) = (bench.operand::<D>(output)?, bench.operand::<D>(output)?);

    let Bench { stream, blas, rng } = bench;
    let (alpha, beta) = (I::Scalar::random(rng), I::Scalar::random(rng));
    let activation = [Activation::Relu, Activation::Gelu, Activation::Gelu][rng.usize(..3)];
    let activation = (z_use > 0).then_some(activation);
    let len = if bias_use == 4 || (bias_use != 3 && is_row_major) { n } else { m };
    let biases: Vec<D> = (0..len).map(|_| D::random(rng)).collect();
    let mut bias = stream.upload(&biases)?;
    let sum = |i| -> Values {
        let bias = |(r, c): (usize, usize)| {
            if bias_use == 1 {
                biases[if is_row_major { c } else { r }].value()
            } else {
                Value::ZERO
            }
        };
        scaled(alpha, a.item(i).dot(&b.item(i)))
            + scaled(beta, d.item(i))
            + Array2::from_shape_fn((m, n), bias)
    };
    let sums: Vec<Values> = (0..count).map(sum).collect();
    let result = |i: usize| match z_use {
        2 => {
            sums[i].clone()
                * z.item(i).mapv(|z: Value| Value::new(derivative(activation, z.re), 0.0))
        }
        _ => sums[i].mapv(|x| Value::from(activate(activation, x.re))),
    };
    let results: Vec<Values> = (0..count).map(result).collect();

    let mut matmul =
        Matmul::new(a.matrix()?, b.matrix()?, d.matrix_mut()?).alpha(alpha).accumulate(beta);
    matmul = match (activation, z_use) {
        (Some(activation), 1) => matmul.activation(activation).save_preactivation(z.matrix_mut()?),
        (Some(activation), _) => matmul.activation_gradient(activation, z.matrix()?),
        (None, _) => matmul,
    };
    let (matmul, terms, axis) = match bias_use {
        0 => (matmul, None, 0),
        1 if is_row_major => (matmul.bias(&bias), None, 0),
        1 => (matmul.column_bias(&bias), None, 0),
        2 => {
            (matmul.bias_gradient(&mut bias), Some(results[0].clone()), usize::from(!is_row_major))
        }
        3 => (matmul.bias_gradient_of_a(&mut bias), Some(a.values()), 1),
        _ => (matmul.bias_gradient_of_b(&mut bias), Some(b.values()), 0),
    };
    if rng.u8(..20) == 0 {
        blas.autotune(stream, &matmul)?;
    }
    blas.matmul(stream, matmul)?;

    let tolerance = match activation {
        Some(Activation::Gelu) if size_of::<D>() == 2 => 1e-2,
        Some(Activation::Gelu) => 1e-3,
        _ => 0.0,
    };
    d.assert_near(stream, &results, tolerance);
    if z_use == 1 {
        z.assert_near(stream, &sums, 0.0);
    }
    for (got, line) in
        stream.download(&bias)?.iter().zip(terms.iter().flat_map(|terms| terms.lanes(Axis(axis))))
    {
        let (want, size) = (D::from_value(line.sum()).value(), line.mapv(|x| x.l1_norm()).sum());
        assert!(
            (got.value() - want).l1_norm() <= tolerance * size.max(1.0),
            "{got:?} is not {want}"
        );
    }
    Ok(())
}

#[test]
fn forward_and_backward_products_match_in_every_layout() {
    for_seeds(400, step::<f32, f32>);
    for_seeds(100, step::<f64, f64>);
    for_seeds(100, step::<f16, f16>);
    for_seeds(100, step::<f16, f32>);
    for_seeds(100, step::<bf16, bf16>);
}

#[test]
fn a_preactivation_or_a_gradient_that_does_not_fit_is_refused() -> Result<()> {
    let Bench { stream, blas, .. } = bench()?;
    let [x, mut y, mut z] = [(); 3].map(|()| stream.alloc_zeroed::<f32>(16).unwrap());
    let (a, b, invalid) = (x.matrix(2, 4)?, x.matrix(4, 4)?, ErrorKind::InvalidArgument);
    let wrong = Matmul::new(a, b, y.matrix_mut(2, 4)?).save_preactivation(z.matrix_mut(4, 2)?.t());
    assert_refused(blas.matmul(&stream, wrong), invalid, &["preactivation", "order"]);
    let wrong = Matmul::new(a, b, y.matrix_mut(2, 4)?).bias_gradient_of_a(z.slice_mut(..4)?);
    assert_refused(blas.matmul(&stream, wrong), invalid, &["2 elements", "gradient of 4"]);
    let pair = y.matrix_mut_with(Layout::row_major(2, 4).batched(2, 8))?;
    let wrong = Matmul::new(a, b, pair).bias_gradient(z.slice_mut(..4)?);
    assert_refused(blas.matmul(&stream, wrong), invalid, &["single product"]);
    let wrong = Matmul::new(a, b, y.matrix_mut(2, 4)?).device_factors(&x, &x);
    assert_refused(blas.matmul(&stream, wrong), invalid, &["one element, not 16"]);
    Ok(())
}

#[test]
fn a_saved_preactivation_and_the_gradients_are_rounded_once() -> Result<()> {
    let Bench { stream, blas, .. } = bench()?;
    let all = |value: f32, len| stream.upload(&vec![f16::from_f32(value); len]);
    // The product is 65,536, which overflows f16 until the bias is added.
    let (x, bias, mut y, mut z) =
        (all(64.0, 128)?, all(-10_000.0, 8)?, all(0.0, 16)?, all(0.0, 16)?);
    let layer =
        Matmul::new(x.matrix(2, 16)?, x.matrix(8, 16)?.t(), y.matrix_mut(2, 8)?).bias(&bias);
    blas.matmul(
        &stream,
        layer.activation(Activation::Relu).save_preactivation(z.matrix_mut(2, 8)?),
    )?;
    assert_eq!([stream.download(&y)?, stream.download(&z)?], [[f16::from_f32(55_536.0); 16]; 2]);

    // Each column has 2,049, which f16 cannot hold, and -2,048.
    let rows = stream.upload(&[2048.0, 1.0, -2048.0, 0.0].map(f16::from_f32))?;
    let (ones, mut sums) = (all(1.0, 16)?, all(0.0, 8)?);
    let backward = Matmul::new(rows.matrix(2, 2)?, ones.matrix(2, 8)?, y.matrix_mut(2, 8)?)
        .activation_gradient(Activation::Relu, z.matrix(2, 8)?);
    blas.matmul(&stream, backward.bias_gradient(&mut sums))?;
    assert_eq!(stream.download(&sums)?, [f16::ONE; 8]);
    Ok(())
}
