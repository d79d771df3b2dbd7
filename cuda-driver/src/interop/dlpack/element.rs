//! DLPack's names for element types.

use std::any::type_name;

use bytemuck::Pod;
use dlpack_rs::ffi::DLDataType;
use dlpack_rs::ffi::DLDataTypeCode::{
    kDLBfloat, kDLBool, kDLComplex, kDLFloat, kDLFloat8_e4m3fn, kDLFloat8_e5m2, kDLInt, kDLUInt,
};
use num_complex::Complex;

use crate::base::{Error, ErrorKind, F8E4M3, F8E5M2, Result, invalid};

/// A type that DLPack has a name for.
///
/// The integers, `f32`, `f64`, `f16`, `bf16`, the FP8 types and complex numbers have it. For
/// booleans or another format, implement it on a `Pod` type of your own.
pub trait Element: Pod {
    /// Its kind, its bits and its lanes.
    const DATA_TYPE: DLDataType;
}

macro_rules! elements {
    ($($code:ident: $($element:ty),*;)*) => {$($(
        impl Element for $element {
            const DATA_TYPE: DLDataType =
                DLDataType { code: $code as u8, bits: (8 * size_of::<Self>()) as u8, lanes: 1 };
        }
    )*)*};
}

elements! {
    kDLInt: i8, i16, i32, i64;
    kDLUInt: u8, u16, u32, u64;
    kDLFloat: half::f16, f32, f64;
    kDLBfloat: half::bf16;
    kDLFloat8_e4m3fn: F8E4M3;
    kDLFloat8_e5m2: F8E5M2;
    kDLComplex: Complex<half::f16>, Complex<f32>, Complex<f64>;
}

pub(super) fn byte_size(data_type: DLDataType) -> Result<usize> {
    let bits = usize::from(data_type.bits) * usize::from(data_type.lanes);
    if bits == 0 || !bits.is_multiple_of(8) {
        let message = format!(
            "an element of {} is no whole number of bytes. Pass the tensor as uint8.",
            name(data_type)
        );
        return Err(Error::new(ErrorKind::Unsupported, message));
    }
    Ok(bits / 8)
}

/// Fails unless `T` has this data type, and the size that goes with it.
pub(super) fn check<T: Element>(data_type: DLDataType) -> Result<()> {
    let parts = |it: DLDataType| (it.code, it.bits, it.lanes);
    let element = type_name::<T>();
    if parts(data_type) != parts(T::DATA_TYPE) {
        return Err(invalid!(
            "the tensor holds {}, not {element}. Convert it, or ask for its own type.",
            name(data_type)
        ));
    }
    if byte_size(data_type)? != size_of::<T>() {
        return Err(invalid!("{element} lacks the size of its DATA_TYPE, {}", name(data_type)));
    }
    Ok(())
}

#[allow(non_upper_case_globals, reason = "they are DLPack's names")]
fn name(DLDataType { code, bits, lanes }: DLDataType) -> String {
    let one = match code.into() {
        kDLInt => format!("int{bits}"),
        kDLUInt => format!("uint{bits}"),
        kDLFloat => format!("float{bits}"),
        kDLBfloat => format!("bfloat{bits}"),
        kDLComplex => format!("complex{bits}"),
        kDLFloat8_e4m3fn => "float8_e4m3fn".into(),
        kDLFloat8_e5m2 => "float8_e5m2".into(),
        kDLBool => format!("bool{bits}"),
        _ => format!("DLPack's type {code} of {bits} bits"),
    };
    if lanes == 1 { one } else { format!("{one} x {lanes}") }
}
