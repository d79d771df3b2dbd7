use std::collections::BTreeSet;

use cuda_blas::{AsMatrix, AsMatrixMut, ErrorKind, Layout, Result, Vector};
use ndarray::s;

use crate::operand::{Shape, shape};
use crate::{Bench, assert_refused, bench, for_seeds};

#[test]
fn the_checks_agree_with_a_list_of_the_indices_touched() -> Result<()> {
    let Bench { stream, mut rng, .. } = bench()?;
    let mut buffer = stream.alloc_zeroed::<f32>(400)?;
    let mut outcomes = [0; 3];
    for _ in 0..30_000 {
        let [rows, columns, count] = [(); 3].map(|()| rng.usize(0..=5));
        let (leading, stride, is_row_major) = (rng.usize(0..=24), rng.usize(0..=24), rng.bool());
        let (dense, line, steps) = match is_row_major {
            true => (Layout::row_major(rows, columns), columns, (leading, 1)),
            false => (Layout::column_major(rows, columns), rows, (1, leading)),
        };
        let layout = dense.leading_dimension(leading).batched(count, stride);
        let mut touched = BTreeSet::new();
        for i in 0..count {
            for r in 0..rows {
                touched.extend((0..columns).map(|c| i * stride + r * steps.0 + c * steps.1));
            }
        }
        let end = touched.last().map_or(0, |last| last + 1);
        let len = (end + rng.usize(0..4)).saturating_sub(1);

        let lines = if is_row_major { rows } else { columns };
        let is_readable = (leading >= line || lines == 1) && end <= len;
        let is_writable = is_readable && touched.len() == count * rows * columns;
        let mut view = buffer.slice_mut(..len)?;
        assert_eq!(view.view().matrix_with(layout).is_ok(), is_readable, "{layout} in {len}");
        assert_eq!(
            view.view_mut().matrix_mut_with(layout).is_ok(),
            is_writable,
            "{layout} in {len}"
        );
        outcomes[usize::from(is_readable) + usize::from(is_writable)] += 1;
    }
    assert!(outcomes.iter().all(|&count| count > 1000), "{outcomes:?}");
    Ok(())
}

#[test]
fn a_view_that_does_not_fit_says_why() -> Result<()> {
    let mut six = bench()?.stream.alloc_zeroed::<f32>(6)?;
    let (invalid, dense) = (ErrorKind::InvalidArgument, Layout::row_major(2, 2));
    assert_refused(six.matrix(2, 4), invalid, &["2x4", "8 elements", "has 6"]);
    assert_refused(six.matrix_with(dense.leading_dimension(1)), invalid, &["at least 2"]);
    assert_refused(six.matrix_mut_with(dense.batched(2, 0)), invalid, &["overlap"]);
    assert_refused(six.matrix(usize::MAX / 2 + 2, 2), invalid, &["overflows"]);
    assert_refused(six.matrix_with(dense.batched(3, usize::MAX)), invalid, &["overflows"]);
    assert_refused(six.matrix(2, 3)?.slice(..3, ..), invalid, &["rows 0..3", "2x3"]);
    assert_refused(six.matrix(2, 3)?.column(3), invalid, &["columns 3..4"]);
    assert_refused(six.matrix(usize::MAX, 0)?.row(usize::MAX), invalid, &["rows"]);
    assert_refused(six.matrix_with(dense.batched(2, 0))?.row(0), invalid, &["item(i)"]);
    assert_refused(six.matrix(2, 3)?.item(1), invalid, &["no matrix 1"]);
    assert_refused(six.matrix_mut(2, 3)?.split_at_column(4), invalid, &["columns"]);
    Ok(())
}

#[test]
fn a_block_of_a_batch_item_is_read_and_written_in_place() {
    for_seeds(150, |bench| {
        let (rows, columns, index) = (bench.size(), bench.size(), bench.rng.usize(..2));
        let source = bench.operand::<f32>(Shape { count: 2, ..shape(rows, columns) })?;
        let mut target = bench.operand::<f32>(shape(columns, rows))?;
        let Bench { stream, blas, rng } = bench;
        let [r, c] = [rows, columns].map(|len| {
            let start = rng.usize(..=len);
            start..rng.usize(start..=len)
        });
        let block = source.matrix()?.slice(r.clone(), c.clone())?.item(index)?;
        let place = target.matrix_mut()?.t().slice(r.clone(), c.clone())?;
        blas.geam(stream, 1.0, block, 0.0, block, place)?;

        let mut expected = target.values().reversed_axes();
        let part = s![r, c];
        expected.slice_mut(part).assign(&source.item(index).slice(part));
        target.assert_is(stream, expected.reversed_axes());
        Ok(())
    });
}

#[test]
fn rows_diagonals_and_steps_pick_their_elements() {
    for_seeds(100, |bench| {
        let (rows, columns) = (bench.size() + 1, bench.size());
        let operand = bench.operand::<f64>(shape(rows, columns))?;
        let Bench { stream, blas, rng } = bench;
        let read = |vector: Vector<'_, f64>| -> Result<Vec<f64>> {
            let mut dense = stream.alloc_zeroed(vector.len())?;
            blas.copy(stream, vector, &mut dense)?;
            stream.download(&dense)
        };
        let (matrix, values) = (operand.matrix()?, operand.values().mapv(|x| x.re));
        let (row, step) = (rng.usize(..rows), rng.usize(1..4));
        assert_eq!(read(matrix.diagonal()?)?, values.diag().to_vec());
        assert_eq!(read(matrix.row(row)?.step_by(step)?)?, values.slice(s![row, ..;step]).to_vec());
        let backwards: Vec<_> = values.row(row).iter().copied().rev().step_by(step).collect();
        assert_eq!(read(matrix.row(row)?.rev().step_by(step)?)?, backwards);
        Ok(())
    });
}

