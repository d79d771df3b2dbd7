use cuda_blas::{Field, Float, Result};

use crate::operand::{Number, Value, scaled};
use crate::{Bench, bench, for_fields, for_seeds};

for_fields!(updates_match, rotations_match, reductions_match, iamax_finds_the_first_largest);

fn updates_match<T: Field + Number>(bench: &mut Bench) -> Result<()> {
    let n = bench.size();
    let (mut x, mut y) = (bench.vector::<T>(n)?, bench.vector::<T>(n)?);
    let Bench { stream, blas, rng } = bench;
    let alpha = T::random(rng);
    let on_device = stream.upload(&[alpha])?;
    let (old_x, old_y) = (x.values(), y.values());

    blas.axpy(stream, alpha, x.vector()?, y.vector_mut()?)?;
    blas.axpy(stream, &on_device, x.vector()?, y.vector_mut()?)?;
    let sum = scaled(alpha, old_x.clone()) + scaled(alpha, old_x.clone()) + old_y;
    y.assert_is(stream, sum.clone());

    blas.swap(stream, x.vector_mut()?, y.vector_mut()?)?;
    x.assert_is(stream, sum);
    y.assert_is(stream, old_x.clone());

    blas.scal(stream, &on_device, y.vector_mut()?)?;
    blas.scal(stream, alpha, y.vector_mut()?)?;
    blas.copy(stream, y.vector()?, x.vector_mut()?)?;
    x.assert_is(stream, scaled(alpha, scaled(alpha, old_x)));
    Ok(())
}

fn rotations_match<T: Field<Real: Number> + Number>(bench: &mut Bench) -> Result<()> {
    let n = bench.size();
    let (mut x, mut y) = (bench.vector::<T>(n)?, bench.vector::<T>(n)?);
    let Bench { stream, blas, rng } = bench;
    let (cos, sin) = (T::Real::random(rng), T::Real::random(rng));
    if rng.bool() {
        blas.rot(stream, x.vector_mut()?, y.vector_mut()?, cos, sin)?;
    } else {
        let (cos, sin) = (stream.upload(&[cos])?, stream.upload(&[sin])?);
        blas.rot(stream, x.vector_mut()?, y.vector_mut()?, &cos, &sin)?;
    }
    x.assert_is(stream, scaled(cos, x.values()) + scaled(sin, y.values()));
    y.assert_is(stream, scaled(cos, y.values()) - scaled(sin, x.values()));
    Ok(())
}

fn reductions_match<T: Field<Real: Number> + Number>(bench: &mut Bench) -> Result<()> {
    let n = bench.size();
    let (x, y) = (bench.vector::<T>(n)?, bench.vector::<T>(n)?);
    let Bench { stream, blas, .. } = bench;
    let (xs, ys) = (x.values(), y.values());
    let dot = xs.t().dot(&ys)[(0, 0)];
    let dotc = xs.mapv(|x| x.conj()).t().dot(&ys)[(0, 0)];
    let asum = Value::from(xs.mapv(|x| x.l1_norm()).sum());
    let nrm2 = xs.mapv(|x| x.norm_sqr()).sum().sqrt();
    let is_nrm2 = |got: T::Real| (got.value().re - nrm2).abs() <= 1e-5 * nrm2;

    let (x, y) = (x.vector()?, y.vector()?);
    assert_eq!(blas.dot(stream, x, y)?.value(), dot);
    assert_eq!(blas.dotc(stream, x, y)?.value(), dotc);
    assert_eq!(blas.asum(stream, x)?.value(), asum);
    assert!(is_nrm2(blas.nrm2(stream, x)?));

    let mut dots = stream.upload(&[T::padding(); 2])?;
    let mut norms = stream.upload(&[T::Real::padding(); 2])?;
    blas.dot_into(stream, x, y, dots.slice_mut(..1)?)?;
    blas.dotc_into(stream, x, y, dots.slice_mut(1..)?)?;
    blas.asum_into(stream, x, norms.slice_mut(..1)?)?;
    blas.nrm2_into(stream, x, norms.slice_mut(1..)?)?;
    let (dots, norms) = (stream.download(&dots)?, stream.download(&norms)?);
    assert_eq!([dots[0].value(), dots[1].value(), norms[0].value()], [dot, dotc, asum]);
    assert!(is_nrm2(norms[1]));
    Ok(())
}

