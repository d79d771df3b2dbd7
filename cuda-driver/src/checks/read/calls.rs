//! Inlines calls. With no recursion and no indirect call that always ends, and it lets an address be
//! followed from the kernel's parameter into any function.

use super::body::Function;
use super::declaration::{self, Declaration};
use super::index::Item;
use super::scopes::{Binding, new_registers};
use super::{Reader, directives};
use crate::base::Result;
use crate::checks::tree::{
    ASSERT, Address, Base, END, Guard, Instruction, Kind, LABEL, Operand, PRINTF, Register,
};

const MAX_DEPTH: usize = 64;

impl<'a> Reader<'a> {
    /// Reads what follows `call`.
    pub(super) fn call(&mut self, f: &mut Function<'a>, guard: Option<Guard>) -> Result<()> {
        let results = self.actuals(f)?;
        f.lexer.eat(",");
        let name = f.lexer.name()?;
        if f.scopes.find(name, &mut self.kernel).is_some() {
            return Err(
                f.refuse("an indirect call, as of a virtual function or a function pointer")
            );
        }
        let arguments = if f.lexer.eat(",") { self.actuals(f)? } else { Vec::new() };
        f.lexer.expect(";")?;

        let skip = guard.map(|guard| {
            let label = Operand::Label(self.kernel.add_label());
            let guard = Some(Guard { is_negated: !guard.is_negated, ..guard });
            self.kernel
                .code
                .push(Instruction { guard, ..Instruction::new("bra", [label.clone()]) });
            label
        });
        self.budget.spend(self.texts.len())?;
        let item = self.index.resolve(f.unit, name)?.filter(|it| it.is_function && it.is_defined);
        let fits = match (item, name, &results[..], &arguments[..]) {
            (Some(item), ..) => self.inline(f, item, name, &results, &arguments)?,
            (None, "vprintf", [] | [_], [format, block]) => {
                let count = self.kernel.registers.add(32);
                self.builtin(f, PRINTF, Some(count), &[(format, 64), (block, 64)])
                    && results.iter().all(|result| self.copy_out(result, &[count]))
            }
            (None, "__assertfail", [], [text, file, line, _, _]) => {
                self.builtin(f, ASSERT, None, &[(text, 64), (file, 64), (line, 32)])
            }
            _ => {
                return Err(
                    f.refuse(format_args!("a call of `{name}`, whose code is not in the PTX"))
                );
            }
        };
        if !fits {
            return Err(
                f.refuse(format_args!("a call of `{name}` that does not fit its parameters"))
            );
        }
        self.kernel.code.extend(skip.map(|label| Instruction::new(LABEL, [label])));
        Ok(())
    }

