use cuda_blas::{
    AsMatrix, AsMatrixMut, EpilogueInput, ErrorKind, F8E4M3, F8E5M2, Fp8, Layout, Matmul, Result,
    Scales,
};
use cuda_sys::Cublas;
use cuda_sys::cublas::libraryPropertyType;
use half::{bf16, f16};
use ndarray::Array2;

use crate::operand::{Number, Operand, Shape, Value, Values, scaled, shape};
use crate::{Bench, assert_refused, bench, for_seeds};

#[test]
fn e5m2_is_the_high_byte_of_f16() {
    for bits in 0..=u8::MAX {
        let (ours, wide) = (F8E5M2::from_bits(bits).to_f32(), f16::from_bits(u16::from(bits) << 8));
        assert!(ours.to_bits() == wide.to_f32().to_bits() || (ours.is_nan() && wide.is_nan()));
    }
}

#[test]
fn e4m3_has_the_published_limits() {
    let decoded = [0x01, 0x07, 0x08, 0x38, 0x7e, 0xfe].map(|bits| F8E4M3::from_bits(bits).to_f32());
    assert_eq!(decoded, [1.0 / 512.0, 7.0 / 512.0, 1.0 / 64.0, 1.0, 448.0, -448.0]);
    assert!(F8E4M3::from_bits(0x7f).to_f32().is_nan());
    assert!(F8E4M3::from_f32(f32::NAN).to_f32().is_nan());
}

#[test]
fn conversion_rounds_to_nearest_even_and_saturates() {
    fn check(max: u8, decode: fn(u8) -> f32, encode: fn(f32) -> u8) {
        for low in 0..max {
            let middle = f32::midpoint(decode(low), decode(low + 1));
            let around = [decode(low), middle.next_down(), middle, middle.next_up()];
            let expected = [low, low, low.next_multiple_of(2), low + 1];
            assert_eq!(around.map(encode), expected);
            assert_eq!(around.map(|x| encode(-x)), expected.map(|bits| bits | 0x80));
        }
        assert_eq!([1e9, f32::INFINITY, 1e-40].map(encode), [max, max, 0]);
    }
    let (e4m3, e5m2) = (F8E4M3::MAX.to_bits(), F8E5M2::MAX.to_bits());
    check(e4m3, |bits| F8E4M3::from_bits(bits).to_f32(), |x| F8E4M3::from_f32(x).to_bits());
    check(e5m2, |bits| F8E5M2::from_bits(bits).to_f32(), |x| F8E5M2::from_f32(x).to_bits());
}

type Operands<A, B, D> = (Operand<A>, Operand<B>, Operand<D>);

fn operands<A: Number, B: Number, D: Number>(bench: &mut Bench) -> Result<Operands<A, B, D>> {
    let [m, n, k] = [(); 3].map(|()| bench.rng.usize(1..=2) * 16);
    let aligned = |is_row_major, shape| Shape { is_row_major, multiple: 16, ..shape };
    Ok((
        bench.operand(aligned(Some(true), shape(m, k)))?,
        bench.operand(aligned(Some(false), shape(k, n)))?,
        bench.operand(aligned(None, shape(m, n)))?,
    ))
}

/// With a device or a cuBLAS from before FP8, what is tested is the refusal.
fn supported(bench: &Bench, outcome: Result<()>) -> Result<bool> {
    let device = bench.blas.context().device().compute_capability();
    let oldest = match (device.major(), device.minor()) {
        (8, 9) => Some([12, 1, 3]),
        (9.., _) => Some([11, 11, 0]),
        _ => None,
    };
    if oldest.is_some_and(|oldest| cublas_version() >= oldest) {
        return outcome.map(|()| true);
    }
    assert_refused(outcome, ErrorKind::Unsupported, &["FP8", "8.9"]);
    Ok(false)
}

fn cublas_version() -> [i32; 3] {
    let get = Cublas::get().unwrap().api().cublasGetProperty.get().unwrap();
    [0, 1, 2].map(|property| {
        let mut value = 0;
        // SAFETY: the output is valid.
        unsafe { get(libraryPropertyType(property), &mut value) };
        value
    })
}