fn iamax_finds_the_first_largest<T: Field + Number>(bench: &mut Bench) -> Result<()> {
    let n = bench.size() + 1;
    let x = bench.vector::<T>(n)?;
    let Bench { stream, blas, .. } = bench;
    let magnitudes = x.values().mapv(|x| x.l1_norm());
    let largest = magnitudes.fold(0.0, |largest, &x| x.max(largest));
    let expected = magnitudes.iter().position(|&x| x == largest).unwrap();

    assert_eq!(blas.iamax(stream, x.vector()?)?, expected);
    let mut index = stream.upload(&[u64::MAX])?;
    blas.iamax_into(stream, x.vector()?, &mut index)?;
    assert_eq!(stream.download(&index)?, [expected as u64]);
    Ok(())
}

#[test]
fn a_graph_sees_new_scalars_and_finds_a_new_largest() -> Result<()> {
    let Bench { stream, blas, .. } = bench()?;
    let x = stream.upload(&[1.0_f32, 0.0, -1.0])?;
    let base = stream.upload(&[1.0_f32, 1.5, 1.0])?;
    let (mut y, mut alpha) = (stream.alloc_zeroed::<f32>(3)?, stream.alloc_zeroed::<f32>(1)?);
    let mut index = stream.alloc_zeroed::<u64>(1)?;
    let (graph, ()) = stream.capture(&stream.context().graph_pool(), || {
        blas.copy(&stream, &base, &mut y)?;
        blas.axpy(&stream, &alpha, &x, &mut y)?;
        blas.iamax_into(&stream, &y, &mut index)
    })?;
    for (factor, expected) in [(1.0, 0), (0.0, 1), (-1.0, 2)] {
        stream.fill(&mut alpha, factor)?;
        stream.replay(&graph)?;
        assert_eq!(stream.download(&index)?, [expected]);
    }
    Ok(())
}

fn half_routines_match<T: Float<Scalar = f32, Norm = T> + Number>(bench: &mut Bench) -> Result<()> {
    let n = bench.size();
    let (x, mut y) = (bench.vector::<T>(n)?, bench.vector::<T>(n)?);
    let Bench { stream, blas, rng } = bench;
    let (dot, squares) =
        (x.values().t().dot(&y.values())[(0, 0)], x.values().mapv(|x| x * x).sum());
    let mut results = stream.upload(&[T::padding(); 2])?;
    blas.dot_into(stream, x.vector()?, y.vector()?, results.slice_mut(..1)?)?;
    blas.nrm2_into(stream, x.vector()?, results.slice_mut(1..)?)?;
    let waited = [blas.dot(stream, x.vector()?, y.vector()?)?, blas.nrm2(stream, x.vector()?)?];
    for results in [stream.download(&results)?, waited.to_vec()] {
        assert_eq!(results[0].value(), dot);
        assert!((results[1].value().re - squares.re.sqrt()).abs() <= squares.re.sqrt() / 128.0);
    }

    let alpha = f32::random(rng);
    let on_device = stream.upload(&[alpha])?;
    blas.scal(stream, alpha, y.vector_mut()?)?;
    blas.axpy(stream, &on_device, x.vector()?, y.vector_mut()?)?;
    blas.scal(stream, &on_device, y.vector_mut()?)?;
    blas.axpy(stream, alpha, x.vector()?, y.vector_mut()?)?;
    y.assert_is(stream, scaled(alpha, scaled(alpha, y.values() + x.values()) + x.values()));
    Ok(())
}

#[test]
fn half_precision_routines_match() {
    for_seeds(60, half_routines_match::<half::f16>);
    for_seeds(60, half_routines_match::<half::bf16>);
}
