//! Writes each integer as a sum of terms, to see which addresses differ by a constant and which are bounded.

use std::collections::HashMap;

use super::Flow;
use crate::checks::tree::{Address, Base, Instruction, Kernel, Operand, RegionId, Register};

const MAX_TERMS: usize = 12;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) enum Atom {
    /// A region's address in its own space.
    Start(RegionId),
    /// An argument's generic address, as its parameter has it.
    Passed(RegionId),
    /// An unsigned number up to `max`: what one place in the code last computed or read, or a
    /// function of other atoms.
    Value { id: usize, max: u64 },
}

/// Each atom with its factor, in order.
pub(super) type Terms = Vec<(Atom, i64)>;

/// It equals its register modulo that register's width.
#[derive(Clone, Default)]
pub(super) struct Sum {
    pub(super) terms: Terms,
    pub(super) constant: i64,
}

fn mask(bits: u32) -> u64 {
    u64::MAX >> (64 - bits.min(64))
}

fn sign_extend(value: i64, bits: u32) -> i64 {
    let unused = 64 - bits.min(64);
    value << unused >> unused
}

impl Sum {
    fn of(atom: Atom) -> Self {
        Self { terms: vec![(atom, 1)], constant: 0 }
    }

    fn constant(constant: i64) -> Self {
        Self { terms: Vec::new(), constant }
    }

    fn plus(mut self, other: Self) -> Self {
        self.terms.extend(other.terms);
        self.terms.sort_unstable();
        self.terms.dedup_by(|later, kept| {
            let is_same = later.0 == kept.0;
            kept.1 = kept.1.wrapping_add(if is_same { later.1 } else { 0 });
            is_same
        });
        Self { constant: self.constant.wrapping_add(other.constant), ..self }
    }

    fn times(mut self, factor: i64) -> Self {
        self.terms.iter_mut().for_each(|term| term.1 = term.1.wrapping_mul(factor));
        Self { constant: self.constant.wrapping_mul(factor), ..self }
    }

    fn truncated(mut self, bits: u32) -> Self {
        self.terms.iter_mut().for_each(|term| term.1 = sign_extend(term.1, bits));
        self.terms.retain(|term| term.1 != 0);
        Self { constant: sign_extend(self.constant, bits), ..self }
    }

    fn as_constant(&self) -> Option<i64> {
        self.terms.is_empty().then_some(self.constant)
    }

    /// Its greatest value, if it is never negative and never wraps in that many bits.
    fn exact_max(&self, bits: u32) -> Option<u64> {
        let (mut least, mut most) = (i128::from(self.constant), i128::from(self.constant));
        for &(atom, factor) in &self.terms {
            let Atom::Value { max, .. } = atom else { return None };
            let end = if factor < 0 { &mut least } else { &mut most };
            *end = end.checked_add(i128::from(max) * i128::from(factor))?;
        }
        u64::try_from(most).ok().filter(|&most| least >= 0 && most <= mask(bits))
    }

    fn max(&self, bits: u32) -> u64 {
        self.exact_max(bits).unwrap_or(mask(bits))
    }

    /// The bits that may be set.
    fn bits(&self, bits: u32) -> u64 {
        let factors = self.terms.iter().fold(self.constant, |all, term| all | term.1);
        let below_max = u64::MAX.checked_shr(self.max(bits).leading_zeros()).unwrap_or(0);
        below_max & u64::MAX.checked_shl(factors.trailing_zeros()).unwrap_or(0)
    }

    /// The region that it points into and its offset there, if that is a small constant.
    pub(super) fn as_fixed(&self) -> Option<(RegionId, i64)> {
        let [(Atom::Start(region), 1)] = self.terms[..] else { return None };
        Some((region, i32::try_from(self.constant).ok()?.into()))
    }

    /// The region that it points into and its greatest offset there, if it is never before the start.
    pub(super) fn as_offset(&self) -> Option<(RegionId, u64)> {
        let [(Atom::Start(region), 1), rest @ ..] = &self.terms[..] else { return None };
        Some((*region, Self { terms: rest.to_vec(), constant: self.constant }.exact_max(32)?))
    }
}