fn scaled_product<A, B, D>(bench: &mut Bench) -> Result<()>
where
    A: Number + Fp8 + EpilogueInput<B, D, Bias: Number>,
    B: Number + Fp8,
    D: Number,
{
    let (a, b, mut d) = operands::<A, B, D>(bench)?;
    let (stream, layout) = (&bench.stream, d.layout);
    let scales = stream.upload(&[0.5_f32, 0.0, 0.0, 0.0, 4.0])?;
    let len = if layout.is_row_major() { layout.columns() } else { layout.rows() };
    let bias = stream.upload(&vec![A::Bias::from_value(3.0.into()); len])?;
    let matmul = Matmul::new(a.matrix()?, b.matrix()?, d.matrix_mut()?)
        .scales(scales.slice(..1)?, scales.slice(4..)?);
    let matmul = if layout.is_row_major() { matmul.bias(&bias) } else { matmul.column_bias(&bias) };
    if !supported(bench, bench.blas.matmul(stream, matmul))? {
        return Ok(());
    }
    d.assert_is(stream, scaled(2.0_f32, a.values().dot(&b.values())).mapv(|x| x + 3.0));
    Ok(())
}

#[test]
fn scaled_products_match_for_all_14_combinations_of_types() {
    macro_rules! check {
        ($($a:ty, $b:ty => $($d:ty),*;)*) => {$($(
            println!("{}", stringify!($a, $b => $d));
            for_seeds(4, scaled_product::<$a, $b, $d>);
        )*)*};
    }
    check! {
        F8E4M3, F8E4M3 => f16, bf16, f32, F8E4M3;
        F8E4M3, F8E5M2 => f16, bf16, f32, F8E4M3, F8E5M2;
        F8E5M2, F8E4M3 => f16, bf16, f32, F8E4M3, F8E5M2;
    }
}

#[test]
fn a_scale_that_is_not_aligned_to_16_bytes_works_unless_cublas_forbids_it() {
    for_seeds(1, |bench| {
        let (a, b, mut d) = operands::<F8E4M3, F8E4M3, bf16>(bench)?;
        let scales = bench.stream.upload(&[0.5_f32, 4.0])?;
        let matmul = Matmul::new(a.matrix()?, b.matrix()?, d.matrix_mut()?)
            .scales(scales.slice(..1)?, scales.slice(1..)?);
        let outcome = bench.blas.matmul(&bench.stream, matmul);
        let is_forbidden = ([12, 9, 0]..[13, 2, 1]).contains(&cublas_version());
        if is_forbidden && outcome.as_ref().is_err_and(|e| e.kind() == ErrorKind::InvalidArgument) {
            assert_refused(outcome, ErrorKind::InvalidArgument, &["scale", "16 bytes"]);
        } else if supported(bench, outcome)? {
            d.assert_is(&bench.stream, scaled(2.0_f32, a.values().dot(&b.values())));
        }
        Ok(())
    });
}

#[test]
fn an_fp8_output_is_scaled_and_reports_its_largest_value() {
    for_seeds(6, |bench| {
        let (a, b, mut d) = operands::<F8E4M3, F8E4M3, F8E4M3>(bench)?;
        let stream = &bench.stream;
        let (scale, mut amax) = (stream.upload(&[0.25_f32])?, stream.alloc_zeroed::<f32>(1)?);
        let matmul = Matmul::new(a.matrix()?, b.matrix()?, d.matrix_mut()?)
            .output_scale(&scale)
            .amax(&mut amax)
            .fast_accumulation(true);
        if !supported(bench, bench.blas.autotune(stream, &matmul).map(drop))? {
            return Ok(());
        }
        assert_eq!(stream.download(&amax)?, [0.0]);

        let matmul = Matmul::new(a.matrix()?, b.matrix()?, d.matrix_mut()?)
            .output_scale(&scale)
            .amax(&mut amax)
            .fast_accumulation(true);
        bench.blas.matmul(stream, matmul)?;
        let product = a.values().dot(&b.values());
        let largest = product.fold(0.0, |largest, x| x.re.abs().max(largest));
        assert_eq!(stream.download(&amax)?, [largest as f32]);
        d.assert_is(stream, scaled(0.25_f32, product));
        Ok(())
    });
}

/// Random scales for an input of `lines` by `k`, each of which covers `block` of it.
struct Scaled {
    buffer: cuda_driver::Buffer<f32>,
    layout: Layout,
    block: [usize; 2],
    /// The scale of each element of the input.
    spread: Values,
}

impl Scaled {
    const ROW: [usize; 2] = [1, usize::MAX];

    fn new(bench: &mut Bench, [lines, k]: [usize; 2], block: [usize; 2]) -> Result<Self> {
        let (rows, columns) = (lines.div_ceil(block[0]), k.div_ceil(block[1]));
        let (layout, len) = match (block[0], columns.next_multiple_of(4)) {
            (1, _) => (Layout::column_major(rows, columns), rows * columns),
            (_, padded) => {
                (Layout::row_major(rows, columns).leading_dimension(padded), rows * padded)
            }
        };
        let scales: Vec<_> =
            (0..len).map(|_| [0.5_f32, 1.0, 2.0, -1.0][bench.rng.usize(..4)]).collect();
        let [_, down, across] = layout.strides();
        let scale =
            |(r, c)| Value::from(f64::from(scales[r / block[0] * down + c / block[1] * across]));
        let spread = Array2::from_shape_fn((lines, k), scale);
        Ok(Self { buffer: bench.stream.upload(&scales)?, layout, block, spread })
    }

