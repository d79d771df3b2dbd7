//! What kind of number a Rust type is, for comparing it with a kernel's or a tensor map's types.

use std::any::{TypeId, type_name};

use half::{bf16, f16};
use num_complex::Complex;

use super::{F8E4M3, F8E5M2};

/// A kind of number, in Rust or in C++. It is public only for `cuda-nvrtc`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Class {
    /// A signed integer.
    Signed,
    /// An unsigned integer.
    Unsigned,
    /// C++'s plain `char` and enums, whose sign is the compiler's choice.
    Integer,
    /// `f32` or `f64`.
    Float,
    /// `f16`.
    Half,
    /// `bf16`.
    BFloat,
    /// [`F8E4M3`].
    E4M3,
    /// [`F8E5M2`].
    E5M2,
    /// C++'s `bool`.
    Bool,
    /// Known only by its size and alignment.
    Other,
}

/// A Rust type, as a value.
#[derive(Clone, Copy, Debug)]
pub(crate) struct ElementType {
    pub(crate) id: TypeId,
    pub(crate) name: &'static str,
    pub(crate) size: usize,
    pub(crate) align: usize,
    /// Of one lane.
    pub(crate) class: Class,
    /// How many numbers it holds: 2 for a complex number, and up to 4 for an array.
    pub(crate) lanes: usize,
}

impl ElementType {
    pub(crate) fn of<T: 'static>() -> Self {
        let (id, size, align) = (TypeId::of::<T>(), size_of::<T>(), align_of::<T>());
        let (class, lanes) = classify(id).unwrap_or((Class::Other, 1));
        Self { id, name: type_name::<T>(), size, align, class, lanes }
    }
}

fn classify(id: TypeId) -> Option<(Class, usize)> {
    type Lanes = fn(TypeId) -> Option<usize>;
    let classes: [(Class, &[Lanes]); 7] = [
        (Class::Signed, &[lanes::<i8>, lanes::<i16>, lanes::<i32>, lanes::<i64>, lanes::<isize>]),
        (Class::Unsigned, &[lanes::<u8>, lanes::<u16>, lanes::<u32>, lanes::<u64>, lanes::<usize>]),
        (Class::Float, &[lanes::<f32>, lanes::<f64>]),
        (Class::Half, &[lanes::<f16>]),
        (Class::BFloat, &[lanes::<bf16>]),
        (Class::E4M3, &[lanes::<F8E4M3>]),
        (Class::E5M2, &[lanes::<F8E5M2>]),
    ];
    classes
        .iter()
        .find_map(|(class, types)| Some((*class, types.iter().find_map(|lanes| lanes(id))?)))
}

/// How many `T`s the type `id` holds, if it is made of them.
fn lanes<T: 'static>(id: TypeId) -> Option<usize> {
    let forms = [
        (TypeId::of::<T>(), 1),
        (TypeId::of::<Complex<T>>(), 2),
        (TypeId::of::<[T; 2]>(), 2),
        (TypeId::of::<[T; 3]>(), 3),
        (TypeId::of::<[T; 4]>(), 4),
    ];
    forms.into_iter().find_map(|(form, lanes)| (form == id).then_some(lanes))
}
