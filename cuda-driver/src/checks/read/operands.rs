//! Reads the operands of an instruction.

use super::body::Function;
use super::lexer::{Lexer, float_bits, integer, is_name};
use super::scopes::Binding;
use super::{Reader, allowed};
use crate::base::Result;
use crate::checks::tree::{Address, Base, Instruction, Kind, Operand, RegionId, Register, Space};

/// Of an instruction, and of a vector in it.
const MAX_OPERANDS: usize = 32;

impl<'a> Reader<'a> {
    pub(super) fn operands(
        &mut self,
        f: &mut Function<'a>,
        it: &mut Instruction<'a>,
    ) -> Result<()> {
        while f.lexer.peek() != ";" {
            if !it.operands.is_empty() {
                f.lexer.expect(",")?;
            }
            let operand = if f.lexer.eat("[") {
                Operand::Address(self.address(f, it)?)
            } else if f.lexer.eat("{") {
                let mut parts = Vec::new();
                while parts.is_empty() || f.lexer.eat(",") {
                    parts.push(self.scalar(f)?);
                }
                f.lexer.expect("}")?;
                Operand::Vector(parts)
            } else {
                let before = f.lexer;
                match self.value(f)? {
                    Operand::Region(region) => self.take_address(f, it, region)?,
                    Operand::Vector(_) if f.lexer.peek() == "|" => return Err(before.unexpected()),
                    first if f.lexer.eat("|") => Operand::Pair(vec![first, self.scalar(f)?]),
                    operand => operand,
                }
            };
            if it.operands.len() == MAX_OPERANDS || operand.elements().len() > MAX_OPERANDS {
                return Err(
                    f.refuse(format_args!("an instruction of over {MAX_OPERANDS} operands"))
                );
            }
            it.operands.push(operand);
        }
        Ok(())
    }

    pub(super) fn predicate(&mut self, f: &mut Function<'a>) -> Result<Register> {
        let (before, name) = (f.lexer, f.lexer.name()?);
        match f.scopes.find(name, &mut self.kernel) {
            Some(Binding::Registers(all)) if all.len() == 1 && all[0].bits == 1 => Ok(all[0]),
            _ => Err(before.unexpected()),
        }
    }

