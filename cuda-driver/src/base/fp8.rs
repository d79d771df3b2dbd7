//! The two 8-bit floating-point formats of the tensor cores.

use std::fmt;

use bytemuck::{Pod, Zeroable};

struct Format {
    mantissa_bits: u32,
    bias: i32,
    /// The bits of the largest finite value.
    max: u8,
    infinity: Option<u8>,
}

impl Format {
    const SIGN: u8 = 0x80;
    const NAN: u8 = 0x7f;

    /// The gap between one value and the next, among those with this exponent.
    fn step(&self, exponent: i32) -> f32 {
        f32::from_bits(((exponent - self.mantissa_bits as i32 + 127) as u32) << 23)
    }

    fn decode(&self, bits: u8) -> f32 {
        let magnitude = bits & !Self::SIGN;
        let value = if Some(magnitude) == self.infinity {
            f32::INFINITY
        } else if magnitude > self.max {
            f32::NAN
        } else {
            // Subnormal numbers share the steps of the lowest normal exponent.
            let field = (magnitude >> self.mantissa_bits).max(1);
            let steps = magnitude - ((field - 1) << self.mantissa_bits);
            f32::from(steps) * self.step(i32::from(field) - self.bias)
        };
        if bits & Self::SIGN == 0 { value } else { -value }
    }

    fn encode(&self, value: f32) -> u8 {
        if value.is_nan() {
            return Self::NAN;
        }
        let magnitude = value.abs().min(self.decode(self.max));
        let exponent = ((magnitude.to_bits() >> 23) as i32 - 127).max(1 - self.bias);
        // Rounding up may carry into the exponent, which the sum below allows for.
        let steps = (magnitude / self.step(exponent)).round_ties_even() as u8;
        let bits = (((exponent + self.bias - 1) as u8) << self.mantissa_bits) + steps;
        if value.is_sign_negative() { bits | Self::SIGN } else { bits }
    }
}

macro_rules! fp8 {
    ($(#[$docs:meta])* $name:ident, $format:expr) => {
        $(#[$docs])*
        #[derive(Clone, Copy, Default)]
        #[repr(transparent)]
        pub struct $name(u8);

        impl $name {
            const FORMAT: Format = $format;

            /// The largest finite value.
            pub const MAX: Self = Self(Self::FORMAT.max);

            /// The nearest value, with ties to even. What is out of range saturates.
            pub fn from_f32(value: f32) -> Self {
                Self(Self::FORMAT.encode(value))
            }

            /// The same number.
            pub fn to_f32(self) -> f32 {
                Self::FORMAT.decode(self.0)
            }

            /// The value with this encoding.
            pub const fn from_bits(bits: u8) -> Self {
                Self(bits)
            }

            /// Its encoding.
            pub const fn to_bits(self) -> u8 {
                self.0
            }
        }

        // SAFETY: it is a byte, and every byte is a value.
        unsafe impl Zeroable for $name {}
        // SAFETY: as above.
        unsafe impl Pod for $name {}

        impl PartialEq for $name {
            fn eq(&self, other: &Self) -> bool {
                self.to_f32() == other.to_f32()
            }
        }

        impl fmt::Debug for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.to_f32().fmt(f)
            }
        }
    };
}

fp8! {
    /// FP8 with 4 exponent bits and 3 of mantissa. It reaches 448 and has no infinity.
    ///
    /// ```
    /// assert_eq!(cuda_driver::F8E4M3::from_f32(3.3).to_f32(), 3.25);
    /// ```
    #[doc(alias = "__nv_fp8_e4m3")]
    F8E4M3, Format { mantissa_bits: 3, bias: 7, max: 0x7e, infinity: None }
}

fp8! {
    /// FP8 with 5 exponent bits and 2 of mantissa. It reaches 57,344.
    #[doc(alias = "__nv_fp8_e5m2")]
    F8E5M2, Format { mantissa_bits: 2, bias: 15, max: 0x7b, infinity: Some(0x7c) }
}
