//! Works out which bytes each instruction touches. Every address must belong to an access found here.

use super::malformed;
use crate::base::Result;
use crate::checks::read::shape;
use crate::checks::tree::Operand::{Integer, Register as Reg};
use crate::checks::tree::{
    Access, Address, Base, Instruction, Kernel, Operand, PRINTF, Register, Space, type_bytes,
    vector_length,
};

/// Refuses an instruction whose operands or modifiers could be read in two ways.
pub(super) fn check_shape(it: &Instruction<'_>) -> Result<()> {
    let count = |is: fn(&str) -> bool| it.modifiers.iter().filter(|word| is(word)).count();
    // An `a` for each address, and a `v` for any other operand.
    let letter = |it: &Operand<'_>| if matches!(it, Operand::Address(_)) { 'a' } else { 'v' };
    let operands: String = it.operands.iter().map(letter).collect();
    let forms: &[&str] = match it.opcode {
        "ld" | "ldmatrix" => &["va"],
        "st" | "red" | "stmatrix" => &["av"],
        "atom" => &["vav", "vavv"],
        "wmma" if it.has("load") => &["va", "vav"],
        "wmma" if it.has("store") => &["av", "avv"],
        "cp" if it.has("mbarrier") => &["a"],
        "cp" if it.has("ca") || it.has("cg") => &["aav", "aavv"],
        "mbarrier" if !it.has("pending_count") => &["a", "av", "va", "vav", "vavv"],
        _ if operands.contains('a') => &[],
        _ => return Ok(()),
    };
    let spaces = if operands.starts_with("aa") { 2 } else { 1 };
    let mut is_clear = forms.contains(&&*operands)
        && count(|word| Space::named(word).is_some()) <= spaces
        && count(|word| vector_length(word).is_some()) <= 1;
    if matches!(it.opcode, "ld" | "st" | "atom" | "red") {
        let data = it.operands.get(usize::from(operands.starts_with('a')));
        is_clear &= count(|word| type_bytes(word).is_some()) == 1
            && data.is_some_and(|data| data.elements().len() as u64 == it.vector_length());
    }
    if is_clear { Ok(()) } else { Err(malformed(it)) }
}

pub(super) fn add(kernel: &mut Kernel<'_>) -> Result<()> {
    for mut it in std::mem::take(&mut kernel.code) {
        it.accesses = accesses(kernel, &mut it).ok_or_else(|| malformed(&it))?;
        let is_too_narrow = |access: &Access| {
            matches!(access.space, Space::Generic | Space::Global)
                && access.address.register().is_some_and(|register| register.bits != 64)
        };
        if it.accesses.iter().any(is_too_narrow) {
            return Err(malformed(&it));
        }
        kernel.code.push(it);
    }
    Ok(())
}

/// It may add instructions that compute a size, which then come before `it`.
fn accesses<'a>(kernel: &mut Kernel<'a>, it: &mut Instruction<'a>) -> Option<Vec<Access>> {
    if let (PRINTF, [_, _, Reg(block)]) = (it.opcode, &it.operands[..]) {
        // The size depends on the format, so it is set where the call is printed.
        let (address, extent) =
            (Address { base: Base::Register(*block), offset: 0 }, kernel.registers.add(64));
        let space = Space::Generic;
        return Some(vec![Access {
            address,
            space,
            bytes: 1,
            extent: Some(extent),
            is_write: false,
        }]);
    }
    if it.addresses().next().is_none() {
        return Some(Vec::new());
    }
    if matches!(it.opcode, "ldmatrix" | "stmatrix" | "mbarrier") || it.has("mbarrier") {
        name_shared_space(kernel, it)?;
    }
    let address = it.addresses().next()?;
    let is_write = !matches!(it.opcode, "ld" | "ldmatrix") && !it.has("load");
    let sized = |bytes, extent| Access { address, space: it.space(), bytes, extent, is_write };
    Some(match it.opcode {
        "ld" | "st" | "atom" | "red" => vec![sized(it.element()?.1 * it.vector_length(), None)],
        "ldmatrix" | "stmatrix" => vec![sized(16, row_extent(kernel, it)?)],
        "wmma" => {
            let (bytes, extent) = matrix_size(kernel, it)?;
            vec![sized(bytes, extent)]
        }
        "cp" if !it.has("mbarrier") => return copy(kernel, it),
        _ => vec![sized(8, None)],
    })
}

fn compute<'a>(
    kernel: &mut Kernel<'a>,
    name: &'a str,
    bits: u32,
    sources: &[Operand<'a>],
) -> Register {
    let result = kernel.registers.add(bits);
    kernel.code.push(Instruction::new(name, [&[Reg(result)], sources].concat()));
    result
}

/// These instructions take any generic address for a shared one, so it is checked as that.
fn name_shared_space<'a>(kernel: &mut Kernel<'a>, it: &mut Instruction<'a>) -> Option<()> {
    if it.space() == Space::Generic {
        for operand in &mut it.operands {
            if let Operand::Address(address) = operand {
                let generic = address.register().filter(|register| register.bits == 64)?;
                address.base =
                    Base::Register(compute(kernel, "cvta.to.shared.u64", 64, &[Reg(generic)]));
            }
        }
        it.modifiers.insert(it.modifiers.len().checked_sub(1)?, "shared");
    }
    Some(())
}