/// Follows the blocks in the order of [`Flow::blocks`].
///
/// A register that is written once keeps its sum in the blocks that follow. Its atoms cannot have
/// changed since, because they dominate its definition, which dominates the use.
pub(super) struct Values<'f, 'a> {
    kernel: &'f Kernel<'a>,
    flow: &'f Flow,
    /// Each with the block that set it.
    sums: Vec<Option<(Sum, usize)>>,
    threads: HashMap<(&'a str, &'a str), Sum>,
    /// By the terms, the constant, the width and the signedness of what was widened.
    widenings: HashMap<(Terms, i64, u32, bool), Sum>,
    max_threads: u64,
    atoms: usize,
    pub(super) block: usize,
}

impl<'f, 'a> Values<'f, 'a> {
    pub(super) fn new(kernel: &'f Kernel<'a>, flow: &'f Flow) -> Self {
        let bounds = kernel.directives.iter().filter(|it| matches!(it.0, "maxntid" | "reqntid"));
        let products = bounds.map(|it| it.1.iter().copied().fold(1, u64::saturating_mul));
        let (sums, max_threads) =
            (vec![None; kernel.registers.all.len()], products.fold(1024, u64::min));
        Self {
            kernel,
            flow,
            sums,
            threads: HashMap::new(),
            widenings: HashMap::new(),
            max_threads,
            atoms: 0,
            block: 0,
        }
    }

    pub(super) fn address(&mut self, address: Address, bits: u32) -> Sum {
        let base = match address.base {
            Base::Register(register) => self.register(register),
            Base::Region(region) => Sum::of(Atom::Start(region)),
        };
        base.plus(Sum::constant(address.offset)).truncated(bits)
    }

    pub(super) fn step(&mut self, it: &Instruction<'a>) {
        let result = match it.operands.first() {
            Some(&Operand::Register(target)) if it.guard.is_none() => {
                self.evaluate(it, target.bits).map(|sum| sum.truncated(target.bits))
            }
            _ => None,
        };
        let mut result = result.filter(|sum| sum.terms.len() <= MAX_TERMS);
        for target in it.writes() {
            self.sums[target.index] = result.take().map(|sum| (sum, self.block));
        }
    }

    fn fresh(&mut self, max: u64) -> Sum {
        self.atoms += 1;
        Sum::of(Atom::Value { id: self.atoms, max })
    }

    fn register(&mut self, register: Register) -> Sum {
        match &self.sums[register.index] {
            Some((sum, block))
                if *block == self.block || self.flow.definition(register).is_some() =>
            {
                sum.clone()
            }
            _ => {
                let sum = self.fresh(mask(register.bits));
                self.sums[register.index] = Some((sum.clone(), self.block));
                sum
            }
        }
    }

    fn operand(&mut self, operand: &Operand<'a>, bits: u32) -> Option<Sum> {
        Some(match *operand {
            Operand::Register(register) if register.bits == bits => self.register(register),
            // What an instruction makes of a constant that does not fit its type is not always its low bits.
            Operand::Integer(value) if matches!(i128::from(value) >> bits, -1 | 0) => {
                Sum::constant(sign_extend(value, bits))
            }
            Operand::Region(region) => Sum::of(Atom::Start(region)),
            Operand::Special(name @ ("%tid" | "%laneid"), axis) => {
                let max = if name == "%tid" { self.max_threads - 1 } else { 31 };
                let fresh = self.fresh(max);
                self.threads.entry((name, axis)).or_insert(fresh).clone()
            }
            _ => return None,
        })
    }

    /// The operand as a wider number.
    fn widened(&mut self, operand: &Operand<'a>, (bits, is_signed): (u32, bool)) -> Option<Sum> {
        let sum = self.operand(operand, bits)?;
        match sum.as_constant() {
            Some(value) if !is_signed => Some(Sum::constant(value & mask(bits) as i64)),
            Some(_) => Some(sum),
            None if sum.exact_max(bits - u32::from(is_signed)).is_some() => Some(sum),
            None => {
                // As a signed number it is an unsigned one less half the range.
                let key = (sum.terms, sum.constant, bits, is_signed);
                let bias = Sum::constant(if is_signed { -1 << (bits - 1) } else { 0 });
                let fresh = self.fresh(mask(bits)).plus(bias);
                Some(self.widenings.entry(key).or_insert(fresh).clone())
            }
        }
    }