    fn scales(&self, is_b: bool) -> Result<Scales<'_>> {
        let matrix = self.buffer.matrix_with(if is_b { self.layout.t() } else { self.layout })?;
        Ok(match self.block {
            Self::ROW => Scales::RowWise(self.buffer.view()),
            [1, _] => Scales::Blocks1x128(matrix),
            _ => Scales::Blocks128x128(matrix),
        })
    }
}

fn has_row_scales(bench: &Bench) -> bool {
    let device = bench.blas.context().device().compute_capability();
    (device.major(), device.minor()) == (9, 0) && cublas_version() >= [12, 9, 0]
}

#[test]
fn row_and_block_scales_match_at_ragged_sizes_and_in_both_orders() {
    let (row, line, square) = (Scaled::ROW, [1, 128], [128, 128]);
    let mut pairs = [[row, row], [line, line], [line, square], [square, line]].into_iter().cycle();
    for_seeds(24, |bench| {
        let blocks = pairs.next().unwrap();
        let [m, n] =
            blocks.map(|block| bench.rng.usize(1..4) * 4 + if block == square { 128 } else { 0 });
        let k = [16, 128, 144, 272][bench.rng.usize(..4)];
        let aligned = |is_row_major, shape| Shape { is_row_major, multiple: 16, ..shape };
        let a = bench.operand::<F8E4M3>(aligned(Some(true), shape(m, k)))?;
        let b = bench.operand::<F8E4M3>(aligned(Some(false), shape(k, n)))?;
        let mut d = bench.operand::<f32>(aligned(None, shape(m, n)))?;
        let (of_a, of_b) =
            (Scaled::new(bench, [m, k], blocks[0])?, Scaled::new(bench, [n, k], blocks[1])?);
        let matmul = Matmul::new(a.matrix()?, b.matrix()?, d.matrix_mut()?);
        let result = bench
            .blas
            .matmul(&bench.stream, matmul.scales(of_a.scales(false)?, of_b.scales(true)?));
        if !has_row_scales(bench) {
            assert_refused(result, ErrorKind::Unsupported, &["9.0"]);
            return Ok(());
        }
        result?;
        d.assert_is(&bench.stream, (a.values() * of_a.spread).dot(&(b.values() * of_b.spread.t())));
        Ok(())
    });
}

#[test]
fn scales_that_cublaslt_would_misread_are_refused() -> Result<()> {
    let Bench { stream, blas, .. } = bench()?;
    let (x, s) = (stream.alloc_zeroed::<F8E4M3>(16 * 256)?, stream.alloc_zeroed::<f32>(33)?);
    let (a, mut y) = (x.matrix(16, 256)?, stream.alloc_zeroed::<f32>(256)?);
    let mut both = stream.alloc_zeroed::<f32>(64)?;
    let (first_half, _) = both.matrix_mut(4, 16)?.split_at_row(2)?;
    let mut plan = |of_a: Scales, of_b: Scales| {
        blas.matmul(&stream, Matmul::new(a, a.t(), y.matrix_mut(16, 16)?).scales(of_a, of_b))
    };
    let (lines, invalid) = (s.matrix(2, 16)?, ErrorKind::InvalidArgument);
    let (right, rows) = (Scales::Blocks1x128(lines), Scales::RowWise(s.slice(..16)?));

    assert_refused(plan(rows, Scales::RowWise(s.view())), invalid, &["16 row-wise", "not 33"]);
    assert_refused(plan(Scales::Blocks1x128(s.matrix(16, 2)?), right), invalid, &["column-major"]);
    let odd = Scales::Blocks1x128(s.slice(1..)?.matrix(2, 16)?.t());
    assert_refused(plan(odd, right), invalid, &["16 bytes"]);
    let unpadded = Scales::Blocks128x128(s.slice(..2)?.matrix(1, 2)?);
    assert_refused(plan(unpadded, right), invalid, &["4 elements"]);
    assert_eq!(plan(rows, right).unwrap_err().kind(), ErrorKind::Unsupported);
    // Only the pairing is at fault here too, though the scales are a half of a split.
    let half = Scales::Blocks1x128(first_half.view().t());
    assert_eq!(plan(half, rows).unwrap_err().kind(), ErrorKind::Unsupported);
    Ok(())
}
