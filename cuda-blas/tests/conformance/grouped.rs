use cuda_blas::{AsMatrix, AsMatrixMut, Complex, ErrorKind, GemmInput, Layout, Result};
use half::{bf16, f16};

use crate::operand::{Number, Shape, scaled, shape};
use crate::{Bench, assert_refused, bench, for_seeds};

/// Products in buffers of their own, with random shapes and layouts, or all with the same.
fn products<I, O>(bench: &mut Bench) -> Result<()>
where
    I: Number + GemmInput<O, Scalar: Number>,
    O: Number,
{
    let is_integer = size_of::<I>() == 1;
    let multiple = if is_integer || bench.rng.bool() { 8 } else { 1 };
    let (common_seed, mut members) = (bench.rng.bool().then(|| bench.rng.u64(..)), Vec::new());
    for index in 0..bench.rng.u8(..5) {
        common_seed.inspect(|&seed| bench.rng.seed(seed));
        let [m, n, k] = [(); 3].map(|()| bench.size() * if is_integer { 4 } else { 1 });
        let input =
            |order, shape| Shape { multiple, is_row_major: is_integer.then_some(order), ..shape };
        let mut a = bench.input::<I>(input(true, shape(m, k)))?;
        a.rewrite(&bench.stream, |_, _, old| old - f64::from(index))?;
        let b = bench.operand::<I>(input(false, shape(k, n)))?;
        members.push((a, b, bench.operand::<O>(Shape { multiple, ..shape(m, n) })?));
    }
    let Bench { stream, blas, rng } = bench;
    blas.allow_tf32(rng.bool());
    let (alpha, beta) = (I::Scalar::random(rng), I::Scalar::random(rng));
    let views = members.iter_mut().map(|(a, b, c)| Ok((a.matrix()?, b.matrix()?, c.matrix_mut()?)));
    let views = views.collect::<Result<Vec<_>>>()?;
    if rng.u8(..3) > 0 {
        blas.gemm_grouped(stream, alpha, beta, views)?;
    } else {
        let both = stream.upload(&[alpha, beta])?;
        blas.gemm_grouped(stream, both.slice(..1)?, both.slice(1..)?, views)?;
    }
    for (a, b, c) in members {
        c.assert_is(stream, scaled(alpha, a.values().dot(&b.values())) + scaled(beta, c.values()));
    }
    Ok(())
}

#[test]
fn grouped_products_match_in_every_layout() {
    for_seeds(100, products::<f32, f32>);
    for_seeds(100, products::<bf16, bf16>);
    for_seeds(40, products::<f64, f64>);
    for_seeds(40, products::<f16, f16>);
    for_seeds(40, products::<f16, f32>);
    for_seeds(40, products::<Complex<f32>, Complex<f32>>);
    for_seeds(20, products::<i8, i32>);
}

#[test]
fn a_graph_keeps_the_addresses_of_more_products_than_one_call_takes() -> Result<()> {
    const COUNT: usize = 1030;
    let Bench { stream, blas, .. } = bench()?;
    let numbers: Vec<_> = (0..COUNT).map(|i| i as f32).collect();
    let (x, mut factor) = (stream.upload(&numbers)?, stream.alloc_zeroed::<f32>(1)?);
    let mut y = stream.alloc_zeroed::<f32>(COUNT)?;
    let (graph, ()) = stream.capture(&stream.context().graph_pool(), || {
        let (mut rest, mut products) = (y.matrix_mut(COUNT, 1)?, Vec::new());
        for i in 0..COUNT {
            let first;
            (first, rest) = rest.split_at_row(1)?;
            products.push((x.slice(i..)?.matrix(1, 1)?, factor.matrix(1, 1)?, first));
        }
        blas.gemm_grouped(&stream, 1.0, 0.0, products)
    })?;
    stream.fill(&mut factor, 2.0)?;
    stream.replay(&graph)?;
    assert!(stream.download(&y)?.iter().zip(numbers).all(|(y, x)| *y == 2.0 * x));
    Ok(())
}

#[test]
fn a_replay_on_another_thread_leaves_the_addresses_of_a_later_call_alone() -> Result<()> {
    const ROUNDS: usize = 3000;
    let Bench { stream, blas, .. } = bench()?;
    let (ctx, ones) = (stream.context(), stream.upload(&[1.0_f32])?);
    let (one, mut replayed) = (ones.matrix(1, 1)?, stream.alloc_zeroed::<f32>(2)?);
    let (graph, ()) = stream.capture(&ctx.graph_pool(), || {
        let (first, second) = replayed.matrix_mut(2, 1)?.split_at_row(1)?;
        blas.gemm_grouped(&stream, 1.0, 0.0, [(one, one, first), (one, one, second)])
    })?;
    let (other, mut counts) = (ctx.stream()?, stream.alloc_zeroed::<f32>(2)?);
    std::thread::scope(|scope| {
        scope.spawn(|| (0..ROUNDS).for_each(|_| other.replay(&graph).unwrap()));
        (0..ROUNDS).try_for_each(|_| {
            let (first, second) = counts.matrix_mut(2, 1)?.split_at_row(1)?;
            blas.gemm_grouped(&stream, 1.0, 1.0, [(one, one, first), (one, one, second)])
        })
    })?;
    assert_eq!(stream.download(&counts)?, [ROUNDS as f32; 2]);
    Ok(())
}

#[test]
fn one_wrong_shape_changes_no_output() -> Result<()> {
    let Bench { stream, blas, .. } = bench()?;
    let (x, mut y) = (stream.upload(&[1.0_f32; 4])?, stream.alloc_zeroed::<f32>(8)?);
    let (square, row) = (x.matrix(2, 2)?, x.matrix_with(Layout::row_major(1, 2))?);
    let (top, bottom) = y.matrix_mut(4, 2)?.split_at_row(2)?;
    let result =
        blas.gemm_grouped(&stream, 1.0, 0.0, [(square, square, top), (row, square, bottom)]);
    assert_refused(result, ErrorKind::InvalidArgument, &["gemm_grouped", "1x2"]);
    assert_eq!(stream.download(&y)?, [0.0; 8]);
    Ok(())
}
