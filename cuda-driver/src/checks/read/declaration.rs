//! The declarations of variables, registers and parameters.

use super::lexer::{Lexer, float_bits, integer, is_name, is_name_byte};
use crate::base::Result;
use crate::checks::tree::{type_bytes, vector_length};

/// No device has this much memory, and sums of such sizes cannot overflow.
const MAX_BYTES: u64 = 1 << 40;
const MAX_ALIGN: u64 = 1 << 16;

/// How the names of the compiler's own strings and tables start. C++ reserves them all.
const COMPILER_PREFIXES: &[&str] =
    &["$str", "__cudart_", "__const_", "__const$", "__unnamed_", "__func__", "__PRETTY_FUNCTION__"];

#[derive(Clone)]
pub(super) struct Declaration<'a> {
    /// Such as `shared` or `reg`.
    pub(super) space: &'a str,
    pub(super) name: &'a str,
    pub(super) ty: &'a str,
    /// 1, unless it is a vector.
    pub(super) lanes: u64,
    /// 0 for `name[]` with no initializer.
    pub(super) bytes: u64,
    pub(super) align: u64,
    pub(super) is_array: bool,
    /// The 8 of `%r<8>`, which declares `%r0` to `%r7`.
    pub(super) numbered: Option<u64>,
    /// Its first bytes, if its initializer is a plain list of numbers. The rest are zero.
    pub(super) contents: Option<Vec<u8>>,
    /// The names in its initializer.
    pub(super) mentions: Vec<&'a str>,
}

impl Declaration<'_> {
    pub(super) fn is_compilers(&self) -> bool {
        COMPILER_PREFIXES.iter().any(|prefix| self.name.starts_with(prefix))
    }

    /// Whether the checked module gets a copy of it, and not its address.
    pub(super) fn is_copied(&self) -> bool {
        self.is_compilers() && self.contents.is_some()
    }

    pub(super) fn register_bits(&self) -> u32 {
        type_bytes(self.ty).map_or(1, |bytes| 8 * bytes as u32)
    }
}

/// Reads a whole statement, such as `.shared .align 4 .b8 a[16], b;`.
pub(super) fn statement<'a>(lexer: &mut Lexer<'a>) -> Result<Vec<Declaration<'a>>> {
    let common = attributes(lexer)?;
    let mut all = vec![declarator(lexer, common.clone())?];
    while lexer.eat(",") {
        all.push(declarator(lexer, common.clone())?);
    }
    lexer.expect(";")?;
    Ok(all)
}

/// Reads a list of parameters or results, if one is next.
pub(super) fn list<'a>(lexer: &mut Lexer<'a>) -> Result<Vec<Declaration<'a>>> {
    let mut all = Vec::new();
    if lexer.eat("(") {
        while !lexer.eat(")") {
            if !all.is_empty() {
                lexer.expect(",")?;
            }
            if !matches!(lexer.peek(), ".param" | ".reg") {
                return Err(lexer.unexpected());
            }
            let common = attributes(lexer)?;
            all.push(declarator(lexer, common)?);
        }
    }
    Ok(all)
}

/// Reads from the state space up to the name.
fn attributes<'a>(lexer: &mut Lexer<'a>) -> Result<Declaration<'a>> {
    let space = lexer.word().ok_or_else(|| lexer.unexpected())?;
    let (mut ty, mut lanes, mut align, mut describes_pointee) = (None, 1, 1, false);
    loop {
        let before = *lexer;
        match lexer.word() {
            None => break,
            Some("align") => match lexer.number::<u64>()? {
                _ if describes_pointee => {}
                value if value.is_power_of_two() && value <= MAX_ALIGN => align = value,
                _ => return Err(before.unexpected()),
            },
            // What `.ptr` promises of the pointee is dropped, since nothing checks it.
            Some("ptr") => describes_pointee = true,
            Some("global" | "shared" | "const" | "local") if describes_pointee => {}
            Some("attribute") => {
                ["(", ".managed", ")"].iter().try_for_each(|it| lexer.expect(it))?
            }
            Some(word) if type_bytes(word).is_some() || (space, word) == ("reg", "pred") => {
                ty = Some(word)
            }
            Some(word) => lanes = vector_length(word).ok_or_else(|| before.unexpected())?,
        }
    }
    let ty = ty.ok_or_else(|| lexer.unexpected())?;
    let bytes = type_bytes(ty).unwrap_or(1) * lanes;
    Ok(Declaration {
        space,
        name: "",
        ty,
        lanes,
        bytes,
        align: align.max(bytes),
        is_array: false,
        numbered: None,
        contents: Some(Vec::new()),
        mentions: Vec::new(),
    })
}

