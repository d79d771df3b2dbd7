//! Telling a candidate whose result is wrong from those that only round differently.

use bytemuck::pod_read_unaligned as read;
use cuda_driver::{F8E4M3, F8E5M2, Result, Stream, View};
use cuda_sys::cublas::cudaDataType_t as DataType;
use half::{bf16, f16};

use super::problem::Types;
use crate::types::{describe, is_fp8};

/// Of a larger output, this many runs of this many elements are compared.
const WINDOWS: usize = 16;
const WINDOW_LEN: usize = 4096;

/// The elements of `output`, or evenly spread runs of them that take in both ends.
pub(super) fn sample(stream: &Stream, output: View<'_, u8>, element: DataType) -> Result<Vec<f64>> {
    let size = describe(element).1;
    let (len, mut bytes) = (output.len() / size, Vec::new());
    if len <= WINDOWS * WINDOW_LEN {
        bytes = stream.download(output)?;
    } else {
        for start in (0..WINDOWS).map(|index| (len - WINDOW_LEN) * index / (WINDOWS - 1)) {
            bytes
                .extend(stream.download(output.slice(start * size..(start + WINDOW_LEN) * size)?)?);
        }
    }
    let value = |bytes: &[u8]| match element {
        DataType::CUDA_R_64F => read::<f64>(bytes),
        DataType::CUDA_R_32I => read::<i32>(bytes).into(),
        DataType::CUDA_R_16F => read::<f16>(bytes).into(),
        DataType::CUDA_R_16BF => read::<bf16>(bytes).into(),
        DataType::CUDA_R_8F_E4M3 => read::<F8E4M3>(bytes).to_f32().into(),
        DataType::CUDA_R_8F_E5M2 => read::<F8E5M2>(bytes).to_f32().into(),
        _ => read::<f32>(bytes).into(),
    };
    Ok(bytes.chunks_exact(size).map(value).collect())
}

/// How far apart two right results may be, over the length of one.
pub(super) fn tolerance(types: Types, allows_tf32: bool) -> f64 {
    match types.d {
        DataType::CUDA_R_32I => 0.0,
        DataType::CUDA_R_64F => 1e-9,
        narrow if is_fp8(narrow) => 0.1,
        _ if is_fp8(types.a) => 3e-2,
        DataType::CUDA_R_16BF => 1e-2,
        DataType::CUDA_R_32F if types.a == types.d && !allows_tf32 => 1e-4,
        _ => 2e-3,
    }
}

/// For each result, whether it agrees with the one that most agree with. The earliest wins a tie.
pub(super) fn majority(results: &[Vec<f64>], tolerance: f64) -> Vec<bool> {
    let agreeing =
        |one| results.iter().map(|other| agree(one, other, tolerance)).collect::<Vec<_>>();
    let camps = results.iter().map(|one| agreeing(one)).rev();
    camps.max_by_key(|camp| camp.iter().filter(|agrees| **agrees).count()).unwrap_or_default()
}

fn agree(one: &[f64], other: &[f64], tolerance: f64) -> bool {
    let (mut error, mut size) = (0.0, 0.0);
    for (x, y) in one.iter().zip(other) {
        match (x.is_finite(), y.is_finite()) {
            (true, true) => (error, size) = (error + (x - y).powi(2), size + x * x),
            (false, false) => {}
            _ => return false,
        }
    }
    error == 0.0 || error <= size * tolerance.powi(2)
}

#[cfg(test)]
mod tests {
    use super::majority;

    #[test]
    fn the_odd_one_out_is_dropped_even_if_it_comes_first() {
        let nan = f64::NAN;
        let results = [[3.0, 4.5, nan], [3.0, 4.0, nan], [3.0, nan, nan], [3.001, 4.0, nan]];
        let results = results.map(Vec::from);
        assert_eq!(majority(&results, 1e-3), [false, true, false, true]);
        assert_eq!(majority(&results[..2], 1e-3), [true, false]);
    }
}
