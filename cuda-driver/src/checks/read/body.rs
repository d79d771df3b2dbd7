//! Reads the statements of a function.

use super::lexer::{Lexer, is_name};
use super::lines::Lines;
use super::scopes::{Binding, Scopes};
use super::{Reader, allowed, declaration};
use crate::base::{Error, Result};
use crate::checks::refusal::refuse;
use crate::checks::tree::{Guard, Instruction, Kind, LABEL, Label, NO_UNROLL, Operand, Place};

/// The kernel, or one inlined copy of a device function.
pub(super) struct Function<'a> {
    pub(super) lexer: Lexer<'a>,
    pub(super) unit: usize,
    pub(super) scopes: Scopes<'a>,
    lines: Lines<'a>,
    /// Where a device function's `ret` goes.
    exit: Option<Label>,
}

impl<'a> Function<'a> {
    pub(super) fn new(
        lexer: Lexer<'a>,
        unit: usize,
        caller: Option<Place<'a>>,
        exit: Option<Label>,
    ) -> Self {
        Self { lexer, unit, scopes: Scopes::new(), lines: Lines::new(caller), exit }
    }

    pub(super) fn place(&self) -> Option<Place<'a>> {
        self.lines.current
    }

    pub(super) fn refuse(&self, what: impl std::fmt::Display) -> Error {
        refuse(what, self.place())
    }
}

impl<'a> Reader<'a> {
    /// Adds an instruction of the pass's own.
    pub(super) fn push(&mut self, name: &'a str, operands: impl Into<Vec<Operand<'a>>>) {
        self.kernel.code.push(Instruction::new(name, operands));
    }

    /// Reads from `{` to `}`.
    pub(super) fn body(&mut self, function: &mut Function<'a>) -> Result<()> {
        function.lexer.expect("{")?;
        function.scopes.open()?;
        loop {
            let start = function.lexer;
            match function.lexer.take() {
                ";" => {}
                "{" => function.scopes.open()?,
                "}" => {
                    if function.scopes.close(&mut self.kernel, &mut self.aliases)? {
                        return Ok(());
                    }
                }
                ".loc" => {
                    let unit = &self.index.units[function.unit];
                    function.lines.read(&mut function.lexer, unit)?
                }
                ".pragma" => {
                    if function.lexer.eat("\"nounroll\"") {
                        self.push(NO_UNROLL, []);
                    }
                    function.lexer.skip_past(";")?
                }
                ".reg" | ".param" | ".local" | ".shared" | ".global" | ".const" => {
                    function.lexer = start;
                    self.declare(function)?
                }
                name if is_name(name) && function.lexer.eat(":") => self.label(function, name)?,
                _ => {
                    function.lexer = start;
                    self.instruction(function)?
                }
            }
        }
    }

    fn declare(&mut self, function: &mut Function<'a>) -> Result<()> {
        let position = (function.unit, function.lexer.position());
        for it in declaration::statement(&mut function.lexer)? {
            let name = it.name;
            let region = match it.space {
                "reg" => {
                    function.scopes.declare_registers(it, &mut self.kernel);
                    continue;
                }
                "param" => self.add_frame(it.bytes)?,
                _ => self.function_variable(position, it)?,
            };
            function.scopes.bind(name, Binding::Region(region));
        }
        Ok(())
    }

    fn label(&mut self, function: &mut Function<'a>, name: &'a str) -> Result<()> {
        if function.lexer.eat(".branchtargets") {
            let mut targets = Vec::new();
            while targets.is_empty() || function.lexer.eat(",") {
                targets.push(function.scopes.label(function.lexer.name()?, &mut self.kernel));
            }
            function.scopes.bind(name, Binding::Targets(targets));
            function.lexer.expect(";")
        } else if matches!(function.lexer.peek(), ".callprototype" | ".calltargets") {
            Err(function.refuse("an indirect call, as of a virtual function or a function pointer"))
        } else {
            let label = function.scopes.define_label(name, &mut self.kernel)?;
            self.push(LABEL, [Operand::Label(label)]);
            Ok(())
        }
    }

    fn instruction(&mut self, function: &mut Function<'a>) -> Result<()> {
        let mut guard = None;
        if function.lexer.eat("@") {
            let is_negated = function.lexer.eat("!");
            guard = Some(Guard { predicate: self.predicate(function)?, is_negated });
        }
        let mut it = Instruction::new(function.lexer.name()?, []);
        (it.guard, it.place) = (guard, function.place());
        it.modifiers.extend(std::iter::from_fn(|| function.lexer.word()));
        allowed::check(&it)?;
        self.normalize(&mut it, function);
        match (it.opcode, function.exit) {
            ("call", _) => return self.call(function, guard),
            ("prefetch" | "prefetchu", _) => return function.lexer.skip_past(";"),
            ("ret", Some(exit)) => (it.opcode, it.operands) = ("bra", vec![Operand::Label(exit)]),
            ("ret" | "exit" | "trap", _) => {}
            ("bra", _) => {
                let label = function.scopes.label(function.lexer.name()?, &mut self.kernel);
                it.operands.push(Operand::Label(label));
            }
            ("brx", _) => it.operands = self.branch_table(function)?,
            _ => self.operands(function, &mut it)?,
        }
        function.lexer.expect(";")?;
        // A policy is 64 bits that the hardware takes on trust, and only a hint.
        if it.has("L2::cache_hint") {
            it.modifiers.retain(|word| *word != "L2::cache_hint");
            it.operands.pop();
        }
        self.kernel.code.push(it);
        Ok(())
    }

    /// Drops the promise that a warp does not diverge, and moves constant memory to global space.
    fn normalize(&self, it: &mut Instruction<'a>, function: &Function<'a>) {
        match it.opcode {
            "bra" | "brx" | "ret" | "exit" | "trap" => it.modifiers.clear(),
            "ldu" => it.opcode = "ld",
            _ => {}
        }
        for word in &mut it.modifiers {
            match *word {
                "const" => *word = "global",
                "param" if function.exit.is_some() && it.opcode == "ld" => *word = "param::func",
                _ => {}
            }
        }
    }

    fn branch_table(&mut self, function: &mut Function<'a>) -> Result<Vec<Operand<'a>>> {
        let source = self.scalar(function)?;
        let index = Operand::Register(self.kernel.registers.add(32));
        self.push("mov.u32", [index.clone(), source]);
        function.lexer.expect(",")?;
        let (before, name) = (function.lexer, function.lexer.name()?);
        let Some(Binding::Targets(targets)) = function.scopes.find(name, &mut self.kernel) else {
            return Err(before.unexpected());
        };
        self.budget.spend(targets.len())?;
        Ok(vec![index, Operand::Vector(targets.into_iter().map(Operand::Label).collect())])
    }

    pub(super) fn add_frame(&mut self, bytes: u64) -> Result<usize> {
        if bytes > 1 << 20 {
            return Err(refuse("a parameter of over 1 MiB", None));
        }
        Ok(self.kernel.add_region(Kind::Frame, bytes, 16))
    }
}
