//! The compiler widens a load to the alignment that it knows, as from three elements to a vector of four,
//! or from three bytes to a word. That may end past a correct kernel's array. So a load whose first or
//! last bytes are never used is split into loads of those that are.

use super::used_bytes::{is_integer, used_bytes};
use crate::checks::tree::{
    Address, Instruction, Kernel, Operand, Register, Space, type_bytes, vector_length,
};

pub(super) fn narrow_loads(kernel: &mut Kernel<'_>) {
    let used = used_bytes(kernel);
    let use_of = |lane: &Operand<'_>| lane.registers().map(|it| used[it.index]).sum::<u64>();
    let is_used = |lane: &Operand<'_>| use_of(lane) > 0;

    for load in std::mem::take(&mut kernel.code) {
        let ("ld", [target, Operand::Address(address)], Some((ty, bytes))) =
            (load.opcode, &load.operands[..], load.element())
        else {
            kernel.code.push(load);
            continue;
        };
        let lanes = target.elements();
        let (Some(first), Some(last)) = (lanes.first(), lanes.iter().rposition(is_used)) else {
            kernel.code.push(load);
            continue;
        };
        // A kernel may poll with these, and so needs each to stay one access. The compiler widens none.
        let may_poll = ["volatile", "relaxed", "acquire", "cg", "cv"].iter().any(|it| load.has(it));
        // A parameter is never too short for its loads.
        let may_shorten = is_integer(ty) && load.space() != Space::Param;
        let short = match lanes[last] {
            Operand::Register(it) if may_shorten && it.bits <= 64 && used[it.index] < bytes => {
                Some(it)
            }
            _ => None,
        };
        let is_whole = is_used(first) && last + 1 == lanes.len() && short.is_none();
        let overwrites_address = load.writes().any(|it| Some(it) == address.register());
        let is_near_limit = address.offset > i64::from(i32::MAX) - 64;
        // A single narrower load has read its address by the time that it writes.
        let is_single = lanes.len() == 1 && use_of(first).is_power_of_two();
        if is_whole || may_poll || (overwrites_address && !is_single) || is_near_limit {
            kernel.code.push(load);
            continue;
        }

        let whole_lanes = &lanes[..last + usize::from(short.is_none())];
        for (pair, at) in whole_lanes.chunks(2).zip((0..).step_by(2 * bytes as usize)) {
            if pair.len() == 2 && pair.iter().all(is_used) {
                kernel.code.push(part(
                    &load,
                    *address,
                    at,
                    Operand::Vector(pair.to_vec()),
                    &["v2", ty],
                ));
            } else {
                for (lane, at) in pair.iter().zip([at, at + bytes]).filter(|it| is_used(it.0)) {
                    kernel.code.push(part(&load, *address, at, lane.clone(), &[ty]));
                }
            }
        }
        if let Some(target) = short {
            let start =
                Address { offset: address.offset + (last as u64 * bytes) as i64, ..*address };
            load_low_bytes(kernel, &load, start, target, used[target.index]);
        }
    }
}

/// Loads the widest pieces first, so that each is aligned.
fn load_low_bytes<'a>(
    kernel: &mut Kernel<'a>,
    load: &Instruction<'a>,
    start: Address,
    target: Register,
    bytes: u64,
) {
    let mut at = 0;
    for (size, ty) in [(4, "u32"), (2, "u16"), (1, "u8")].into_iter().filter(|it| bytes & it.0 != 0)
    {
        let piece = if at == 0 { target } else { kernel.registers.add(target.bits) };
        let (piece, whole) = (Operand::Register(piece), Operand::Register(target));
        kernel.code.push(part(load, start, at, piece.clone(), &[ty]));
        if at > 0 {
            let [position, length] = [at, size].map(|it| Operand::Integer(8 * it as i64));
            let name = if target.bits == 64 { "bfi.b64" } else { "bfi.b32" };
            let insert = Instruction::new(name, [whole.clone(), piece, whole, position, length]);
            kernel.code.push(Instruction { guard: load.guard, place: load.place, ..insert });
        }
        at += size;
    }
}

/// The same load, of another `shape` and `at` bytes after `start`.
fn part<'a>(
    load: &Instruction<'a>,
    start: Address,
    at: u64,
    target: Operand<'a>,
    shape: &[&'a str],
) -> Instruction<'a> {
    let address = Operand::Address(Address { offset: start.offset + at as i64, ..start });
    let mut part = Instruction { operands: vec![target, address], ..load.clone() };
    // The hints are allowed only on the widest loads.
    part.modifiers.retain(|it| {
        vector_length(it).is_none() && type_bytes(it).is_none() && !it.starts_with("L2::evict")
    });
    part.modifiers.extend(shape);
    part
}
