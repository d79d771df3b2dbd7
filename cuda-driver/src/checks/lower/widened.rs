//! The compiler widens three loads into a vector of four, which may end past a correct kernel's array.
//! So a vector load whose first or last element is never used is split into loads of those that are.

use crate::checks::tree::{Address, Instruction, Kernel, Operand, vector_length};

pub(super) fn narrow_loads(kernel: &mut Kernel<'_>) {
    let mut is_read = vec![false; kernel.registers.all.len()];
    kernel.code.iter().flat_map(Instruction::reads).for_each(|it| is_read[it.index] = true);
    let is_used = |element: &Operand<'_>| element.registers().any(|it| is_read[it.index]);

    for load in std::mem::take(&mut kernel.code) {
        let ("ld", [Operand::Vector(targets), Operand::Address(address)], Some((_, bytes))) =
            (load.opcode, &load.operands[..], load.element())
        else {
            kernel.code.push(load);
            continue;
        };
        let is_whole = [targets.first(), targets.last()].into_iter().flatten().all(is_used);
        let overwrites_address = load.writes().any(|it| Some(it) == address.register());
        let is_near_limit = address.offset > i64::from(i32::MAX) - 64;
        if is_whole || overwrites_address || is_near_limit || !targets.iter().any(is_used) {
            kernel.code.push(load);
            continue;
        }
        for (pair, first) in targets.chunks(2).zip((0..).step_by(2)) {
            let mut add = |target, lane: i64, vector: Option<_>| {
                let at = Address { offset: address.offset + lane * bytes as i64, ..*address };
                let mut part =
                    Instruction { operands: vec![target, Operand::Address(at)], ..load.clone() };
                // These hints are allowed only on the widest loads.
                part.modifiers
                    .retain(|it| vector_length(it).is_none() && !it.starts_with("L2::evict"));
                part.modifiers.splice(part.modifiers.len() - 1..part.modifiers.len() - 1, vector);
                kernel.code.push(part);
            };
            if pair.len() == 2 && pair.iter().all(is_used) {
                add(Operand::Vector(pair.to_vec()), first, Some("v2"));
            } else {
                let used = pair.iter().zip(first..).filter(|(target, _)| is_used(target));
                used.for_each(|(target, lane)| add(target.clone(), lane, None));
            }
        }
    }
}
