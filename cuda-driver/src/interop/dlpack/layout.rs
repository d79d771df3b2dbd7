//! Shapes and strides, counted in elements.

use crate::base::{Result, invalid};

/// Far more than any library makes. NumPy stops at 64.
const MAX_DIMENSIONS: usize = 256;

#[derive(Debug)]
pub(super) struct Layout {
    pub(super) shape: Vec<usize>,
    pub(super) strides: Vec<usize>,
    /// The elements from the first to the last, gaps included.
    pub(super) extent: usize,
    pub(super) is_row_major: bool,
}

pub(super) fn check_dimensions(count: i64) -> Result<usize> {
    let checked = usize::try_from(count).ok().filter(|&count| count <= MAX_DIMENSIONS);
    checked.ok_or_else(|| invalid!("a tensor has 0 to {MAX_DIMENSIONS} dimensions, not {count}"))
}

impl Layout {
    /// With no strides it is row-major. Every number in the result fits an `i64`.
    pub(super) fn new(shape: &[usize], strides: Option<&[usize]>) -> Result<Self> {
        check_dimensions(shape.len() as i64)?;
        if let Some(strides) = strides.filter(|strides| strides.len() != shape.len()) {
            return Err(invalid!(
                "the shape {shape:?} and the strides {strides:?} differ in length"
            ));
        }
        Self::measure(shape, strides)
            .ok_or_else(|| invalid!("the size of a tensor of shape {shape:?} overflows"))
    }

    fn measure(shape: &[usize], given: Option<&[usize]>) -> Option<Self> {
        let fits = |number: usize| i64::try_from(number).is_ok().then_some(number);
        let is_empty = shape.contains(&0);
        let mut strides = vec![0; shape.len()];
        let (mut row_major, mut last, mut is_row_major) = (1, 0_usize, true);
        for (axis, &size) in shape.iter().enumerate().rev() {
            // Libraries put anything in a stride that is never stepped over.
            let stride = given.filter(|_| size > 1 && !is_empty).map_or(row_major, |it| it[axis]);
            strides[axis] = stride;
            is_row_major &= stride == row_major;
            last = fits(last.checked_add(stride.checked_mul(size.saturating_sub(1))?)?)?;
            row_major = fits(row_major.checked_mul(size.max(1))?)?;
        }
        let extent = if is_empty { 0 } else { last + 1 };
        Some(Self { shape: shape.to_vec(), strides, extent, is_row_major })
    }
}