/// Each matrix takes a row from each of 8 lanes. From sm_80 on, the other lanes' addresses are not used.
fn row_extent<'a>(kernel: &mut Kernel<'a>, it: &Instruction<'a>) -> Option<Option<Register>> {
    let lanes = [("x4", 32), ("x2", 16), ("x1", 8)].into_iter().find(|(word, _)| it.has(word))?.1;
    Some((lanes < 32 && kernel.target.0 >= 80).then(|| {
        let lane = compute(kernel, "mov.u32", 32, &[Operand::Special("%laneid", "")]);
        let is_used = compute(kernel, "setp.lt.u32", 1, &[Reg(lane), Integer(lanes)]);
        compute(kernel, "selp.b64", 64, &[Integer(16), Integer(0), Reg(is_used)])
    }))
}

/// From the first element of a `wmma` matrix to its last, as [`Access::bytes`] and [`Access::extent`].
fn matrix_size<'a>(
    kernel: &mut Kernel<'a>,
    it: &Instruction<'a>,
) -> Option<(u64, Option<Register>)> {
    fn only<T>(it: &Instruction<'_>, meaning: impl Fn(&str) -> Option<T>) -> Option<T> {
        let mut found = it.modifiers.iter().filter_map(|word| meaning(word));
        found.next().filter(|_| found.next().is_none())
    }
    let [m, n, k] = only(it, shape)?;
    let (rows, columns) = only(it, |word| match word {
        "a" => Some((m, k)),
        "b" => Some((k, n)),
        "c" | "d" => Some((m, n)),
        _ => None,
    })?;
    let (lines, length) = only(it, |word| match word {
        "row" => Some((rows, columns)),
        "col" => Some((columns, rows)),
        _ => None,
    })?;
    let bits = only(it, |word| match word {
        "b1" => Some(1),
        "s4" | "u4" => Some(4),
        "tf32" => Some(32),
        _ => Some(8 * type_bytes(word)?),
    })?;
    only(it, |word| matches!(word, "load" | "store" | "mma").then_some(()))?;
    let (step, last) = (lines.checked_sub(1)? * bits, length * bits + 7);
    let stride = match it.operands.get(2) {
        None => length,
        Some(&Integer(stride)) => u64::try_from(i32::try_from(stride).ok()?).ok()?,
        Some(stride @ Reg(Register { bits: 32, .. })) => {
            let sources = [stride.clone(), Integer(step as i64), Integer(last as i64)];
            let bits = compute(kernel, "mad.wide.u32", 64, &sources);
            let bytes = compute(kernel, "shr.u64", 64, &[Reg(bits), Integer(3)]);
            // PTX does not say whether a stride has a sign, so a negative one fits nowhere.
            let is_negative = compute(kernel, "setp.lt.s32", 1, &[stride.clone(), Integer(0)]);
            let extent =
                compute(kernel, "selp.b64", 64, &[Integer(1 << 62), Reg(bytes), Reg(is_negative)]);
            return Some(((last / 8).max(1), Some(extent)));
        }
        Some(_) => return None,
    };
    Some((((step * stride + last) / 8).max(1), None))
}

/// `cp.async` fills all of its target, and may be told to read less of its source.
fn copy<'a>(kernel: &mut Kernel<'a>, it: &mut Instruction<'a>) -> Option<Vec<Access>> {
    let spaces: Vec<_> = it.modifiers.iter().filter_map(|word| Space::named(word)).collect();
    let (
        [Space::Shared, Space::Global],
        [Operand::Address(to), Operand::Address(from), Integer(size @ (4 | 8 | 16)), rest @ ..],
    ) = (&spaces[..], &mut it.operands[..])
    else {
        return None;
    };
    let (size, whole) = (*size, *size as u64);
    let (bytes, extent) = match rest.first_mut() {
        None => (whole, None),
        Some(&mut Integer(read)) if (0..=size).contains(&read) => (read as u64, None),
        Some(&mut Reg(skips @ Register { bits: 1, .. })) => {
            (whole, Some(compute(kernel, "selp.b64", 64, &[Integer(0), Integer(size), Reg(skips)])))
        }
        Some(&mut Operand::Not(reads)) => {
            (whole, Some(compute(kernel, "selp.b64", 64, &[Integer(size), Integer(0), Reg(reads)])))
        }
        Some(Reg(read @ Register { bits: 32, .. })) => {
            // A larger size is undefined.
            *read = compute(kernel, "min.u32", 32, &[Reg(*read), Integer(size)]);
            (1, Some(compute(kernel, "cvt.u64.u32", 64, &[Reg(*read)])))
        }
        Some(_) => return None,
    };
    let write =
        Access { address: *to, space: Space::Shared, bytes: whole, extent: None, is_write: true };
    let read = Access { address: *from, space: Space::Global, bytes, extent, is_write: false };
    Some([write, read].into_iter().filter(|access| access.bytes > 0).collect())
}