    /// Reads `(a, b)`, if it is next.
    fn actuals(&mut self, f: &mut Function<'a>) -> Result<Vec<Operand<'a>>> {
        let mut all = Vec::new();
        if f.lexer.eat("(") {
            while !f.lexer.eat(")") {
                if !all.is_empty() {
                    f.lexer.expect(",")?;
                }
                let before = f.lexer;
                all.push(match self.value(f)? {
                    Operand::Region(it) if self.kernel.regions[it].kind != Kind::Frame => {
                        return Err(before.unexpected());
                    }
                    operand => operand,
                });
            }
        }
        Ok(all)
    }

    /// False if the arguments do not fit, here and below.
    fn builtin(
        &mut self,
        f: &Function<'a>,
        opcode: &'a str,
        result: Option<Register>,
        arguments: &[(&Operand<'a>, u32)],
    ) -> bool {
        let mut operands = Vec::from_iter(result.map(Operand::Register));
        for &(argument, bits) in arguments {
            let register = self.kernel.registers.add(bits);
            if !self.copy_in(argument, &[register]) {
                return false;
            }
            operands.push(Operand::Register(register));
        }
        self.kernel
            .code
            .push(Instruction { place: f.place(), ..Instruction::new(opcode, operands) });
        true
    }

    fn inline(
        &mut self,
        caller: &Function<'a>,
        item: Item,
        name: &str,
        results: &[Operand<'a>],
        arguments: &[Operand<'a>],
    ) -> Result<bool> {
        if self.callers.contains(&item) {
            return Err(caller.refuse(format_args!("recursion, in `{name}`")));
        }
        if self.callers.len() == MAX_DEPTH {
            return Err(caller.refuse(format_args!("calls nested over {MAX_DEPTH} deep")));
        }
        let exit = self.kernel.add_label();
        let mut callee = Function::new(self.open(item)?, item.unit, caller.place(), Some(exit));
        callee.lexer.expect(".func")?;
        let outputs = declaration::list(&mut callee.lexer)?;
        callee.lexer.name()?;
        let inputs = declaration::list(&mut callee.lexer)?;
        directives(&mut callee.lexer)?;
        if (outputs.len(), inputs.len()) != (results.len(), arguments.len()) {
            return Ok(false);
        }

        let mut returned = Vec::new();
        let pairs = inputs.iter().zip(arguments).chain(outputs.iter().zip(results));
        for (position, (formal, actual)) in pairs.enumerate() {
            let Some(own) = self.bind_formal(&mut callee, formal, actual)? else {
                return Ok(false);
            };
            if position >= inputs.len() {
                returned.push((own, actual));
            } else if !self.pass(actual, &own) {
                return Ok(false);
            }
        }
        self.callers.push(item);
        self.body(&mut callee)?;
        self.callers.pop();
        if !outputs.is_empty() {
            self.kernel
                .code
                .push(Instruction { place: callee.place(), ..Instruction::new(END, []) });
        }
        self.push(LABEL, [Operand::Label(exit)]);
        Ok(returned.iter().all(|(own, actual)| self.pass(own, actual)))
    }

    /// Gives a parameter or a result its storage. One in `.param` space shares the caller's.
    fn bind_formal(
        &mut self,
        callee: &mut Function<'a>,
        formal: &Declaration<'a>,
        actual: &Operand<'a>,
    ) -> Result<Option<Operand<'a>>> {
        if formal.space == "reg" {
            let registers = new_registers(formal, &mut self.kernel);
            let operand =
                Operand::Vector(registers.iter().copied().map(Operand::Register).collect());
            callee.scopes.bind(formal.name, Binding::Registers(registers));
            return Ok(Some(operand));
        }
        let region = match *actual {
            Operand::Region(region) => region,
            _ => self.add_frame(formal.bytes)?,
        };
        callee.scopes.bind(formal.name, Binding::Region(region));
        Ok((self.kernel.regions[region].bytes == formal.bytes).then_some(Operand::Region(region)))
    }

    fn pass(&mut self, from: &Operand<'a>, to: &Operand<'a>) -> bool {
        match (from, to) {
            (Operand::Region(_), Operand::Region(_)) => true,
            (_, Operand::Region(region)) => {
                let (sources, bytes) = (from.elements(), self.kernel.regions[*region].bytes);
                let each = bytes / sources.len() as u64;
                sources.iter().zip(0..).all(|(source, lane)| {
                    let at = Address { base: Base::Region(*region), offset: lane * each as i64 };
                    self.transfer("st.param", 8 * each, [Operand::Address(at), source.clone()])
                })
            }
            _ => {
                let targets: Vec<_> = to.registers().collect();
                !targets.is_empty() && self.copy_in(from, &targets)
            }
        }
    }

    fn copy_out(&mut self, actual: &Operand<'a>, from: &[Register]) -> bool {
        self.pass(&Operand::Vector(from.iter().copied().map(Operand::Register).collect()), actual)
    }

    fn copy_in(&mut self, from: &Operand<'a>, targets: &[Register]) -> bool {
        let bits = u64::from(targets[0].bits);
        let fits = match from {
            Operand::Region(it) => {
                8 * self.kernel.regions[*it].bytes == bits * targets.len() as u64
            }
            _ => from.elements().len() == targets.len(),
        };
        fits && targets.iter().enumerate().all(|(lane, &target)| {
            let (name, source) = match *from {
                Operand::Region(region) => {
                    let offset = lane as i64 * bits as i64 / 8;
                    ("ld.param", Operand::Address(Address { base: Base::Region(region), offset }))
                }
                _ => ("mov", from.elements()[lane].clone()),
            };
            self.transfer(name, bits, [Operand::Register(target), source])
        })
    }

    /// Adds a `mov`, a load or a store of that many bits.
    fn transfer(&mut self, name: &'a str, bits: u64, operands: [Operand<'a>; 2]) -> bool {
        let ty = match (bits, &operands[1]) {
            (_, Operand::Register(source)) if u64::from(source.bits) != bits => return false,
            (1, _) => "pred",
            (16, _) => "b16",
            (32, Operand::Float(_)) => "f32",
            (32, _) => "b32",
            (64, Operand::Float(_)) => "f64",
            (64, _) => "b64",
            _ => return false,
        };
        let mut instruction = Instruction::new(name, operands);
        instruction.modifiers.push(ty);
        self.kernel.code.push(instruction);
        true
    }
}
