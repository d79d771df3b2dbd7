//! Gives each variable that the kernel reaches a region.

use super::Reader;
use super::declaration::{self, Declaration};
use super::index::{Item, Linkage};
use crate::base::Result;
use crate::checks::refusal::refuse;
use crate::checks::tree::{Kind, RegionId};

/// Addresses of shared and local memory are checked in 32 bits. No device has nearly this much.
const MAX_ARRAY_BYTES: u64 = 1 << 24;

impl<'a> Reader<'a> {
    /// The variable of the module that has this name in a unit, if there is one.
    pub(super) fn module_variable(
        &mut self,
        unit: usize,
        name: &'a str,
    ) -> Result<Option<RegionId>> {
        self.budget.spend(self.texts.len())?;
        let Some(item) = self.index.resolve(unit, name)? else { return Ok(None) };
        if item.is_function {
            return Err(refuse(format_args!("a pointer to the function `{name}`"), None));
        }
        let key = (item.unit, item.start, name);
        if let Some(&region) = self.variables.get(&key) {
            return Ok(Some(region));
        }
        let it = self.declaration(item, name)?;
        let region = if !item.is_defined && it.space == "shared" && it.bytes == 0 {
            // All such arrays start at the same address.
            let add = || self.kernel.add_region(Kind::DynamicShared, 0, 1);
            let region = *self.dynamic_shared.get_or_insert_with(add);
            self.kernel.regions[region].align = self.kernel.regions[region].align.max(it.align);
            region
        } else if !item.is_defined {
            return Err(refuse(format_args!("`{name}`, which no unit defines"), None));
        } else {
            self.compare_units(item, &it)?;
            match it.space {
                "global" | "const" if !it.is_copied() => self.add_by_address(item.unit, it),
                _ => self.add_array(it)?,
            }
        };
        self.variables.insert(key, region);
        Ok(Some(region))
    }

    /// A variable that a function declares, in the statement at `position`.
    pub(super) fn function_variable(
        &mut self,
        (unit, position): (usize, usize),
        it: Declaration<'a>,
    ) -> Result<RegionId> {
        let key = (unit, position, it.name);
        if let Some(&region) = self.variables.get(&key) {
            return Ok(region);
        }
        let region = self.add_array(it)?;
        self.variables.insert(key, region);
        Ok(region)
    }

    /// A variable's initial value may point to others, which the kernel reaches through it.
    pub(super) fn add_mentioned_variables(&mut self) -> Result<()> {
        while let Some((unit, name)) = self.mentioned.pop() {
            self.budget.spend(self.texts.len())?;
            let item = self.index.resolve(unit, name)?;
            let Some(item) = item.filter(|it| it.is_defined && !it.is_function) else { continue };
            let known = self.variables.get(&(item.unit, item.start, name));
            if known.is_some_and(|&it| !matches!(self.kernel.regions[it].kind, Kind::Table { .. }))
            {
                continue;
            }
            // Even a string is needed by address here, since the pointer is to the original.
            let it = self.declaration(item, name)?;
            if matches!(it.space, "global" | "const") {
                self.compare_units(item, &it)?;
                let region = self.add_by_address(item.unit, it);
                self.variables.insert((item.unit, item.start, name), region);
            }
        }
        Ok(())
    }

    fn declaration(&mut self, item: Item, name: &str) -> Result<Declaration<'a>> {
        let mut lexer = self.open(item)?;
        let found = declaration::statement(&mut lexer)?.into_iter().find(|it| it.name == name);
        found.ok_or_else(|| refuse(format_args!("the declaration of `{name}`"), None))
    }

    /// The host finds a variable by its name, so every unit must mean the same one by it.
    fn compare_units(&mut self, item: Item, it: &Declaration<'a>) -> Result<()> {
        let (index, name) = (self.index, it.name);
        for other in index.all(name).filter(|other| *other != item) {
            if [item.linkage, other.linkage].contains(&Linkage::Internal) {
                if matches!(it.space, "global" | "const") && !it.is_copied() {
                    let what = format!("the variable `{name}`, of which two units have their own");
                    return Err(refuse(what, None));
                }
                continue;
            }
            let theirs = self.declaration(other, name)?;
            let is_unsized = theirs.bytes == 0 && !other.is_defined;
            if theirs.space != it.space || (theirs.bytes != it.bytes && !is_unsized) {
                let what = format!("`{name}`, whose size or state space differs between units");
                return Err(refuse(what, None));
            }
        }
        Ok(())
    }

    fn add_by_address(&mut self, unit: usize, it: Declaration<'a>) -> RegionId {
        self.mentioned.extend(it.mentions.iter().map(|&name| (unit, name)));
        let is_writable = it.space == "global" && !it.is_compilers();
        self.kernel.add_region(Kind::Variable { symbol: it.name, is_writable }, it.bytes, it.align)
    }

    /// Adds what the checked module declares for itself.
    fn add_array(&mut self, it: Declaration<'a>) -> Result<RegionId> {
        let refusal = |why| Err(refuse(format_args!("the variable `{}`, {why}", it.name), None));
        let kind = match it.space {
            _ if it.bytes > MAX_ARRAY_BYTES => return refusal("which has over 16 MiB"),
            "shared" => Kind::Shared(it.name),
            "local" => Kind::Local,
            "global" | "const" if it.is_copied() => {
                Kind::Table { symbol: it.name, contents: it.contents.unwrap_or_default() }
            }
            _ => return refusal("which the host cannot find by its name"),
        };
        Ok(self.kernel.add_region(kind, it.bytes, it.align))
    }
}