/// The index of each element, in the order of a row-major tensor.
fn places(shape: &[usize], strides: &[usize]) -> Vec<usize> {
    shape.iter().zip(strides).fold(vec![0], |starts, (&len, &stride)| {
        starts.iter().flat_map(|start| (0..len).map(move |i| start + i * stride)).collect()
    })
}

#[test]
fn a_layout_from_strides_has_the_tensors_elements_or_none_could() {
    let (mut rng, mut accepted) = (fastrand::Rng::with_seed(0), 0);
    for _ in 0..4000 {
        let shape: Vec<_> =
            (0..rng.usize(2..=4)).map(|_| [0, 1, 1, 2, 2, 2, 3, 3][rng.usize(..8)]).collect();
        let strides: Vec<_> =
            shape.iter().map(|_| [0, 1, 1, 2, 3, 4, 6, 12][rng.usize(..8)]).collect();
        let (batch, &[rows, columns]) = shape.split_last_chunk().unwrap();
        let (flat, wanted) = ([batch.iter().product(), rows, columns], places(&shape, &strides));
        match Layout::from_strides(&shape, &strides) {
            Ok(layout) => {
                assert_eq!([layout.batch_count(), layout.rows(), layout.columns()], flat);
                assert_eq!(places(&flat, &layout.strides()), wanted, "{shape:?} {strides:?}");
                accepted += usize::from(!wanted.is_empty());
            }
            Err(error) => {
                assert_eq!(error.kind(), ErrorKind::Unsupported);
                let stride = wanted.get(rows * columns).copied().unwrap_or(0);
                let by_rows = (columns..=12).map(|leading| [stride, leading, 1]);
                let mut others = by_rows.chain((rows..=12).map(|leading| [stride, 1, leading]));
                assert!(others.all(|other| places(&flat, &other) != wanted), "{error}");
            }
        }
    }
    assert!(accepted > 1000, "{accepted}");
    let invalid = ErrorKind::InvalidArgument;
    assert_refused(Layout::from_strides(&[4], &[1]), invalid, &["two or more"]);
    assert_refused(Layout::from_strides(&[1, 2, 2], &[2, 1]), invalid, &["[2, 1]"]);
    assert_refused(Layout::from_strides(&[usize::MAX, 2, 1, 1], &[0; 4]), invalid, &["overflows"]);
}

#[test]
fn one_row_takes_any_leading_dimension_and_a_batch_may_be_broadcast() -> Result<()> {
    let Bench { stream, blas, .. } = bench()?;
    let (x, mut y) = (stream.upload(&[1.0_f32, 2.0, 3.0, 4.0])?, stream.alloc_zeroed::<f32>(6)?);
    for leading in [0, 1, 5, usize::MAX] {
        let row = x.matrix_with(Layout::row_major(1, 4).leading_dimension(leading))?;
        let column = x.matrix_with(Layout::from_strides(&[2, 3, 4, 1], &[0, 0, 1, leading])?)?;
        let sums = y.matrix_mut_with(Layout::from_strides(&[2, 3, 1, 1], &[3, 1, 0, leading])?)?;
        blas.gemm(&stream, 1.0, row, column, 0.0, sums)?;
        assert_eq!(stream.download(&y)?, [30.0; 6]);
    }
    Ok(())
}

#[test]
fn a_raw_call_finds_the_elements_of_a_view() -> Result<()> {
    let Bench { stream, blas, .. } = bench()?;
    let copy = cuda_sys::Cublas::get()?.api().cublasScopy_v2.get()?;
    let mut numbers = stream.upload(&[1.0_f32, 2.0, 3.0, 4.0, 5.0, 6.0])?;
    let (left, mut right) = numbers.matrix_mut(2, 3)?.split_at_column(2)?;
    let x = left.view().column(1)?;
    let (incx, incy) = (x.increment() as i32, right.layout().strides()[1] as i32);
    // SAFETY: the call reads one column and writes another.
    let status = unsafe {
        blas.submit(&stream, (x, &mut right), |h, (from, to)| copy(h, 2, from, incx, to, incy))
    }?;
    assert_eq!((status.0, stream.download(&numbers)?), (0, vec![1.0, 2.0, 2.0, 4.0, 5.0, 5.0]));
    Ok(())
}

#[test]
fn a_raw_call_on_a_block_and_a_reversed_vector_is_ordered_with_other_streams() -> Result<()> {
    let Bench { stream, blas, .. } = bench()?;
    let (copy, other) =
        (cuda_sys::Cublas::get()?.api().cublasScopy_v2.get()?, stream.context().stream()?);
    let (mut x, mut y) =
        (stream.upload(&[1.0_f32, 2.0, 3.0, 4.0])?, stream.alloc_zeroed::<f32>(2)?);
    let operands = (x.matrix(2, 2)?.slice(1.., ..)?, cuda_blas::VectorMut::from(&mut y).rev());
    // SAFETY: the call reads the block's two elements, and writes the vector's.
    let status = unsafe { blas.submit(&other, operands, |h, (x, y)| copy(h, 2, x, 1, y, -1)) }?;
    stream.fill(&mut x, 0.0)?;
    assert_eq!((status.0, stream.download(&y)?), (0, vec![4.0, 3.0]));
    Ok(())
}
