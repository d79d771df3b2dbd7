//! What another library's call can declare, and what the call gets for each.

use std::ptr;
use std::sync::Arc;

use bytemuck::Pod;

use crate::kernel::for_each_tuple;
use crate::memory::{Buffer, Memory, View, ViewMut};
use crate::ordering::Mode;
use crate::runtime::{Access, Declared};

/// Something that the call in [`Stream::submit`](crate::Stream::submit) uses, or that a kernel is
/// [`Reaching`](crate::Reaching). It is borrowed for `'a`.
///
/// | Operand | Declares | The call gets |
/// |---|---|---|
/// | `&Buffer<T>`, `&Arc<Buffer<T>>`, a [`View`], `&ViewMut<T>` | A read | `*const T` |
/// | `&mut Buffer<T>`, a [`ViewMut`] | A write, which may read too | `*mut T` |
/// | `&Tracked<T>`, `&mut Tracked<T>` | A read, a write | `&T` |
/// | `&Declared` | What other operands have added to that [`Declared`] | `()` |
/// | A tuple of up to 24, a `Vec` or an `Option` | Each of its operands | The same of what each gives |
///
/// The pointers are the device's. `cuda-blas`'s matrices and vectors are operands too.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not something that a call can declare",
    note = "pass `&buffer` to read it and `&mut buffer` to write it, or a tuple of those. The closure can capture other values"
)]
pub trait Operand<'a> {
    /// What the call gets.
    type Raw;

    /// Adds its accesses to `declared`.
    fn declare(self, declared: &mut Declared<'a>) -> Self::Raw;
}

macro_rules! pointers {
    ($view:ident, $mode:ident, $pointer:ty: $($operand:ty),*) => {$(
        impl<'a, T: Pod, M: Memory> Operand<'a> for $operand {
            type Raw = $pointer;

            fn declare(self, declared: &mut Declared<'a>) -> $pointer {
                let span = $view::<T, M>::from(self).span;
                declared.push(span.access(Mode::$mode));
                ptr::with_exposed_provenance_mut::<T>(span.address as usize)
            }
        }
    )*};
}

pointers! { View, Read, *const T:
    &'a Buffer<T, M>, &'a Arc<Buffer<T, M>>, View<'a, T, M>, &View<'a, T, M>, &'a ViewMut<'_, T, M>
}

pointers! { ViewMut, Write, *mut T:
    &'a mut Buffer<T, M>, ViewMut<'a, T, M>, &'a mut ViewMut<'_, T, M>
}

#[doc(hidden)]
impl<'a> Operand<'a> for &'a [Access<'_>] {
    type Raw = ();

    #[inline]
    fn declare(self, declared: &mut Declared<'a>) {
        for access in self.iter().filter(|access| !access.is_none()) {
            declared.push(access.duplicate());
        }
    }
}

impl<'a> Operand<'a> for &'a Declared<'_> {
    type Raw = ();

    fn declare(self, declared: &mut Declared<'a>) {
        self.accesses().declare(declared);
    }
}

impl<'a, O: Operand<'a>> Operand<'a> for Option<O> {
    type Raw = Option<O::Raw>;

    fn declare(self, declared: &mut Declared<'a>) -> Self::Raw {
        self.map(|operand| operand.declare(declared))
    }
}

impl<'a, O: Operand<'a>> Operand<'a> for Vec<O> {
    type Raw = Vec<O::Raw>;

    fn declare(self, declared: &mut Declared<'a>) -> Self::Raw {
        self.into_iter().map(|operand| operand.declare(declared)).collect()
    }
}

macro_rules! tuple_operand {
    ($(($_param:ident $operand:ident $index:tt))*) => {
        impl<'a, $($operand: Operand<'a>),*> Operand<'a> for ($($operand,)*) {
            type Raw = ($($operand::Raw,)*);

            #[allow(unused_variables, clippy::unused_unit, reason = "the tuple may be empty")]
            fn declare(self, declared: &mut Declared<'a>) -> Self::Raw {
                ($(self.$index.declare(declared),)*)
            }
        }
    };
}

for_each_tuple!(tuple_operand);