    fn evaluate(&mut self, it: &Instruction<'a>, target_bits: u32) -> Option<Sum> {
        let (last, modifiers) = it.modifiers.split_last()?;
        let ty @ (bits, is_signed) = integer_type(last)?;
        let sources = it.sources();
        match (it.opcode, modifiers, sources) {
            ("cvt", [to], [source]) if integer_type(to)?.0 == target_bits => {
                return if target_bits <= bits {
                    self.operand(source, bits)
                } else {
                    self.widened(source, ty)
                };
            }
            ("mul", ["wide"], [a, b]) if target_bits == 2 * bits => {
                return product(self.widened(a, ty)?, self.widened(b, ty)?);
            }
            ("ld", ..) if last.starts_with('u') && bits < target_bits => {
                return Some(self.fresh(mask(bits)));
            }
            _ if bits != target_bits => return None,
            ("ld", ..) => return Some(Sum::of(Atom::Passed(self.kernel.argument_loaded_by(it)?))),
            ("cvta", ["to", "global"], [source]) => {
                let Sum { terms, constant: 0 } = self.operand(source, bits)? else { return None };
                let [(Atom::Passed(argument), 1)] = terms[..] else { return None };
                return Some(Sum::of(Atom::Start(argument)));
            }
            ("mov", [], [source]) => return self.operand(source, bits),
            _ => {}
        }
        let [a, b, rest @ ..] = sources else { return None };
        let (a, b) = (self.operand(a, bits)?, self.operand(b, bits)?);
        // These operations treat a number that is not negative as an unsigned one.
        let is_unsigned = !is_signed || a.max(bits) <= mask(bits - 1);
        let small = b.as_constant().and_then(|it| u32::try_from(it).ok());
        // A shift's amount has 32 bits whatever its type, so a negative constant is a large one.
        let is_negative = matches!(sources[1], Operand::Integer(..0));
        let shift = small.filter(|&shift| shift < bits && !is_negative);
        let max = match (it.opcode, modifiers, rest) {
            ("add", [], []) => return Some(a.plus(b)),
            ("sub", [], []) => return Some(a.plus(b.times(-1))),
            ("mul", ["lo"], []) => return product(a, b),
            ("mad", ["lo"], [c]) => {
                let product = product(a, b).unwrap_or_else(|| self.fresh(mask(bits)));
                return Some(product.plus(self.operand(c, bits)?));
            }
            ("shl", [], []) => return Some(a.times(1 << shift?)),
            ("or" | "xor", [], []) if a.bits(bits) & b.bits(bits) == 0 => return Some(a.plus(b)),
            ("or" | "xor", [], []) => return Some(self.with_bits(a.bits(bits) | b.bits(bits))),
            ("and", [], []) => {
                let exactly = b.as_constant().map_or(b.bits(bits), |it| it as u64);
                return Some(self.with_bits(a.bits(bits) & exactly));
            }
            ("selp", [], [_]) => a.max(bits).max(b.max(bits)),
            ("shr", [], []) if is_unsigned => a.max(bits) >> shift?,
            ("div", [], []) if is_unsigned => a.max(bits).checked_div(small?.into())?,
            ("rem", [], []) if is_unsigned => small?.checked_sub(1)?.into(),
            ("min", [], []) if !is_signed => a.max(bits).min(b.max(bits)),
            _ => return None,
        };
        Some(self.fresh(max))
    }

    /// Any number that has no other bits set.
    fn with_bits(&mut self, bits: u64) -> Sum {
        match bits.trailing_zeros() {
            64 => Sum::constant(0),
            zeros => self.fresh(bits >> zeros).times(1 << zeros),
        }
    }
}

fn product(a: Sum, b: Sum) -> Option<Sum> {
    match (a.as_constant(), b.as_constant()) {
        (Some(factor), _) => Some(b.times(factor)),
        (_, factor) => Some(a.times(factor?)),
    }
}

/// Its width, and whether it has a sign.
pub(super) fn integer_type(name: &str) -> Option<(u32, bool)> {
    let bits = name.strip_prefix(['b', 'u', 's'])?.parse().ok()?;
    matches!(bits, 8 | 16 | 32 | 64).then(|| (bits, name.starts_with('s')))
}
