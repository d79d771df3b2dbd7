//! What runs once a check has failed: it finds the access at fault, writes the record, and traps.

use std::mem::offset_of;

use super::Printer;
use crate::checks::analyze::{Batch, Candidates};
use crate::checks::output::{Origin, Record, Site, SiteKind, Word};
use crate::checks::tree::{
    Access, Address, Base, Kind, Label, Place, RegionId, Register, Registers,
};

/// The module's own word: 0, then 1 once a thread is elected to write the record, and 2 once it has.
pub(super) const ELECTION: &str = "$election";

/// How often another thread looks at that word before it traps anyway: for some seconds.
const PATIENCE: u32 = 1 << 24;

/// The registers that carry the record's fields to the one block that writes it.
#[derive(Clone, Copy)]
pub(super) struct Failure {
    site: Register,
    offset: Register,
    readable: Register,
    writable: Register,
}

impl Failure {
    pub(super) fn new(registers: &mut Registers) -> Self {
        let [site, offset, readable, writable] = [32, 64, 64, 64].map(|bits| registers.add(bits));
        Self { site, offset, readable, writable }
    }
}

pub(super) fn site(kind: SiteKind, place: Option<Place<'_>>) -> Site {
    Site { kind, file: place.map(|it| it.file.to_owned()), line: place.map(|it| it.line) }
}

impl Printer<'_, '_> {
    /// Sets the site and the offset, and gives the label that goes on from there.
    pub(super) fn fail_at(&mut self, site: Site, offset: &str, region: Option<RegionId>) -> Label {
        let (failure, number) = (self.failure, self.sites.number(site));
        put!(self, "mov.u32 {}, {number}", failure.site);
        put!(self, "mov.u64 {}, {offset}", failure.offset);
        let fresh = self.new_label();
        *self.reports.entry(region).or_insert(fresh)
    }

    /// Tests the batch's accesses one by one. The last is at fault if no other is.
    pub(super) fn report_batch(&mut self, batch: &Batch) {
        let mut suspects = Vec::new();
        for check in &batch.checks {
            let members = check
                .members
                .iter()
                .map(|it| (it.access, it.place(self.kernel), &check.candidates));
            match check.candidates {
                Candidates::Among(_) => suspects.extend(members),
                // Testing again would repeat the whole search.
                Candidates::Any => {
                    suspects.extend(members.take(1).map(|it| (check.span, it.1, it.2)))
                }
            }
        }
        let Some((&(mut last, place, candidates), others)) = suspects.split_last() else { return };
        for (access, place, candidates) in others {
            self.report_if_outside(access, *place, candidates);
        }
        if let (Some(mut extent), Candidates::Among(_)) = (last.extent.take(), candidates) {
            // If its start is inside, then its end is what to show.
            self.report_if_outside(&last, place, candidates);
            let start = self.address(&last);
            if start.bits == 32 {
                extent = self.compute(32, "cvt.u32.u64", extent);
            }
            let end = self.compute(
                start.bits,
                &format!("add.s{}", start.bits),
                format_args!("{start}, {extent}"),
            );
            last.address = Address { base: Base::Register(end), offset: -(last.bytes as i64) };
        }
        let next = self.blame(&last, place, candidates);
        put!(self, "bra $L{next}");
    }

    fn report_if_outside(
        &mut self,
        access: &Access,
        place: Option<Place<'_>>,
        candidates: &Candidates,
    ) {
        let outside = self.is_outside(access, candidates);
        let next = self.blame(access, place, candidates);
        put!(self, "@{outside} bra $L{next}");
    }

