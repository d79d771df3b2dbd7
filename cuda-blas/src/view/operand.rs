//! Matrices and vectors as the operands of a raw call.

use cuda_driver::{Declared, Operand};

use super::{Matrix, MatrixMut, Vector, VectorMut};
use crate::types::Element;

/// The call gets the address of a matrix's first element, or the lowest address of a vector's. Those
/// are the pointers that cuBLAS takes.
macro_rules! operands {
    ($($operand:ty => $raw:ty, |$it:ident| $address:expr, $access:expr;)*) => {$(
        impl<'a, T: Element> Operand<'a> for $operand {
            type Raw = $raw;

            fn declare(self, declared: &mut Declared<'a>) -> $raw {
                let $it = self;
                let pointer = $address.pointer();
                declared.push($access);
                pointer
            }
        }
    )*};
}

operands! {
    Matrix<'a, T> => *const T, |it| it.grid.address, it.owner.read_access();
    MatrixMut<'a, T> => *mut T, |it| it.grid.address, it.owner.into_write_access();
    &'a mut MatrixMut<'_, T> => *mut T, |it| it.grid.address, it.owner.write_access();
    Vector<'a, T> => *const T, |it| it.line.address, it.owner.read_access();
    VectorMut<'a, T> => *mut T, |it| it.line.address, it.owner.into_write_access();
    &'a mut VectorMut<'_, T> => *mut T, |it| it.line.address, it.owner.write_access();
}
