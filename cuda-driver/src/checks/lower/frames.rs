//! Removes the `.param` variables of inlined calls, which ptxas does not bound.
//!
//! One that is always used in the same pieces becomes a register for each. Any other becomes a local array.

use std::collections::{BTreeMap, HashMap};

use super::malformed;
use crate::base::Result;
use crate::checks::refusal::refuse;
use crate::checks::tree::{Base, Instruction, Kernel, Kind, Operand, RegionId, Space};

/// A load or a store with a parameter's name in its address.
struct Use<'i, 'a> {
    region: RegionId,
    offset: i64,
    ty: &'a str,
    bytes: i64,
    values: &'i [Operand<'a>],
}

impl<'i, 'a> Use<'i, 'a> {
    fn of(it: &'i Instruction<'a>) -> Option<Self> {
        let address = it.addresses().next().filter(|_| it.space() == Space::Param)?;
        let (Base::Region(region), (ty, bytes)) = (address.base, it.element()?) else {
            return None;
        };
        let values = it.operands.get(usize::from(it.opcode == "st"))?.elements();
        Some(Self { region, offset: address.offset, ty, bytes: bytes as i64, values })
    }

    fn pieces(&self) -> impl Iterator<Item = (i64, &'i Operand<'a>)> {
        (self.offset..).step_by(self.bytes as usize).zip(self.values)
    }
}

pub(super) fn remove(kernel: &mut Kernel<'_>) -> Result<()> {
    choose_arrays(kernel)?;
    let mut cells = HashMap::new();
    for mut it in std::mem::take(&mut kernel.code) {
        let used = Use::of(&it);
        let kind = used.as_ref().map(|used| &kernel.regions[used.region].kind);
        if let (Some(used), Some(Kind::Frame)) = (&used, kind) {
            for (offset, value) in used.pieces().filter(|(_, value)| **value != Operand::Sink) {
                let add = || kernel.registers.add(8 * used.bytes as u32);
                let cell =
                    Operand::Register(*cells.entry((used.region, offset)).or_insert_with(add));
                let mut operands = vec![value.clone(), cell];
                if it.opcode == "st" {
                    operands.reverse();
                }
                let modifiers = vec![used.ty];
                kernel.code.push(Instruction { opcode: "mov", modifiers, operands, ..it.clone() });
            }
            continue;
        }
        if it.space() == Space::Param && it.addresses().next().is_some() {
            // The address of a device function's parameter is a local one.
            let is_local = kind.map_or(it.has("param::func"), |kind| *kind == Kind::Local);
            if it.opcode != "ld" && !(is_local && it.opcode == "st") {
                return Err(malformed(&it));
            }
            let spaces = it.modifiers.iter_mut().filter(|word| Space::named(word).is_some());
            spaces.for_each(|word| *word = if is_local { "local" } else { "param" });
        }
        kernel.code.push(it);
    }
    Ok(())
}

/// Makes `Local` each frame that cannot be registers, and bounds every access to a parameter by name.
fn choose_arrays(kernel: &mut Kernel<'_>) -> Result<()> {
    let (mut pieces, mut arrays) = (BTreeMap::new(), Vec::new());
    for it in &kernel.code {
        if let [_, Operand::Region(region)] = it.operands[..] {
            arrays.push(region);
        }
        let Some(used) = Use::of(it) else { continue };
        let end = used.offset + used.bytes * used.values.len() as i64;
        if used.offset < 0 || end as u64 > kernel.regions[used.region].bytes {
            return Err(refuse(format_args!("an `{}` outside its parameter", it.name()), it.place));
        }
        if !matches!(it.opcode, "ld" | "st") {
            return Err(malformed(it));
        }
        for (offset, value) in used.pieces() {
            let is_move = value.registers().all(|it| i64::from(it.bits) == 8 * used.bytes);
            let earlier = pieces.insert((used.region, offset), used.bytes);
            if !is_move
                || !(2..=8).contains(&used.bytes)
                || earlier.is_some_and(|it| it != used.bytes)
            {
                arrays.push(used.region);
            }
        }
    }
    for ((&(region, offset), bytes), &next) in pieces.iter().zip(pieces.keys().skip(1)) {
        if next < (region, offset + bytes) {
            arrays.push(region);
        }
    }
    for region in arrays {
        if kernel.regions[region].kind == Kind::Frame {
            kernel.regions[region].kind = Kind::Local;
        }
    }
    Ok(())
}
