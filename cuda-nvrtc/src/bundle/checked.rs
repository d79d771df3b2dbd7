//! The machine code of a bundle's kernels with checks, which a safe launch runs.
//!
//! A launch always adds the checks itself, and takes stored code only for exactly the PTX that it got.
//! So a bundle never brings back an older release's checks. With no match, the driver compiles.

use std::sync::Arc;

use cuda_driver::Parameter;
use cuda_driver::internal::Origin;
use cuda_driver::internal::checks::Source;

use super::{Entry, Slice};
use crate::compile::assemble::Assembler;
use crate::load::code::{Code, ptx_units};
use crate::names::demangle;
use crate::options::architecture::Format;

/// One kernel with checks.
pub(super) struct CheckedCode {
    pub(super) ptx: String,
    pub(super) cubin: Vec<u8>,
}

/// Leaves out the kernels that cannot be checked. A safe launch of one says why.
pub(super) fn assemble(
    codes: &[Code],
    kernels: &[Entry],
    assembler: &Assembler,
) -> Arc<[CheckedCode]> {
    if codes.iter().all(|code| code.format != Format::Cubin) {
        return Arc::default();
    }
    let source = Source::new(ptx_units(codes));
    let assemble = |entry: &Entry| {
        let is_pointer: Vec<_> =
            entry.parameters.as_ref()?.iter().map(Parameter::is_buffer).collect();
        let ptx = source.instrument(&entry.symbol, &is_pointer, None).ok()?.ptx;
        Some(CheckedCode { cubin: assembler.assemble(&ptx)?, ptx })
    };
    kernels.iter().filter_map(assemble).collect()
}

/// Where a module came from that was loaded from this slice's code in `format`.
pub(super) fn origin(slice: &Slice, format: Format) -> Origin {
    let stored = if format == Format::Cubin { slice.checked.clone() } else { Arc::default() };
    Origin {
        ptx: ptx_units(&slice.codes),
        assemble: Box::new(move |ptx| Some(stored.iter().find(|it| it.ptx == ptx)?.cubin.clone())),
        demangle: demangle::name,
    }
}