fn declarator<'a>(lexer: &mut Lexer<'a>, mut it: Declaration<'a>) -> Result<Declaration<'a>> {
    it.name = lexer.name()?;
    if it.space == "reg" {
        if lexer.eat("<") {
            it.numbered = Some(lexer.number()?);
            lexer.expect(">")?;
        }
        return Ok(it);
    }
    while lexer.eat("[") {
        let before = *lexer;
        let length = if lexer.peek() == "]" { 0 } else { lexer.number()? };
        (it.bytes, it.is_array) = (it.bytes.saturating_mul(length), true);
        if it.bytes > MAX_BYTES {
            return Err(before.unexpected());
        }
        lexer.expect("]")?;
    }
    if matches!(it.space, "global" | "const") && lexer.eat("=") {
        initializer(lexer, &mut it)?;
    }
    Ok(it)
}

fn initializer<'a>(lexer: &mut Lexer<'a>, it: &mut Declaration<'a>) -> Result<()> {
    let element = type_bytes(it.ty).unwrap_or(1);
    let (mut depth, mut contents, mut is_plain) = (0_usize, Vec::new(), element <= 8);
    let (mut is_negative, mut expects_value) = (false, true);
    while depth > 0 || !matches!(lexer.peek(), "," | ";") {
        match lexer.peek() {
            "" | ";" => return Err(lexer.unexpected()),
            "{" => depth += 1,
            "}" => depth = depth.checked_sub(1).ok_or_else(|| lexer.unexpected())?,
            "," => expects_value = true,
            "-" => is_negative = !is_negative,
            token => {
                let float = float_bits(token).filter(|it| it.0 == element && !is_negative);
                let whole = integer(token).filter(|_| !it.ty.starts_with('f'));
                match float.map(|it| it.1).or(whole) {
                    Some(value) if is_plain && expects_value && depth <= 1 => {
                        let value = if is_negative { value.wrapping_neg() } else { value };
                        contents.extend(&value.to_le_bytes()[..element as usize]);
                    }
                    _ => is_plain = false,
                }
                it.mentions.extend(is_name(token).then_some(token));
                (is_negative, expects_value) = (false, false);
            }
        }
        lexer.take();
    }
    if it.bytes == 0 && is_plain {
        it.bytes = contents.len() as u64;
    }
    it.contents = (is_plain && contents.len() as u64 <= it.bytes).then_some(contents);
    Ok(())
}

/// Whether a unit may declare a variable that is passed by address. It lexes little of the text.
pub(in crate::checks) fn has_variables(text: &str) -> bool {
    [".global", ".const"].into_iter().any(|space| {
        let mut from = 0;
        while let Some(found) = text[from..].find(space) {
            let (before, mut lexer) = (&text[..from + found], Lexer::at(text, from + found));
            from += found + space.len();
            let is_modifier = before.bytes().next_back().is_some_and(is_name_byte)
                && !["visible", "weak", "extern", "common"].iter().any(|it| before.ends_with(it))
                && !before.ends_with(|last: char| last.is_ascii_digit());
            if is_modifier || before.trim_end().ends_with(" .ptr") {
                continue;
            }
            match statement(&mut lexer) {
                Ok(all) if all.iter().all(Declaration::is_copied) => from = lexer.position(),
                _ => return true,
            }
        }
        false
    })
}
