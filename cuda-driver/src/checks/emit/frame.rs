//! What surrounds the kernel's instructions: its declarations, and the values that it starts with.

use super::failure::ELECTION;
use super::words::{PORTABLE_PARAMETER_BYTES, parameter_bytes};
use super::{Printer, WORDS, printf, region_name};
use crate::base::Result;
use crate::checks::refusal::refuse;
use crate::checks::tree::{Instruction, Kind, PRINTF, Region, RegionId};

/// What PTX 8.1 allows a kernel's parameters, from sm_70 on.
const LARGE_PARAMETER_BYTES: u64 = 32764;
/// A larger local array is filled by a loop.
const MAX_UNROLLED_BYTES: u64 = 256;

fn joined(numbers: &[impl ToString]) -> String {
    numbers.iter().map(ToString::to_string).collect::<Vec<_>>().join(", ")
}

/// A local array is declared in whole words, so that it can be filled in them.
fn padded(region: &Region<'_>) -> u64 {
    region.bytes.max(1).next_multiple_of(4)
}

impl Printer<'_, '_> {
    /// ptxas need not give a register that was never written the same value in a check and in its
    /// access. So each that might be read first gets a zero, which ptxas drops if it is not.
    pub(super) fn prologue(&mut self) {
        let (kernel, flow) = (self.kernel, &self.analysis.flow);
        let code = || flow.instructions().map(|at| &kernel.code[at]);
        let mut is_read = vec![false; kernel.registers.all.len()];
        code().flat_map(Instruction::reads).for_each(|register| is_read[register.index] = true);
        for &register in kernel.registers.all.iter().filter(|it| is_read[it.index]) {
            match register.bits {
                _ if flow.definition(register).is_some() => {}
                1 => put!(self, "mov.pred {register}, 0"),
                8 => put!(self, "cvt.u8.u16 {register}, 0"),
                128 => {
                    let zero = self.compute(64, "mov.b64", 0);
                    put!(self, "mov.b128 {register}, {{{zero}, {zero}}}");
                }
                bits => put!(self, "mov.b{bits} {register}, 0"),
            }
        }
        if code().any(|it| matches!(it.opcode, "addc" | "subc" | "madc")) {
            self.compute(32, "add.cc.u32", "0, 0");
        }
        self.analysis.zeroed.iter().for_each(|&array| self.zero(array));
    }

    fn zero(&mut self, array: RegionId) {
        let (name, bytes) = (region_name(array), padded(&self.kernel.regions[array]));
        if bytes <= MAX_UNROLLED_BYTES {
            return (0..bytes)
                .step_by(4)
                .for_each(|at| put!(self, "st.local.u32 [{name}+{at}], 0"));
        }
        let (next, again) = (self.compute(64, "mov.u64", name), self.new_label());
        let end = self.compute(64, "add.s64", format_args!("{next}, {bytes}"));
        self.define(again);
        put!(self, "st.local.u32 [{next}], 0");
        put!(self, "add.s64 {next}, {next}, 4");
        let has_more = self.compute(1, "setp.ne.u64", format_args!("{next}, {end}"));
        put!(self, "@{has_more} bra $L{again}");
    }

    pub(super) fn whole_module(&self) -> Result<String> {
        let (kernel, words) = (self.kernel, self.words.all.len());
        let is_large = kernel.version >= (8, 1) && kernel.target.0 >= 70;
        let room = if is_large { LARGE_PARAMETER_BYTES } else { PORTABLE_PARAMETER_BYTES };
        if parameter_bytes(kernel) + 8 * words as u64 > room {
            let what =
                format!("parameters that leave no room for {words} more words in {room} bytes");
            return Err(refuse(what, None));
        }

        let (mut version, mut variables, mut parameters, mut locals) =
            (kernel.version, String::new(), String::new(), String::new());
        if kernel.code.iter().any(|it| it.opcode == PRINTF) {
            variables += printf::DECLARATION;
        }
        for (id, region) in kernel.regions.iter().enumerate() {
            let (name, align, bytes) = (region_name(id), region.align, region.bytes.max(1));
            let array = format!(".align {align} .b8 {name}[{bytes}]");
            match &region.kind {
                Kind::Value(index) => match kernel.parameters[*index].scalar {
                    Some(ty) if align == bytes => parameters += &format!(".param .{ty} {name},\n"),
                    _ => parameters += &format!(".param {array},\n"),
                },
                Kind::Table { contents, .. } if contents.is_empty() => {
                    variables += &format!(".global {array};\n")
                }
                Kind::Table { contents, .. } => {
                    variables += &format!(".global {array} = {{{}}};\n", joined(contents))
                }
                Kind::Shared(_) => locals += &format!(".shared {array};\n"),
                Kind::DynamicShared => {
                    // For `%dynamic_smem_size`.
                    version = version.max((4, 1));
                    variables += &format!(".extern .shared .align {align} .b8 {name}[];\n");
                }
                Kind::Local => {
                    locals +=
                        &format!(".local .align {} .b8 {name}[{}];\n", align.max(4), padded(region))
                }
                Kind::Argument(_) | Kind::Variable { .. } | Kind::Frame | Kind::GridBarrier => {}
            }
        }
        let directives = kernel
            .directives
            .iter()
            .map(|(name, numbers)| format!(".{name} {}\n", joined(numbers)));
        let (directives, registers) =
            (directives.collect::<String>(), self.registers.declarations());
        let ((major, minor), (sm, suffix), name) = (version, kernel.target, kernel.name);
        Ok(format!(
            ".version {major}.{minor}\n.target sm_{sm}{suffix}\n.address_size 64\n\
             {variables}.global .align 4 .u32 {ELECTION};\n\
             .visible .entry {name}(\n{parameters}.param .align 8 .b8 {WORDS}[{}]\n)\n\
             {directives}{{\n{registers}{locals}{}}}\n",
            8 * words,
            self.text
        ))
    }
}
