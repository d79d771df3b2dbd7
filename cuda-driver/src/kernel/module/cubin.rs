//! Reads kernel names and parameter sizes from a CUBIN.
//!
//! A driver before CUDA 12.4 cannot be asked for them, and before 13.2 the only way to count a
//! kernel's parameters is to ask for one too many, which compute-sanitizer reports as an error.
//!
//! A CUBIN is an ELF file, whose section `.nv.info.NAME` lists the attributes of the function
//! `NAME`. NVIDIA does not document those. `cuda-nvrtc/tests/cubins.rs` checks this reader against
//! real compilers, and whatever it does not understand is left to the driver.

use std::collections::HashMap;
use std::ffi::CStr;

use super::Entry;
use crate::base::Dim3;

const ELF_64_LITTLE_ENDIAN: &[u8] = b"\x7fELF\x02\x01";
const SECTION_HEADER_SIZE: usize = 64;
const SYMBOL_SIZE: usize = 24;
/// In a symbol's `st_other`: the function is a kernel.
const IS_KERNEL: u8 = 0x10;

/// An attribute of this format is followed by as many bytes as its value says.
const HAS_PAYLOAD: usize = 4;
const PARAMETER: usize = 0x17;
/// Takes the place of `PARAMETER` in a kernel with over 4 KiB of parameters.
const LARGE_PARAMETER: usize = 0x45;
const PARAMETER_BYTES: usize = 0x19;
const REQUIRED_BLOCK: usize = 0x10;

pub(super) fn entries(cubin: &[u8]) -> Option<Vec<Entry>> {
    let sections = sections(cubin)?;
    let (symbols, names) = (sections.get(".symtab")?, sections.get(".strtab")?);
    let kernels = symbols.chunks_exact(SYMBOL_SIZE).filter(|symbol| symbol[5] & IS_KERNEL != 0);
    let entry = |symbol: &[u8]| {
        let name = string(names, number(symbol, 0, 4)?)?;
        let attributes = sections.get(format!(".nv.info.{name}").as_str());
        let (param_sizes, required_block) = attributes.copied().and_then(read).unwrap_or_default();
        Some(Entry { name: name.into(), param_sizes, required_block })
    };
    kernels.map(entry).collect()
}

/// The contents of each section, by its name.
fn sections(elf: &[u8]) -> Option<HashMap<&str, &[u8]>> {
    elf.starts_with(ELF_64_LITTLE_ENDIAN).then_some(())?;
    let (table, count) = (elf.get(number(elf, 0x28, 8)?..)?, number(elf, 0x3c, 2)?);
    let headers = table.chunks_exact(SECTION_HEADER_SIZE).take(count);
    let contents =
        |header: &[u8]| elf.get(number(header, 0x18, 8)?..)?.get(..number(header, 0x20, 8)?);
    let names = contents(headers.clone().nth(number(elf, 0x3e, 2)?)?)?;
    // A section of uninitialised memory has a size and no contents.
    let named = |header: &[u8]| Some((string(names, number(header, 0, 4)?)?, contents(header)?));
    Some(headers.filter_map(named).collect())
}

/// The sizes of a kernel's parameters, and the block that it requires.
fn read(mut attributes: &[u8]) -> Option<(Option<Vec<usize>>, Option<Dim3>)> {
    // Each parameter's position, offset and size.
    let mut params = Vec::new();
    let (mut total, mut block) = (0, None);
    while !attributes.is_empty() {
        let field = |at: usize, len: usize| number(attributes, at, len);
        let (format, name, value) = (field(0, 1)?, field(1, 1)?, field(2, 2)?);
        match name {
            PARAMETER => params.push((field(8, 2)?, field(10, 2)?, field(12, 4)? >> 18)),
            LARGE_PARAMETER => params.push((field(8, 2)?, field(10, 2)?, field(12, 2)?)),
            PARAMETER_BYTES => total = value,
            REQUIRED_BLOCK if format == HAS_PAYLOAD && value == 12 => {
                block =
                    Some((field(4, 4)?.max(1), field(8, 4)?.max(1), field(12, 4)?.max(1)).into());
            }
            _ => {}
        }
        attributes = attributes.get(4 + if format == HAS_PAYLOAD { value } else { 0 }..)?;
    }
    // Compilers list them from last to first.
    params.reverse();
    let adds_up = params.iter().map(|&(position, ..)| position).eq(0..params.len())
        && params.last().map_or(0, |(_, offset, size)| offset + size) == total;
    Some((adds_up.then(|| params.iter().map(|&(.., size)| size).collect()), block))
}

/// A little-endian integer of `len` bytes.
fn number(bytes: &[u8], at: usize, len: usize) -> Option<usize> {
    Some(bytes.get(at..at + len)?.iter().rfold(0, |high, &low| high << 8 | usize::from(low)))
}

fn string(table: &[u8], at: usize) -> Option<&str> {
    CStr::from_bytes_until_nul(table.get(at..)?).ok()?.to_str().ok()
}
