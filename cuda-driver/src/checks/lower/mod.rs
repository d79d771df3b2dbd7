//! Brings the tree to the form that the analyses expect.

mod footprints;
mod frames;
mod used_bytes;
mod widened;

use super::refusal::refuse;
use super::tree::{Instruction, Kernel};
use crate::base::{Error, Result};

pub(super) fn lower(kernel: &mut Kernel<'_>) -> Result<()> {
    kernel.code.iter().try_for_each(footprints::check_shape)?;
    widened::narrow_loads(kernel);
    frames::remove(kernel)?;
    footprints::add(kernel)
}

fn malformed(instruction: &Instruction<'_>) -> Error {
    refuse(format_args!("this form of `{:.200}`", instruction.name()), instruction.place)
}
