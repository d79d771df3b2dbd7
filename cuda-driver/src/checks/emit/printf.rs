//! `printf`, whose format must be a constant, since it says how many bytes of arguments are read.

use super::Printer;
use super::failure::site;
use crate::base::Result;
use crate::checks::output::{Origin, SiteKind};
use crate::checks::refusal::refuse;
use crate::checks::tree::{Access, Place, Register, Space};

pub(super) const DECLARATION: &str =
    ".extern .func (.param .b32 $count) vprintf(.param .b64 $format, .param .b64 $block);\n";

impl Printer<'_, '_> {
    /// Sets the extent of the block of arguments. The compiler may choose between formats at run
    /// time, so the pointer is compared with each that it may be.
    pub(super) fn size_block(
        &mut self,
        format: Register,
        block: &Access,
        place: Option<Place<'_>>,
    ) -> Result<()> {
        let unknown = || refuse("a `printf` whose format is not a string literal", place);
        let (extent, mut is_other) = (block.extent.ok_or_else(unknown)?, None);
        for &string in self.analysis.origins.of(format) {
            let text = self.kernel.regions[string].text().ok_or_else(unknown)?;
            let (bytes, align) = block_bytes(text).map_err(|conversion| {
                refuse(
                    format_args!("`%{}` in the format of a `printf`", conversion.escape_ascii()),
                    place,
                )
            })?;
            let start = self.start(string, Space::Generic, 64);
            let differs = self.compute(1, "setp.ne.u64", format_args!("{format}, {start}"));
            // A block that is not aligned may be read from the next address that is.
            let address = self.address(block);
            let negated = self.compute(64, "neg.s64", address);
            let padding = self.compute(64, "and.b64", format_args!("{negated}, {}", align - 1));
            let bytes = self.compute(64, "add.s64", format_args!("{padding}, {bytes}"));
            put!(self, "selp.b64 {extent}, {extent}, {bytes}, {differs}");
            is_other = Some(self.join("and.pred", is_other, differs));
        }
        let is_other = is_other.ok_or_else(unknown)?;
        let report = self.cold_block(|printer| {
            let kind = SiteKind::Access { origin: Origin::Unknown, bytes: 1, is_write: false };
            let next = printer.fail_at(site(kind, place), &format.to_string(), None);
            put!(printer, "bra $L{next}");
        });
        put!(self, "@{is_other} bra $L{report}");
        Ok(())
    }

    pub(super) fn printf(&mut self, count: Register, format: Register, block: Register) {
        self.text += "{\n.param .b64 $format;\n.param .b64 $block;\n.param .b32 $count;\n";
        put!(self, "st.param.b64 [$format], {format}");
        put!(self, "st.param.b64 [$block], {block}");
        put!(self, "call ($count), vprintf, ($format, $block)");
        put!(self, "ld.param.b32 {count}, [$count]");
        self.text += "}\n";
    }
}

/// The size and alignment of a format's arguments, or the conversion that is not allowed.
/// `%s` and `%n` are not, since they follow a pointer.
fn block_bytes(mut rest: &[u8]) -> Result<(u64, u64), u8> {
    let (mut end, mut align) = (0_u64, 1);
    let mut add = |bytes| (end, align) = (end.next_multiple_of(bytes) + bytes, bytes.max(align));
    while let Some(at) = rest.iter().position(|&byte| byte == b'%') {
        rest = &rest[at + 1..];
        if let [b'%', after @ ..] = rest {
            rest = after;
            continue;
        }
        while let [byte @ (b'-' | b'+' | b' ' | b'#' | b'.' | b'*' | b'0'..=b'9'), after @ ..] =
            rest
        {
            if *byte == b'*' {
                add(4);
            }
            rest = after;
        }
        let (integer_bytes, after) = match rest {
            [b'l', b'l', after @ ..] | [b'l' | b'z' | b'j' | b't', after @ ..] => (8, after),
            [b'h', b'h', after @ ..] | [b'h', after @ ..] | after => (4, after),
        };
        match after.first() {
            Some(b'd' | b'i' | b'o' | b'u' | b'x' | b'X' | b'c') => add(integer_bytes),
            Some(b'a' | b'A' | b'e' | b'E' | b'f' | b'F' | b'g' | b'G' | b'p') => add(8),
            Some(&other) => return Err(other),
            None => break,
        }
        rest = after;
    }
    Ok((end, align))
}
