//! PTX text: loading it, and reading the kernels that older drivers cannot be asked about.

use super::{Entry, Module};
use crate::base::{Dim3, Error, ErrorKind, Result};
use crate::runtime::Context;

impl Module {
    /// Loads PTX text, which unlike a binary needs no promise: the driver checks it.
    #[doc(alias = "Ptx")]
    pub fn from_ptx(context: &Context, ptx: &str) -> Result<Self> {
        let code = without_comments_and_strings(ptx.trim_start_matches('\u{feff}'));
        if !code.trim_start().starts_with(".version") {
            let message = "the text is not PTX, which starts with a .version directive";
            return Err(Error::new(ErrorKind::InvalidImage, message));
        }
        // SAFETY: no binary image starts so.
        unsafe { Self::load(context, ptx.as_bytes()) }
    }
}

/// The kernels of PTX that the driver has accepted.
pub(super) fn entries(ptx: &str) -> Vec<Entry> {
    let code = without_comments_and_strings(ptx);
    let declarations = code.split(".entry").skip(1);
    declarations.filter(|rest| rest.starts_with(char::is_whitespace)).filter_map(entry).collect()
}

fn entry(rest: &str) -> Option<Entry> {
    let rest = rest.trim_start();
    let (name, rest) = rest.split_at(rest.find(|c: char| c.is_whitespace() || "({".contains(c))?);
    let params = match rest.trim_start().strip_prefix('(') {
        Some(list) => list.split_once(')')?.0,
        None => "",
    };
    let param_sizes =
        params.split(',').filter(|param| !param.trim().is_empty()).map(param_size).collect();
    let directives = rest.split(['{', ';']).next()?;
    Some(Entry { name: name.to_owned(), param_sizes, required_block: required_block(directives) })
}

/// From `.reqntid 512, 1, 1`, whose last numbers are optional.
fn required_block(directives: &str) -> Option<Dim3> {
    let numbers = directives.split_once(".reqntid")?.1.split('.').next()?.split(',');
    let mut numbers = numbers.map(|number| number.trim().parse().ok().filter(|&it: &u32| it > 0));
    let mut next = || numbers.next().unwrap_or(Some(1));
    Some(Dim3 { x: next()?, y: next()?, z: next()? })
}

/// Of a declaration such as `.param .u64 .ptr p` or `.param .align 4 .b8 p[12]`.
fn param_size(declaration: &str) -> Option<usize> {
    let bits: usize = declaration
        .split(|c: char| c == '.' || c.is_whitespace())
        .find_map(|word| word.strip_prefix(['b', 's', 'u', 'f'])?.parse().ok())?;
    let count: usize = match declaration.split_once('[') {
        Some((_, count)) => count.split_once(']')?.0.trim().parse().ok()?,
        None => 1,
    };
    count.checked_mul(bits / 8)
}

fn without_comments_and_strings(mut ptx: &str) -> String {
    let mut code = String::with_capacity(ptx.len());
    while let Some(start) = ptx.find(['/', '"']) {
        code.push_str(&ptx[..start]);
        code.push(' ');
        let rest = &ptx[start..];
        let (opening, closing) = [("//", "\n"), ("/*", "*/"), ("\"", "\"")]
            .into_iter()
            .find(|(opening, _)| rest.starts_with(opening))
            .unwrap_or(("/", ""));
        ptx = rest[opening.len()..].split_once(closing).map_or("", |(_, after)| after);
    }
    code + ptx
}
