//! What each name means inside one function, whose blocks may shadow each other's names.

use std::collections::{BTreeMap, HashMap};

use super::declaration::Declaration;
use crate::base::Result;
use crate::checks::refusal::refuse;
use crate::checks::tree::{Kernel, Label, RegionId, Register};

const MAX_DEPTH: usize = 64;

#[derive(Clone)]
pub(super) enum Binding {
    /// One register, or those of a vector.
    Registers(Vec<Register>),
    Region(RegionId),
    /// A `.branchtargets` list.
    Targets(Vec<Label>),
}

#[derive(Default)]
struct Scope<'a> {
    names: HashMap<&'a str, Binding>,
    /// Declarations such as `%r<8>`. Each register is made when it is first used.
    numbered: HashMap<&'a str, Declaration<'a>>,
    /// Those used or defined here, and whether they are defined. In order, to be deterministic.
    labels: BTreeMap<&'a str, (Label, bool)>,
}

pub(super) struct Scopes<'a> {
    outer: Vec<Scope<'a>>,
    inner: Scope<'a>,
}

pub(super) fn new_registers(it: &Declaration<'_>, kernel: &mut Kernel<'_>) -> Vec<Register> {
    (0..it.lanes).map(|_| kernel.registers.add(it.register_bits())).collect()
}

impl<'a> Scopes<'a> {
    pub(super) fn new() -> Self {
        Self { outer: Vec::new(), inner: Scope::default() }
    }

    pub(super) fn open(&mut self) -> Result<()> {
        if self.outer.len() == MAX_DEPTH {
            return Err(refuse(format_args!("blocks nested over {MAX_DEPTH} deep"), None));
        }
        self.outer.push(std::mem::take(&mut self.inner));
        Ok(())
    }

    /// Ends a block, and says whether that was the function's body.
    ///
    /// A label that the block used and did not define means one further out, which `aliases` is told.
    pub(super) fn close(
        &mut self,
        kernel: &mut Kernel<'_>,
        aliases: &mut HashMap<Label, Label>,
    ) -> Result<bool> {
        let closed = std::mem::replace(&mut self.inner, self.outer.pop().unwrap_or_default());
        for (name, (label, _)) in closed.labels.into_iter().filter(|(_, label)| !label.1) {
            if self.outer.is_empty() {
                return Err(refuse(format_args!("a branch to `{name}`, which is no label"), None));
            }
            aliases.insert(label, self.label(name, kernel));
        }
        Ok(self.outer.is_empty())
    }

    pub(super) fn label(&mut self, name: &'a str, kernel: &mut Kernel<'_>) -> Label {
        self.inner.labels.entry(name).or_insert_with(|| (kernel.add_label(), false)).0
    }

    pub(super) fn define_label(&mut self, name: &'a str, kernel: &mut Kernel<'_>) -> Result<Label> {
        let label = self.label(name, kernel);
        match self.inner.labels.insert(name, (label, true)) {
            Some((_, true)) => Err(refuse(format_args!("`{name}`, which is defined twice"), None)),
            _ => Ok(label),
        }
    }

    pub(super) fn bind(&mut self, name: &'a str, binding: Binding) {
        self.inner.names.insert(name, binding);
    }

    pub(super) fn declare_registers(&mut self, it: Declaration<'a>, kernel: &mut Kernel<'_>) {
        match it.numbered {
            Some(_) => _ = self.inner.numbered.insert(it.name, it),
            None => self.bind(it.name, Binding::Registers(new_registers(&it, kernel))),
        }
    }

    pub(super) fn find(&mut self, name: &'a str, kernel: &mut Kernel<'_>) -> Option<Binding> {
        let digits = name.bytes().rev().take(10).take_while(u8::is_ascii_digit).count();
        std::iter::once(&mut self.inner).chain(self.outer.iter_mut().rev()).find_map(|scope| {
            if let Some(binding) = scope.names.get(name) {
                return Some(binding.clone());
            }
            let declaration = (1..=digits).rev().find_map(|length| {
                let (stem, number) = name.split_at(name.len() - length);
                scope.numbered.get(stem).filter(|it| number.parse().ok() < it.numbered)
            })?;
            let binding = Binding::Registers(new_registers(declaration, kernel));
            scope.names.insert(name, binding.clone());
            Some(binding)
        })
    }
}