    fn blame(
        &mut self,
        access: &Access,
        place: Option<Place<'_>>,
        candidates: &Candidates,
    ) -> Label {
        let known = match candidates {
            Candidates::Among(regions) if regions.len() == 1 => {
                self.origin(regions[0]).zip(Some(regions[0]))
            }
            _ => None,
        };
        let (origin, region) = known.unzip();
        let mut offset = match region {
            Some(region) => self.offset(access, region),
            None => self.address(access),
        };
        if offset.bits == 32 {
            offset = self.compute(64, "cvt.s64.s32", offset);
        }
        let (origin, Access { bytes, is_write, .. }) = (origin.unwrap_or(Origin::Unknown), *access);
        self.fail_at(
            site(SiteKind::Access { origin, bytes, is_write }, place),
            &offset.to_string(),
            region,
        )
    }

    fn origin(&self, region: RegionId) -> Option<Origin> {
        Some(match self.kernel.regions[region].kind {
            Kind::Argument(index) => Origin::Parameter(index),
            Kind::Value(index) => Origin::Value(index),
            Kind::Variable { symbol, .. } | Kind::Table { symbol, .. } => {
                Origin::Variable(symbol.to_owned())
            }
            Kind::Shared(symbol) => Origin::Shared(symbol.to_owned()),
            Kind::DynamicShared => Origin::DynamicShared,
            Kind::Local | Kind::Frame => Origin::Local,
            Kind::GridBarrier => return None,
        })
    }

    pub(super) fn failure_blocks(&mut self) {
        self.text += &std::mem::take(&mut self.cold);
        let (failure, write) = (self.failure, self.new_label());
        for (region, label) in std::mem::take(&mut self.reports) {
            self.define(label);
            for (target, is_write) in [(failure.readable, false), (failure.writable, true)] {
                let length =
                    region.map_or("0".into(), |region| self.limit(region, 1, is_write, 64));
                put!(self, "mov.u64 {target}, {length}");
            }
            put!(self, "bra $L{write}");
        }
        if self.sites.all.is_empty() {
            // The array of words cannot be empty.
            self.words.number(Word::Tag);
        } else {
            self.define(write);
            self.write_record();
        }
        put!(self, "trap");
    }

    /// A trap stops every thread, so those that lose the election wait for the record first. The
    /// winner does not branch away from them, since before Volta its warp might then never run it.
    fn write_record(&mut self) {
        let earlier = self.compute(32, "atom.global.cas.b32", format_args!("[{ELECTION}], 0, 1"));
        let wins = self.compute(1, "setp.eq.u32", format_args!("{earlier}, 0"));
        let (record, tag, failure) =
            (self.global_word(Word::Record), self.word(Word::Tag), self.failure);
        let mut fields = vec![
            (offset_of!(Record, site), failure.site),
            (offset_of!(Record, tag), tag),
            (offset_of!(Record, offset), failure.offset),
            (offset_of!(Record, readable), failure.readable),
            (offset_of!(Record, writable), failure.writable),
        ];
        for (start, name) in
            [(offset_of!(Record, block), "%ctaid"), (offset_of!(Record, thread), "%tid")]
        {
            for (index, axis) in ["x", "y", "z"].into_iter().enumerate() {
                fields.push((
                    start + 4 * index,
                    self.compute(32, "mov.u32", format_args!("{name}.{axis}")),
                ));
            }
        }
        for (offset, value) in fields {
            put!(self, "@{wins} st.volatile.global.u{} [{record}+{offset}], {value}", value.bits);
        }
        put!(self, "membar.sys");
        put!(self, "@{wins} st.volatile.global.u32 [{record}+{}], 1", offset_of!(Record, is_set));
        put!(self, "membar.sys");
        put!(self, "@{wins} st.volatile.global.u32 [{ELECTION}], 2");

        let (left, again) = (self.compute(32, "mov.u32", PATIENCE), self.new_label());
        self.define(again);
        put!(self, "sub.u32 {left}, {left}, 1");
        let state = self.compute(32, "ld.volatile.global.u32", format_args!("[{ELECTION}]"));
        let is_pending = self.compute(1, "setp.ne.u32", format_args!("{state}, 2"));
        let waits = self.compute(1, "setp.ne.and.u32", format_args!("{left}, 0, {is_pending}"));
        put!(self, "@{waits} bra $L{again}");
    }
}
