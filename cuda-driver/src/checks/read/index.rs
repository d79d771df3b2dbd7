//! Finds where each function and variable of a module starts, without reading it.

use std::collections::HashMap;

use super::lexer::{Lexer, is_name};
use crate::base::Result;
use crate::checks::refusal::refuse;

const MAX_MODULE_BYTES: usize = 256 << 20;

pub(in crate::checks) struct Index {
    pub(super) units: Vec<Unit>,
    /// The highest of the units'.
    pub(super) version: (u32, u32),
    pub(super) target: (u32, &'static str),
}

#[derive(Default)]
pub(super) struct Unit {
    items: HashMap<String, Item>,
    /// From `.file`, by number.
    pub(super) files: HashMap<u64, String>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Item {
    pub(super) unit: usize,
    /// Where its `.entry`, `.func` or state space is, and where it ends.
    pub(super) start: usize,
    pub(super) end: usize,
    pub(super) is_function: bool,
    pub(super) is_defined: bool,
    pub(super) linkage: Linkage,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Linkage {
    Internal,
    Weak,
    Strong,
}

impl Index {
    pub(in crate::checks) fn new(texts: &[String]) -> Result<Self> {
        if texts.iter().map(String::len).sum::<usize>() > MAX_MODULE_BYTES {
            return Err(refuse("a module of over 256 MiB of PTX", None));
        }
        let mut index = Self { units: Vec::new(), version: (0, 0), target: (0, "") };
        texts.iter().try_for_each(|text| index.add_unit(Lexer::at(text, 0)))?;
        Ok(index)
    }

    /// What each unit has under this name.
    pub(super) fn all(&self, name: &str) -> impl Iterator<Item = Item> {
        self.units.iter().filter_map(move |unit| unit.items.get(name).copied())
    }

    /// What a name means in a unit, as a linker has it: its definition, or else its declaration.
    pub(super) fn resolve(&self, unit: usize, name: &str) -> Result<Option<Item>> {
        let Some(&own) = self.units[unit].items.get(name) else { return Ok(None) };
        if own.linkage == Linkage::Internal && own.is_defined {
            return Ok(Some(own));
        }
        let defined =
            |linkage| self.all(name).filter(move |it| it.is_defined && it.linkage == linkage);
        if defined(Linkage::Strong).count() > 1 {
            return Err(refuse(format_args!("`{name}`, which two units define"), None));
        }
        Ok(defined(Linkage::Strong).chain(defined(Linkage::Weak)).next().or(Some(own)))
    }

    fn add_unit(&mut self, mut lexer: Lexer<'_>) -> Result<()> {
        self.header(&mut lexer)?;
        let (mut unit, mut linkage, mut is_extern) = (Unit::default(), Linkage::Internal, false);
        loop {
            let before = lexer;
            let (names, is_function, is_defined) = match lexer.take() {
                "" => break,
                ".visible" => {
                    linkage = Linkage::Strong;
                    continue;
                }
                ".weak" | ".common" => {
                    linkage = Linkage::Weak;
                    continue;
                }
                ".extern" => {
                    (linkage, is_extern) = (Linkage::Strong, true);
                    continue;
                }
                ".entry" | ".func" => {
                    let (name, has_body) = skip_function(&mut lexer)?;
                    (vec![name], true, has_body)
                }
                ".global" | ".const" | ".shared" | ".local" | ".tex" => {
                    (skip_variables(&mut lexer)?, false, !is_extern)
                }
                _ => {
                    lexer = before;
                    skip_directive(&mut lexer, &mut unit)?;
                    continue;
                }
            };
            let (start, end) = (before.position(), lexer.position());
            let item =
                Item { unit: self.units.len(), start, end, is_function, is_defined, linkage };
            for name in names {
                let known = unit.items.entry(name.to_owned()).or_insert(item);
                if !known.is_defined {
                    *known = item;
                } else if is_defined && *known != item {
                    return Err(refuse(format_args!("`{name}`, which is defined twice"), None));
                }
            }
            (linkage, is_extern) = (Linkage::Internal, false);
        }
        self.units.push(unit);
        Ok(())
    }

    fn header(&mut self, lexer: &mut Lexer<'_>) -> Result<()> {
        lexer.expect(".version")?;
        let version = lexer.peek().split_once('.');
        let version = version.and_then(|it| Some((it.0.parse().ok()?, it.1.parse().ok()?)));
        self.version = self.version.max(version.ok_or_else(|| lexer.unexpected())?);
        lexer.take();

        lexer.expect(".target")?;
        let name = lexer.peek().strip_prefix("sm_").or(lexer.peek().strip_prefix("compute_"));
        let target = ["", "a", "f"]
            .into_iter()
            .find_map(|suffix| Some((name?.strip_suffix(suffix)?.parse().ok()?, suffix)));
        self.target = self.target.max(target.ok_or_else(|| lexer.unexpected())?);
        lexer.take();
        while lexer.eat(",") {
            if !["debug", "texmode_unified", "texmode_independent"].iter().any(|it| lexer.eat(it)) {
                return Err(lexer.unexpected());
            }
        }
        if !lexer.eat(".address_size") || !lexer.eat("64") {
            return Err(refuse("PTX without `.address_size 64`", None));
        }
        Ok(())
    }
}

/// Gives its name, and whether it has a body.
fn skip_function<'a>(lexer: &mut Lexer<'a>) -> Result<(&'a str, bool)> {
    let (mut name, mut depth) = (None, 0_usize);
    let has_body = loop {
        match lexer.take() {
            "" => return Err(lexer.unexpected()),
            "(" => depth += 1,
            ")" => depth = depth.saturating_sub(1),
            ".pragma" => lexer.skip_past(";")?,
            ";" => break false,
            "{" => break true,
            token if depth == 0 && is_name(token) => _ = name.get_or_insert(token),
            _ => {}
        }
    };
    if has_body {
        lexer.skip_block()?;
    }
    Ok((name.ok_or_else(|| lexer.unexpected())?, has_body))
}

/// Gives their names.
fn skip_variables<'a>(lexer: &mut Lexer<'a>) -> Result<Vec<&'a str>> {
    let (mut names, mut expects_name) = (Vec::new(), true);
    loop {
        match lexer.take() {
            "" => return Err(lexer.unexpected()),
            ";" => return Ok(names),
            "{" => lexer.skip_block()?,
            "," => expects_name = true,
            token if expects_name && is_name(token) => {
                names.push(token);
                expects_name = false;
            }
            _ => {}
        }
    }
}

