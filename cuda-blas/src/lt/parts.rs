//! The operands of a product with their types erased.

use bytemuck::Pod;
use cuda_driver::{Access, View, ViewMut};

use super::problem::Pointers;
use crate::Element;
use crate::element::Bits;
use crate::view::Address;

/// A [`Matmul`](crate::Matmul) with its types erased, for the routes that take several calls.
pub(super) struct Parts<'a> {
    pub(super) pointers: Pointers,
    /// `alpha` and `beta`.
    pub(super) scalars: [Bits; 2],
    pub(super) factors: Option<[View<'a, u8>; 2]>,
    /// `a` and `b`.
    pub(super) inputs: [View<'a, u8>; 2],
    pub(super) c: Extra<'a>,
    pub(super) bias: Extra<'a>,
    pub(super) preactivation: Extra<'a>,
    pub(super) d: ViewMut<'a, u8>,
    /// Those of `a`, `b` and `d`.
    pub(super) scales: [Option<View<'a, f32>>; 3],
    pub(super) amax: Option<ViewMut<'a, f32>>,
}

impl Parts<'_> {
    /// Declares all that it touches, after the three that are given.
    #[rustfmt::skip]
    #[inline]
    pub(super) fn accesses<'s>(&'s mut self, [first, second, third]: [Access<'s>; 3]) -> [Access<'s>; 15] {
        let [a, b] = self.inputs.map(|input| input.read_access());
        let [alpha, beta] = [0, 1].map(|index| read(self.factors.map(|factors| factors[index])));
        let [a_scale, b_scale, d_scale] = self.scales.map(read);
        [
            first, second, third, a, b, self.c.access(), self.d.write_access(), self.bias.access(),
            self.preactivation.access(), alpha, beta, a_scale, b_scale, d_scale,
            self.amax.as_mut().map_or(Access::none(), ViewMut::write_access),
        ]
    }
}

/// An optional operand, kept as bytes so that `Matmul` needs no type parameter for it. It is read
/// or written, and not both.
pub(super) struct Extra<'a> {
    pub(super) input: Option<View<'a, u8>>,
    pub(super) output: Option<ViewMut<'a, u8>>,
    pub(super) address: Address,
}

#[inline]
pub(super) fn bytes<T: Element>(view: View<'_, T>) -> View<'_, u8> {
    view.cast().expect("any view is a whole number of bytes")
}

#[inline]
pub(super) fn bytes_mut<T: Element>(view: ViewMut<'_, T>) -> ViewMut<'_, u8> {
    view.cast().expect("any view is a whole number of bytes")
}

#[inline(always)]
pub(super) fn read<T: Pod>(view: Option<View<'_, T>>) -> Access<'_> {
    view.map_or(Access::none(), |view| view.read_access())
}

impl<'a> Extra<'a> {
    pub(super) const NONE: Self = Self { input: None, output: None, address: Address::NULL };

    #[inline]
    pub(super) fn input<T: Element>(owner: View<'a, T>, address: u64) -> Self {
        Self { input: Some(bytes(owner)), output: None, address: Address(address) }
    }

    #[inline]
    pub(super) fn output<T: Element>(address: u64, owner: ViewMut<'a, T>) -> Self {
        Self { input: None, output: Some(bytes_mut(owner)), address: Address(address) }
    }

    #[inline(always)]
    pub(super) fn access(&mut self) -> Access<'_> {
        self.output.as_mut().map_or(read(self.input), ViewMut::write_access)
    }
}
