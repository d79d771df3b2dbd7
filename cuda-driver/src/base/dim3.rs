//! Sizes in three dimensions.

use std::fmt;

/// A size in three dimensions. It converts from `x`, `(x, y)` and `(x, y, z)`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Dim3 {
    /// The dimension that varies fastest.
    pub x: u32,
    /// The second dimension.
    pub y: u32,
    /// The third dimension.
    pub z: u32,
}

impl Dim3 {
    #[inline]
    pub(crate) fn is_empty(self) -> bool {
        self.x == 0 || self.y == 0 || self.z == 0
    }

    pub(crate) fn axes(self) -> [u32; 3] {
        [self.x, self.y, self.z]
    }

    /// Whether each dimension is from 1 to that of `limit`.
    #[inline]
    pub(crate) fn is_within(self, limit: Self) -> bool {
        let fits = |size: u32, limit: u32| (1..=limit).contains(&size);
        fits(self.x, limit.x) && fits(self.y, limit.y) && fits(self.z, limit.z)
    }
}

/// An integer that can be a dimension of a [`Dim3`].
///
/// A value is never truncated. One outside the range of `u32` becomes `u32::MAX`, which every launch
/// refuses.
pub trait Extent: sealed::Extent {}

mod sealed {
    pub trait Extent: Sized {
        fn widen(self) -> i128;

        fn saturate(self) -> u32 {
            self.widen().try_into().unwrap_or(u32::MAX)
        }
    }
}

macro_rules! extents {
    ($($integer:ty),*) => {$(
        impl Extent for $integer {}

        impl sealed::Extent for $integer {
            #[inline]
            fn widen(self) -> i128 {
                self as i128
            }
        }
    )*};
}

extents!(u8, u16, u32, u64, usize, i8, i16, i32, i64, isize);

impl<X: Extent> From<X> for Dim3 {
    #[inline]
    fn from(x: X) -> Self {
        (x, 1, 1).into()
    }
}

impl<X: Extent, Y: Extent> From<(X, Y)> for Dim3 {
    #[inline]
    fn from((x, y): (X, Y)) -> Self {
        (x, y, 1).into()
    }
}

impl<X: Extent, Y: Extent, Z: Extent> From<(X, Y, Z)> for Dim3 {
    #[inline]
    fn from((x, y, z): (X, Y, Z)) -> Self {
        Self { x: x.saturate(), y: y.saturate(), z: z.saturate() }
    }
}

impl fmt::Display for Dim3 {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} x {} x {}", self.x, self.y, self.z)
    }
}
