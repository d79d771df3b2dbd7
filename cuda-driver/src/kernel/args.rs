//! The values that fit a kernel's parameters.

use std::ffi::c_void;
use std::sync::Arc;

use bytemuck::Pod;
use cuda_sys::driver::CUdeviceptr;

use super::parameter::Describe;
use super::signature::for_each_tuple;
use super::signature::sealed::Param;
use super::tensor_map::Encoded;
use super::{BoundMap, In, InOut, InPlace, Kernel, TensorMap};
use crate::base::Result;
use crate::memory::{Buffer, Memory, View, ViewMut};
use crate::ordering::Mode;
use crate::runtime::Access;

/// A value for the parameter `P`.
///
/// | Parameter | Argument |
/// |---|---|
/// | a `Pod` type | that type |
/// | [`In<T>`] | `&Buffer<T>`, `&Arc<Buffer<T>>`, `View<T>`, `&View<T>`, `&ViewMut<T>` |
/// | [`InOut<T>`] | `&mut Buffer<T>`, `ViewMut<T>`, `&mut ViewMut<T>`, [`InPlace<T>`] |
/// | [`TensorMap`] | [`BoundMap`] |
///
/// A pointer also takes an `Option` of these, where `None` is null. The buffer may be
/// [pinned](crate::PinnedBuffer), and the kernel then reaches it over the bus. In a launch, whatever
/// fits `InOut<T>` also fits `In<T>`.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be a kernel's argument",
    note = "pass a `bytemuck::Pod` value, `&buffer` or `&mut buffer`"
)]
pub trait Arg<P>: sealed::Fits<P> {}

/// The arguments for the signature `S`: a tuple of [`Arg`]s, or `&ArgList` for
/// [`Dynamic`](crate::Dynamic).
#[diagnostic::on_unimplemented(
    message = "`{Self}` does not fit the kernel signature `{S}`",
    note = "pass a tuple with one argument for each parameter, or `&ArgList` to a `Kernel<Dynamic>`"
)]
pub trait Args<S>: sealed::Args<S> {}

pub(super) mod sealed {
    use super::{Access, Describe, Kernel, Result, c_void};

    /// Every parameter that a value can be passed for: `&mut Buffer` fits both `In` and `InOut`.
    /// [`Arg`](super::Arg) names only one of them, because `ArgList::push` has no signature to choose by.
    #[diagnostic::on_unimplemented(
        message = "`{Self}` does not fit the kernel parameter `{P}`",
        note = "`In<T>` takes `&Buffer<T>` or a view, and `InOut<T>` takes `&mut Buffer<T>` or a mutable view"
    )]
    pub trait Fits<P> {
        const DESCRIBE: Describe;

        /// What the kernel receives.
        type Passed: bytemuck::Pod;

        fn passed(&self) -> Self::Passed;

        fn access(&self) -> Access<'_>;
    }

    pub trait Args<S> {
        /// Lends `launch` a pointer to each argument, and all that the launch accesses.
        fn lend(
            &self,
            kernel: &Kernel<S>,
            launch: impl FnOnce(&mut [*mut c_void], &[Access<'_>]) -> Result<()>,
        ) -> Result<()>;
    }
}

impl<T: Pod> Arg<T> for T {}

impl<T: Pod> sealed::Fits<T> for T {
    const DESCRIBE: Describe = T::describe;

    type Passed = T;

    #[inline]
    fn passed(&self) -> T {
        *self
    }

    #[inline]
    fn access(&self) -> Access<'_> {
        Access::none()
    }
}

impl Arg<TensorMap> for BoundMap<'_> {}

impl sealed::Fits<TensorMap> for BoundMap<'_> {
    const DESCRIBE: Describe = TensorMap::describe;

    type Passed = Encoded;

    #[inline]
    fn passed(&self) -> Encoded {
        self.encoded()
    }

    #[inline]
    fn access(&self) -> Access<'_> {
        self.declared()
    }
}

/// Lets `$arg`, and an `Option` of it, fit the parameter `$param`.
macro_rules! fits_pointer {
    ($param:ident, $mode:ident, $arg:ty, $value:ident, $view:expr) => {
        impl<T: Pod, M: Memory> sealed::Fits<$param<T>> for $arg {
            const DESCRIBE: Describe = $param::<T>::describe;

            type Passed = CUdeviceptr;

            #[inline]
            fn passed(&self) -> CUdeviceptr {
                let $value = self;
                $view.span.address
            }

            #[inline]
            fn access(&self) -> Access<'_> {
                let $value = self;
                $view.span.access(Mode::$mode)
            }
        }

        impl<T: Pod, M: Memory> sealed::Fits<$param<T>> for Option<$arg> {
            const DESCRIBE: Describe = $param::<T>::describe;

            type Passed = CUdeviceptr;

            #[inline]
            fn passed(&self) -> CUdeviceptr {
                self.as_ref().map_or(0, sealed::Fits::<$param<T>>::passed)
            }

            #[inline]
            fn access(&self) -> Access<'_> {
                self.as_ref().map_or(Access::none(), sealed::Fits::<$param<T>>::access)
            }
        }
    };
}

macro_rules! shared_args {
    ($($arg:ty => |$value:ident| $view:expr;)*) => {$(
        impl<T: Pod, M: Memory> Arg<In<T>> for $arg {}
        impl<T: Pod, M: Memory> Arg<In<T>> for Option<$arg> {}
        fits_pointer!(In, Read, $arg, $value, $view);
    )*};
}

macro_rules! exclusive_args {
    ($($arg:ty => |$value:ident| $view:expr;)*) => {$(
        impl<T: Pod, M: Memory> Arg<InOut<T>> for $arg {}
        impl<T: Pod, M: Memory> Arg<InOut<T>> for Option<$arg> {}
        fits_pointer!(InOut, Write, $arg, $value, $view);
        fits_pointer!(In, Read, $arg, $value, $view);
    )*};
}

shared_args! {
    &Buffer<T, M> => |buffer| buffer.view();
    &Arc<Buffer<T, M>> => |buffer| buffer.view();
    View<'_, T, M> => |view| view;
    &View<'_, T, M> => |view| view;
    &ViewMut<'_, T, M> => |view| view;
}

exclusive_args! {
    &mut Buffer<T, M> => |buffer| buffer.view();
    ViewMut<'_, T, M> => |view| view;
    &mut ViewMut<'_, T, M> => |view| view;
    InPlace<'_, T, M> => |both| both;
}

macro_rules! tuple_args {
    ($(($param:ident $arg:ident $index:tt))*) => {
        impl<$($param, $arg: sealed::Fits<$param>),*> Args<($($param,)*)> for ($($arg,)*) {}

        impl<$($param, $arg: sealed::Fits<$param>),*> sealed::Args<($($param,)*)> for ($($arg,)*) {
            #[inline]
            fn lend(
                &self,
                kernel: &Kernel<($($param,)*)>,
                launch: impl FnOnce(&mut [*mut c_void], &[Access<'_>]) -> Result<()>,
            ) -> Result<()> {
                launch(
                    &mut [$(std::ptr::from_mut(&mut self.$index.passed()).cast()),*],
                    &[kernel.module().access(), $(self.$index.access()),*],
                )
            }
        }
    };
}

for_each_tuple!(tuple_args);
