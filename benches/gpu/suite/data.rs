//! Random inputs, and the comparison of results with the host's.

use cuda_safe::bytemuck::Pod;
use cuda_safe::driver::{Buffer, Stream};

use super::Result;

/// A prime, so that no two rows of a matrix are alike.
const PERIOD: usize = 1_000_003;

/// An array of random numbers from -1 to 1. It repeats, so the host holds only one period of it.
///
/// Zeros or constants would flatter a GPU, whose clocks depend on how many bits flip.
pub(crate) struct Random<T = f32> {
    period: Vec<T>,
    len: usize,
}

impl Random {
    pub(crate) fn new(seed: u64, len: usize) -> Self {
        Self::converted(seed, len, |value| value)
    }
}

impl<T: Pod> Random<T> {
    pub(crate) fn converted(seed: u64, len: usize, convert: impl Fn(f32) -> T) -> Self {
        let mut rng = fastrand::Rng::with_seed(seed);
        Self { period: (0..len.min(PERIOD)).map(|_| convert(2.0 * rng.f32() - 1.0)).collect(), len }
    }

    pub(crate) fn at(&self, index: usize) -> T {
        self.period[index % PERIOD]
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = T> {
        self.period.iter().copied().cycle().take(self.len)
    }

    pub(crate) fn upload(&self, stream: &Stream) -> Result<Buffer<T>> {
        let period = stream.upload(&self.period)?;
        let mut buffer = stream.alloc_zeroed(self.len)?;
        for start in (0..self.len).step_by(PERIOD) {
            let len = PERIOD.min(self.len - start);
            stream.copy(period.slice(..len)?, buffer.slice_mut(start..start + len)?)?;
        }
        Ok(buffer)
    }
}

/// Fails unless `got` is within `tolerance` of `expected`, which a NaN never is.
pub(crate) fn check_near(index: usize, got: f32, expected: f64, tolerance: f64) -> Result {
    if (f64::from(got) - expected).abs() <= tolerance {
        return Ok(());
    }
    Err(format!("wrong result: element {index} is {got}, not {expected} ± {tolerance:.1e}").into())
}

/// Fails unless the two are equal in length and in every element.
pub(crate) fn check_equal(got: &[f32], expected: impl IntoIterator<Item = f32>) -> Result {
    let mut count = 0;
    for expected in expected {
        let got = *got.get(count).ok_or("the result is too short")?;
        check_near(count, got, expected.into(), 0.0)?;
        count += 1;
    }
    if count == got.len() { Ok(()) } else { Err("the result is too long".into()) }
}