fn skip_directive(lexer: &mut Lexer<'_>, unit: &mut Unit) -> Result<()> {
    if lexer.eat(".file") {
        let (number, name) = (lexer.number()?, lexer.take());
        // Each site copies its file's name, so one that is longer than any path is left out.
        unit.files.extend((name.len() <= 4096).then(|| (number, unquote(name))));
        while lexer.eat(",") {
            lexer.number::<u64>()?;
        }
        Ok(())
    } else if lexer.eat(".section") {
        lexer.skip_past("{")?;
        lexer.skip_block()
    } else if lexer.eat(".pragma") || lexer.eat(".alias") {
        lexer.skip_past(";")
    } else {
        lexer.expect(";")
    }
}

/// The compiler writes a path's bytes beyond ASCII as octal escapes.
fn unquote(string: &str) -> String {
    let (mut rest, mut bytes) = (string.trim_matches('"').as_bytes(), Vec::new());
    loop {
        let (byte, length) = match *rest {
            [] => return String::from_utf8_lossy(&bytes).into_owned(),
            [b'\\', a @ b'0'..=b'3', b @ b'0'..=b'7', c @ b'0'..=b'7', ..] => {
                ((a & 3) << 6 | (b & 7) << 3 | c & 7, 4)
            }
            [b'\\', escaped @ (b'\\' | b'"'), ..] => (escaped, 2),
            [byte, ..] => (byte, 1),
        };
        bytes.push(byte);
        rest = &rest[length..];
    }
}
