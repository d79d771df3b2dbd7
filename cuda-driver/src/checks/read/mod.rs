//! Reads one kernel, and all that it reaches, into a tree.

mod allowed;
mod body;
mod calls;
mod declaration;
mod index;
mod lexer;
mod lines;
mod operands;
mod scopes;
mod variables;

use std::collections::HashMap;

pub(super) use allowed::{CACHE_HINTS, is_among, shape};
use body::Function;
pub(super) use declaration::has_variables;
pub(super) use index::Index;
use index::Item;
use lexer::Lexer;
use scopes::Binding;

use super::refusal::{Budget, refuse};
use super::tree::{Instruction, Kernel, Kind, Label, Operand, Parameter, RegionId};
use crate::base::{Error, ErrorKind, Result};

const MAX_KERNEL_BYTES: usize = 32 << 20;

/// Those that the checked kernel keeps. The driver enforces the ones that bound a launch.
const DIRECTIVES: &str = "maxntid reqntid minnctapersm maxnctapersm maxnreg reqnctapercluster \
    explicitcluster maxclusterrank blocksareclusters";

struct Reader<'a> {
    texts: &'a [String],
    index: &'a Index,
    kernel: Kernel<'a>,
    /// In bytes of text, which count each time that they are read.
    budget: Budget,
    /// The regions of variables, by the unit and position of their declaration and by name.
    /// A function that is inlined twice has its arrays once.
    variables: HashMap<(usize, usize, &'a str), RegionId>,
    dynamic_shared: Option<RegionId>,
    /// Names in the initializers of variables, with their units, that are still to be looked at.
    mentioned: Vec<(usize, &'a str)>,
    /// The functions that are being inlined.
    callers: Vec<Item>,
    aliases: HashMap<Label, Label>,
}

pub(super) fn kernel<'a>(
    texts: &'a [String],
    index: &'a Index,
    name: &'a str,
    is_pointer: &[bool],
) -> Result<Kernel<'a>> {
    let first = index.all(name).find(|item| item.is_defined);
    let item = first.map(|item| index.resolve(item.unit, name)).transpose()?.flatten();
    let item = item.filter(|item| Lexer::at(&texts[item.unit], item.start).peek() == ".entry");
    let missing =
        || Error::new(ErrorKind::NotFound, format_args!("the PTX has no kernel {name:?}"));
    let item = item.ok_or_else(missing)?;
    // The checked module's own names look like these.
    if name.starts_with(['$', '%']) || name == "vprintf" {
        return Err(refuse(format_args!("a kernel named `{name}`"), None));
    }
    let mut reader = Reader {
        texts,
        index,
        kernel: Kernel { name, version: index.version, target: index.target, ..Kernel::default() },
        budget: Budget::new(
            MAX_KERNEL_BYTES,
            "a kernel of over 32 MiB of PTX with its calls inlined",
        ),
        variables: HashMap::new(),
        dynamic_shared: None,
        mentioned: Vec::new(),
        callers: Vec::new(),
        aliases: HashMap::new(),
    };
    let mut function = Function::new(reader.open(item)?, item.unit, None, None);
    reader.parameters(&mut function, is_pointer)?;
    reader.body(&mut function)?;
    reader.kernel.code.push(Instruction::new("ret", []));
    reader.add_mentioned_variables()?;
    reader.resolve_labels();
    Ok(reader.kernel)
}

impl<'a> Reader<'a> {
    fn open(&mut self, item: Item) -> Result<Lexer<'a>> {
        self.budget.spend(item.end - item.start)?;
        Ok(Lexer::at(&self.texts[item.unit], item.start))
    }

    fn parameters(&mut self, function: &mut Function<'a>, is_pointer: &[bool]) -> Result<()> {
        function.lexer.expect(".entry")?;
        function.lexer.name()?;
        let declared = declaration::list(&mut function.lexer)?;
        let mismatch = |problem: String| Err(Error::new(ErrorKind::Signature, problem));
        if declared.len() != is_pointer.len() {
            let (has, given) = (declared.len(), is_pointer.len());
            return mismatch(format!("the kernel has {has} parameters, and not {given}"));
        }
        for (index, it) in declared.iter().enumerate() {
            if it.space != "param" || it.bytes == 0 {
                return Err(refuse(format_args!("the parameter `{}`", it.name), None));
            }
            let region = self.kernel.add_region(Kind::Value(index), it.bytes, it.align);
            function.scopes.bind(it.name, Binding::Region(region));
        }
        for (index, (it, &is_pointer)) in declared.iter().zip(is_pointer).enumerate() {
            if is_pointer && (it.bytes != 8 || it.align < 8) {
                return mismatch(format!("the kernel's parameter {index} cannot hold a pointer"));
            }
            let argument = is_pointer.then(|| self.kernel.add_region(Kind::Argument(index), 0, 1));
            let is_scalar = !it.is_array && it.lanes == 1;
            self.kernel.parameters.push(Parameter { scalar: is_scalar.then_some(it.ty), argument });
        }
        self.kernel.directives = directives(&mut function.lexer)?;
        Ok(())
    }

    fn resolve_labels(&mut self) {
        let branches = self.kernel.code.iter_mut().filter(|it| matches!(it.opcode, "bra" | "brx"));
        for operand in branches.flat_map(|branch| &mut branch.operands) {
            let targets = match operand {
                Operand::Vector(targets) => targets,
                one => std::slice::from_mut(one),
            };
            for target in targets {
                while let Operand::Label(label) = target
                    && let Some(&outer) = self.aliases.get(label)
                {
                    *label = outer;
                }
            }
        }
    }
}

/// Reads from a function's parameters to its body. What only makes a promise is dropped.
fn directives<'a>(lexer: &mut Lexer<'a>) -> Result<Vec<(&'a str, Vec<u64>)>> {
    let mut kept: Vec<(&str, _)> = Vec::new();
    loop {
        let before = *lexer;
        match lexer.word() {
            None => return Ok(kept),
            Some("noreturn") => {}
            Some("pragma") => lexer.skip_past(";")?,
            Some(word) if is_among(word, DIRECTIVES) && kept.iter().all(|it| it.0 != word) => {
                let mut numbers = Vec::new();
                let has_numbers = !matches!(word, "explicitcluster" | "blocksareclusters");
                while has_numbers && (numbers.is_empty() || lexer.eat(",")) {
                    numbers.push(lexer.number::<std::num::NonZeroU64>()?.get());
                }
                kept.push((word, numbers));
            }
            Some(_) => return Err(before.unexpected()),
        }
    }
}
