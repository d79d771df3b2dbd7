//! Filling with an element of any size, when the driver sets only 1, 2 or 4 bytes at a time.

use bytemuck::Pod;
use cuda_sys::driver::{CUdeviceptr, CUstream};

use super::{Span, ViewMut};
use crate::base::Result;
use crate::ordering::Mode;
use crate::raw::{Primary, call};
use crate::runtime::Stream;

impl Stream {
    /// Sets every element of `target` to `value`.
    #[doc(alias = "cuMemsetD8Async", alias = "cuMemsetD32Async")]
    pub fn fill<'t, T: Pod>(&self, target: impl Into<ViewMut<'t, T>>, value: T) -> Result<()> {
        fill(self, target.into().span, bytemuck::bytes_of(&value))
    }
}

/// `target` holds a whole number of `element`s.
fn fill(queue: &Stream, target: Span<'_>, element: &[u8]) -> Result<()> {
    let primary = queue.context.primary();
    let Span { address, bytes, .. } = target;
    let fits = |unit: &usize| {
        element.len().is_multiple_of(*unit) && address.is_multiple_of(*unit as CUdeviceptr)
    };
    let repeats = |unit: &usize| element.chunks(*unit).all(|part| part == &element[..*unit]);

    queue.enqueue(&[target.access(Mode::Write)], |stream| {
        if bytes == 0 {
            return Ok(());
        }
        if let Some(unit) = [1, 2, 4].into_iter().filter(fits).find(repeats) {
            // SAFETY: these are the target's bytes, aligned for the unit.
            return unsafe { set(primary, stream, address, &element[..unit], bytes / unit) };
        }
        // Write one element, then double what is written.
        let unit = [4, 2].into_iter().find(fits).unwrap_or(1);
        for (part, at) in element.chunks(unit).zip((address..).step_by(unit)) {
            // SAFETY: this is a part of the target's first element, aligned for the unit.
            unsafe { set(primary, stream, at, part, 1) }?;
        }
        let mut written = element.len();
        while written < bytes {
            let (next, more) = (address + written as CUdeviceptr, written.min(bytes - written));
            // SAFETY: both ranges are within the target, and do not overlap.
            unsafe { call!(primary, cuMemcpyDtoDAsync_v2(next, address, more, stream)) }?;
            written += more;
        }
        Ok(())
    })?
}

/// # Safety
///
/// `unit` has 1, 2 or 4 bytes, and `count` aligned units at `address` may be written on `stream`.
unsafe fn set(
    primary: &Primary,
    stream: CUstream,
    address: CUdeviceptr,
    unit: &[u8],
    count: usize,
) -> Result<()> {
    // SAFETY: promised by the caller.
    unsafe {
        match *unit {
            [a, b, c, d] => {
                call!(
                    primary,
                    cuMemsetD32Async(address, u32::from_le_bytes([a, b, c, d]), count, stream)
                )
            }
            [a, b] => {
                call!(primary, cuMemsetD16Async(address, u16::from_le_bytes([a, b]), count, stream))
            }
            _ => call!(primary, cuMemsetD8Async(address, unit[0], count, stream)),
        }
    }
}
