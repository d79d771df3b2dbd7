//! Finds how many of each register's low bytes can affect what the kernel does.

use crate::checks::tree::{Instruction, Kernel, Operand, type_bytes};

/// Each round follows values through one more instruction. Stopping early only overstates the use.
const MAX_ROUNDS: usize = 8;

const ALL: u64 = u64::MAX;

/// By the register's index.
pub(super) fn used_bytes(kernel: &Kernel<'_>) -> Vec<u64> {
    let widths = kernel.registers.all.iter().map(|it| u64::from(it.bits.div_ceil(8)));
    let mut used: Vec<u64> = widths.collect();
    for _ in 0..MAX_ROUNDS {
        let mut fewer = vec![0; used.len()];
        for it in &kernel.code {
            let sources = it.sources().iter().enumerate();
            let reads = sources.flat_map(|(index, source)| {
                let is_plain = matches!(
                    (it.opcode, source),
                    (_, Operand::Register(_)) | ("st", Operand::Vector(_))
                );
                let bytes = if is_plain { needed(it, index, &used) } else { ALL };
                source.registers().map(move |register| (register, bytes))
            });
            for (register, bytes) in reads.chain(it.guard.map(|guard| (guard.predicate, ALL))) {
                fewer[register.index] = fewer[register.index].max(bytes.min(used[register.index]));
            }
        }
        if fewer == used {
            break;
        }
        used = fewer;
    }
    used
}

/// The low bytes of the source at `index` that the used part of the result depends on.
fn needed(it: &Instruction<'_>, index: usize, used: &[u64]) -> u64 {
    let use_of = |operand: &Operand<'_>| operand.registers().map(|it| used[it.index]).sum::<u64>();
    let result = match &it.operands[0] {
        target @ Operand::Register(_) => use_of(target),
        _ => ALL,
    };
    let bytes_of_bits = |bits: u64| bits.div_ceil(8);
    match (it.opcode, &it.modifiers[..], &it.operands[..]) {
        ("st", _, [_, _]) => it.element().map_or(ALL, |(_, bytes)| bytes),
        ("mov", [whole], [Operand::Vector(parts), _]) => {
            let lane = integer_bytes(whole) / parts.len().max(1) as u64;
            let ends = parts.iter().zip(0..).filter(|(part, _)| use_of(part) > 0);
            ends.map(|(part, at)| lane.saturating_mul(at).saturating_add(use_of(part)))
                .max()
                .unwrap_or(0)
        }
        ("cvt", [to, from], [_, _]) if is_integer(to) && is_integer(from) => {
            result.min(integer_bytes(to)).min(integer_bytes(from))
        }
        ("cvt", [.., from], [_, _]) => integer_bytes(from),
        ("and", _, [_, _, Operand::Integer(mask)]) => {
            result.min(bytes_of_bits((u64::BITS - mask.leading_zeros()).into()))
        }
        ("shr", _, [_, _, Operand::Integer(shift @ 0..=64)]) => {
            result.saturating_add(bytes_of_bits(*shift as u64))
        }
        ("bfe", _, [_, _, Operand::Integer(start @ 0..=64), Operand::Integer(count @ 0..=64)]) => {
            bytes_of_bits((start + count) as u64)
        }
        // Each nibble picks one of the eight bytes of the two sources.
        ("prmt", ["b32"], [_, _, _, Operand::Integer(picks)]) => {
            let picked = (0..result.min(4)).map(|byte| (picks >> (4 * byte) & 7) as u64);
            picked.filter(|it| it / 4 == index as u64).map(|it| it % 4 + 1).max().unwrap_or(0)
        }
        ("shl", _, _) if index == 0 => result,
        // No bit of these results depends on a higher bit of a source.
        ("mov" | "add" | "sub" | "and" | "or" | "xor" | "not" | "neg", [ty], _)
        | ("mul" | "mad", ["lo", ty], _)
            if is_integer(ty) =>
        {
            result
        }
        _ => ALL,
    }
}

pub(super) fn is_integer(ty: &str) -> bool {
    integer_bytes(ty) != ALL
}

fn integer_bytes(ty: &str) -> u64 {
    type_bytes(ty).filter(|_| !ty.contains('f')).unwrap_or(ALL)
}
