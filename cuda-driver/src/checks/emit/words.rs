//! Where each region starts and how long it is, from the launch's words where the PTX cannot say.

use super::{Printer, WORDS, region_name};
use crate::checks::output::Word;
use crate::checks::tree::{Kernel, Kind, RegionId, Register, Space};

/// What every driver and device allows a kernel's parameters.
pub(super) const PORTABLE_PARAMETER_BYTES: u64 = 4096;
/// Each costs the host a little at every launch.
const MAX_SPARE_WORDS: u64 = 32;

/// Up to where the words start.
pub(super) fn parameter_bytes(kernel: &Kernel<'_>) -> u64 {
    let parameters = &kernel.regions[..kernel.parameters.len()];
    let end = parameters.iter().fold(0_u64, |end, it| end.next_multiple_of(it.align) + it.bytes);
    end.next_multiple_of(8)
}

pub(super) fn spare(kernel: &Kernel<'_>) -> usize {
    let needed = kernel.regions.iter().map(|region| match region.kind {
        Kind::Argument(_) => 2,
        Kind::Variable { .. } => 1,
        _ => 0,
    });
    let room = PORTABLE_PARAMETER_BYTES.saturating_sub(parameter_bytes(kernel)) / 8;
    room.saturating_sub(needed.sum::<u64>() + 4).min(MAX_SPARE_WORDS) as usize
}

impl Printer<'_, '_> {
    pub(super) fn word(&mut self, word: Word) -> Register {
        let offset = 8 * self.words.number(word);
        self.compute(64, "ld.param.u64", format_args!("[{WORDS}+{offset}]"))
    }

    /// A word that is an address, in global space.
    pub(super) fn global_word(&mut self, word: Word) -> Register {
        let generic = self.word(word);
        self.compute(64, "cvta.to.global.u64", generic)
    }

    /// A region's address in its own space, or its generic one.
    pub(super) fn start(&mut self, id: RegionId, space: Space, bits: u32) -> Register {
        let region = &self.kernel.regions[id];
        let generic = match region.kind {
            Kind::Argument(index) => {
                self.compute(64, "ld.param.u64", format_args!("[{}]", region_name(index)))
            }
            Kind::Variable { symbol, .. } => {
                self.word(Word::Variable { symbol: symbol.to_owned(), bytes: region.bytes })
            }
            Kind::GridBarrier => {
                // The driver's workspace starts with its size, and the barrier follows that.
                self.needs_cooperative = true;
                let [high, low] =
                    ["%envreg1", "%envreg2"].map(|half| self.compute(32, "mov.u32", half));
                let workspace = self.compute(64, "mov.b64", format_args!("{{{low}, {high}}}"));
                self.compute(64, "add.s64", format_args!("{workspace}, 4"))
            }
            _ => {
                let own = self.compute(bits, &format!("mov.u{bits}"), region_name(id));
                let convert = format!("cvta.{}.u64", region.space().name());
                return if space == Space::Generic { self.compute(64, &convert, own) } else { own };
            }
        };
        if space == Space::Generic {
            generic
        } else {
            self.compute(64, "cvta.to.global.u64", generic)
        }
    }

    /// An operand with the number of offsets at which an access of that many bytes fits a region.
    /// For one byte that is the region's length.
    pub(super) fn limit(&mut self, id: RegionId, bytes: u64, is_write: bool, bits: u32) -> String {
        let region = &self.kernel.regions[id];
        let length = match region.kind {
            _ if is_write && region.is_read_only() => return "0".into(),
            Kind::Argument(parameter) => {
                let word = Word::Limit { parameter, bytes, is_write };
                let is_new = bytes > 1 && !self.words.numbers.contains_key(&word);
                if !is_new || self.spare_words > 0 {
                    self.spare_words -= usize::from(is_new);
                    return self.word(word).to_string();
                }
                self.word(Word::Limit { parameter, bytes: 1, is_write })
            }
            Kind::DynamicShared => {
                let size = self.compute(32, "mov.u32", "%dynamic_smem_size");
                if bits == 32 { size } else { self.compute(64, "cvt.u64.u32", size) }
            }
            _ => return (region.bytes + 1).saturating_sub(bytes).to_string(),
        };
        self.shorten(length, bytes).to_string()
    }

    /// `(length + 1).saturating_sub(bytes)`.
    pub(super) fn shorten(&mut self, length: Register, bytes: u64) -> Register {
        let bits = length.bits;
        let last = (bytes - 1).min(u64::MAX >> (64 - bits));
        if last == 0 {
            return length;
        }
        let enough = self.compute(bits, &format!("max.u{bits}"), format_args!("{length}, {last}"));
        self.compute(bits, &format!("sub.u{bits}"), format_args!("{enough}, {last}"))
    }
}