    pub(super) fn scalar(&mut self, f: &mut Function<'a>) -> Result<Operand<'a>> {
        let before = f.lexer;
        match self.value(f)? {
            Operand::Region(_) | Operand::Vector(_) => Err(before.unexpected()),
            operand => Ok(operand),
        }
    }

    /// A constant, or whatever a name stands for.
    pub(super) fn value(&mut self, f: &mut Function<'a>) -> Result<Operand<'a>> {
        if f.lexer.eat("!") {
            return self.predicate(f).map(Operand::Not);
        }
        if f.lexer.eat("_") {
            return Ok(Operand::Sink);
        }
        if !is_name(f.lexer.peek()) {
            return constant(&mut f.lexer);
        }
        let (before, name) = (f.lexer, f.lexer.take());
        let suffix = if f.lexer.peek().starts_with('.') { f.lexer.take() } else { "" };
        let operand = match (f.scopes.find(name, &mut self.kernel), suffix) {
            (Some(Binding::Registers(all)), _) => select(&all, suffix),
            (Some(Binding::Region(region)), "") => Some(Operand::Region(region)),
            (None, "") if name == "WARP_SZ" => Some(Operand::Integer(32)),
            (None, _) if allowed::is_special(name, suffix) => Some(Operand::Special(name, suffix)),
            (None, "") => self.module_variable(f.unit, name)?.map(Operand::Region),
            _ => None,
        };
        operand.ok_or_else(|| match name.starts_with('%') {
            true => f.refuse(format_args!("the register `{name:.80}{suffix:.80}`")),
            false => before.unexpected(),
        })
    }

    /// Reads the rest of `name+offset`, and gives a register with that address.
    fn take_address(
        &mut self,
        f: &mut Function<'a>,
        it: &Instruction<'a>,
        region: RegionId,
    ) -> Result<Operand<'a>> {
        let is_global = self.kernel.regions[region].space() == Space::Global;
        let (bits, add) = match (it.opcode, it.element(), it.operands.len()) {
            ("mov" | "cvta", Some((_, 8)), 1) => (64, "add.s64"),
            ("mov" | "cvta", Some((_, 4)), 1) if !is_global => (32, "add.s32"),
            _ => return Err(f.refuse(format_args!("a variable as an operand of `{}`", it.name()))),
        };
        let start = Operand::Register(self.address_of(region, bits));
        Ok(match offset(&mut f.lexer)? {
            0 => start,
            offset => {
                let sum = Operand::Register(self.kernel.registers.add(bits));
                self.push(add, [sum.clone(), start, Operand::Integer(offset)]);
                sum
            }
        })
    }

    fn address_of(&mut self, region: RegionId, bits: u32) -> Register {
        let register = self.kernel.registers.add(bits);
        let name = if bits == 64 { "mov.u64" } else { "mov.u32" };
        self.push(name, [Operand::Register(register), Operand::Region(region)]);
        register
    }

    /// Reads from after `[`. A region stays the base only if the checked module has a name for it,
    /// in the instruction's own space.
    fn address(&mut self, f: &mut Function<'a>, it: &Instruction<'a>) -> Result<Address> {
        let is_copy_source = it.opcode == "cp" && !it.operands.is_empty();
        let space = if is_copy_source { Space::Global } else { it.space() };
        let before = f.lexer;
        let base = match self.value(f)? {
            Operand::Register(register) if matches!(register.bits, 32 | 64) => {
                Base::Register(register)
            }
            absolute @ Operand::Integer(_) => {
                let register = self.kernel.registers.add(64);
                self.push("mov.u64", [Operand::Register(register), absolute]);
                Base::Register(register)
            }
            Operand::Region(region) => {
                let own = self.kernel.regions[region].space();
                match &self.kernel.regions[region].kind {
                    _ if space == Space::Generic && own != Space::Param => {
                        let (start, generic) =
                            (self.address_of(region, 64), self.kernel.registers.add(64));
                        let mut convert =
                            Instruction::new("cvta", [generic, start].map(Operand::Register));
                        convert.modifiers = vec![own.name(), "u64"];
                        self.kernel.code.push(convert);
                        Base::Register(generic)
                    }
                    _ if space != own => return Err(before.unexpected()),
                    Kind::Variable { .. } => Base::Register(self.address_of(region, 64)),
                    _ => Base::Region(region),
                }
            }
            _ => return Err(before.unexpected()),
        };
        let offset = offset(&mut f.lexer)?;
        f.lexer.expect("]")?;
        // PTX gives an offset 32 bits and does not say what becomes of a larger one, which NVRTC 11 writes.
        match base {
            _ if i32::try_from(offset).is_ok() => Ok(Address { base, offset }),
            Base::Register(start) if start.bits == 64 => {
                let sum = self.kernel.registers.add(64);
                self.push(
                    "add.s64",
                    [Operand::Register(sum), Operand::Register(start), Operand::Integer(offset)],
                );
                Ok(Address { base: Base::Register(sum), offset: 0 })
            }
            _ => Err(f.refuse(format_args!("the offset {offset} in an address"))),
        }
    }
}

/// A register, a vector of them, or the part of either that `suffix` names.
fn select<'a>(all: &[Register], suffix: &'a str) -> Option<Operand<'a>> {
    match (all, suffix.as_bytes()) {
        ([one], []) => Some(Operand::Register(*one)),
        (_, []) => Some(Operand::Vector(all.iter().copied().map(Operand::Register).collect())),
        ([one], [b'.', b'b' | b'h', digits @ ..]) => {
            let is_selector =
                (1..=4).contains(&digits.len()) && digits.iter().all(u8::is_ascii_digit);
            is_selector.then_some(Operand::Part(*one, suffix))
        }
        ([_, _, ..], [b'.', letter]) => {
            let lane = b"xyzwrgba".iter().position(|it| it == letter)? % 4;
            all.get(lane).copied().map(Operand::Register)
        }
        _ => None,
    }
}

fn constant<'a>(lexer: &mut Lexer<'a>) -> Result<Operand<'a>> {
    let mut ahead = *lexer;
    let sign = if ahead.eat("-") { "-" } else { "" };
    let token = ahead.take();
    let is_decimal = token.starts_with(|first: char| first.is_ascii_digit())
        && token.contains(['.', 'e', 'E'])
        && token.parse::<f64>().is_ok();
    if is_decimal || float_bits(token).is_some() {
        *lexer = ahead;
        return Ok(Operand::Float(format!("{sign}{token}")));
    }
    Ok(Operand::Integer(product(lexer)?.wrapping_add(offset(lexer)?)))
}

/// Reads any number of terms such as `+4*2` and `+-8`.
fn offset(lexer: &mut Lexer<'_>) -> Result<i64> {
    let mut sum = 0_i64;
    while lexer.eat("+") || lexer.peek() == "-" {
        sum = sum.wrapping_add(product(lexer)?);
    }
    Ok(sum)
}

fn product(lexer: &mut Lexer<'_>) -> Result<i64> {
    let mut product = 1_i64;
    loop {
        while lexer.eat("-") {
            product = product.wrapping_neg();
        }
        let factor = integer(lexer.peek()).ok_or_else(|| lexer.unexpected())?;
        lexer.take();
        product = product.wrapping_mul(factor as i64);
        if !lexer.eat("*") {
            return Ok(product);
        }
    }
}
